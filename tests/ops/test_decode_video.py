"""The options of DecodeVideo, its colours, and what it refuses."""

import functools
import io
import os
import random
import threading

import av
import numpy as np
import pytest
from media import RATE, all_frames, speech, write_sound, write_video
from records import tar
from servers import http_files

import ringload as rl
from ringload import ops


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "a.mp4", 40)


@pytest.fixture(scope="module")
def numbers_of(video):
    known = {frame.tobytes(): number for number, frame in enumerate(all_frames(video)[0])}

    def numbers_of(clip):
        found = [known[frame.tobytes()] for frame in clip.reshape(-1, *clip.shape[-3:])]
        return np.reshape(found, clip.shape[:-3]).tolist()

    return numbers_of


@pytest.mark.parametrize(
    ("op", "numbers"),
    [
        (ops.DecodeVideo(3, 4, "center"), [15, 19, 23]),
        (ops.DecodeVideo(4, None), [0, 13, 26, 39]),
        (ops.DecodeVideo(1, None), [20]),
        (ops.DecodeVideo(4, 20), [0, 20, 39, 39]),
        (ops.DecodeVideo(4, 15, short="loop"), [0, 15, 30, 5]),
        (ops.DecodeVideo(2, 39, short="error"), [0, 39]),
        (ops.DecodeVideo(2, 3, "center", clips=3), [[0, 3], [18, 21], [36, 39]]),
        (ops.DecodeVideo(2, 3, 5, clips=2), [[5, 8], [11, 14]]),
        (ops.DecodeVideo(2, None, clips=2), [[0, 13], [26, 39]]),
    ],
)
def test_which_frames_are_taken(op, numbers, video, numbers_of):
    assert numbers_of(op(video)) == numbers


@pytest.mark.parametrize(
    ("at", "clips", "numbers"),
    [
        ([1.0, 0.0, 0.078], None, [25, 0, 1]),
        (np.float32([7, 7, 39]) / RATE, None, [7, 7, 39]),
        (0.4, None, [10, 12, 14]),
        (1.6, None, [39, 39, 39]),
        ([1, 0], 2, [[25, 27, 29], [0, 2, 4]]),
        ([[0, 0.2, 1]], 1, [[0, 5, 25]]),
    ],
)
def test_a_field_gives_the_times(at, clips, numbers, video, numbers_of):
    sample = ops.DecodeVideo(3, 2, at="at", clips=clips, times="t")({"video": video, "at": at})
    assert numbers_of(sample["video"]) == numbers
    assert np.allclose(sample["t"] * RATE, numbers)


@pytest.mark.parametrize(
    ("op", "at", "message"),
    [
        (ops.DecodeVideo(2, 40, short="error"), 0, r"a\.mp4 has 40 frames, and the clip needs 41"),
        (ops.DecodeVideo(41, None, short="error"), 0, "needs 41"),
        (ops.DecodeVideo(2, 1, 40), 0, "has 40 frames, and start=40"),
        (ops.DecodeVideo(2, at="at"), [0, 1.7], r"ends at 1\.600 s"),
        (ops.DecodeVideo(2, at="at"), [0, 1, 1], r"has shape \(3,\)"),
        (ops.DecodeVideo(2, at="at"), [0, np.nan], "must hold seconds"),
        (ops.DecodeVideo(2, at="at"), "0:01", "must hold seconds"),
    ],
)
def test_frames_that_the_video_lacks_are_an_error(op, at, message, video):
    with pytest.raises(ValueError, match=message):
        op({"video": video, "at": at})


@pytest.mark.parametrize(
    "arguments",
    [{"frames": 0}, {"stride": 1.5}, {"start": "end"}, {"clips": 0}, {"short": "pad"}],
    ids=str,
)
def test_a_wrong_argument_is_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        ops.DecodeVideo(**{"frames": 2} | arguments)


def test_every_start_is_drawn_whatever_the_workers(video, numbers_of):
    def starts(**options):
        steps = [ops.DecodeVideo(2, 35, clips=2)]
        with rl.Loader([video] * 24, steps, batch_size=4, **options) as loader:
            return [pair[0] for batch in loader for clips in numbers_of(batch) for pair in clips]

    drawn = starts(num_workers=0)
    assert set(drawn) == set(range(5)) and drawn[::2] != drawn[1::2]
    assert drawn == starts(num_workers=2, start_method="spawn") != starts(num_workers=0, seed=1)


def test_several_clips_open_the_file_once_and_start_no_thread(video, monkeypatch):
    opened, threads, real = [], set(), av.open

    class Watched(io.FileIO):
        def read(self, size):
            threads.add(len(os.listdir("/proc/self/task")))
            return super().read(min(size, 200))

    def watching(file, *arguments, **options):
        opened.append(file)
        return real(Watched(video), *arguments, **options)

    monkeypatch.setattr(av, "open", watching)
    before = len(os.listdir("/proc/self/task"))
    clips = ops.Compose([ops.DecodeVideo(2, 2, "center", clips=4), ops.CenterCrop(8)])(video)
    assert clips.shape == (4, 2, 8, 8, 3) and len(opened) == 1 and max(threads) <= before


def test_lists_shards_and_tables_give_the_same_clip(video, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    (tmp_path / "list.txt").write_text(f"{video} 1\n")
    (tmp_path / "a.tar").write_bytes(tar([("0.mp4", video.read_bytes())]))
    pq.write_table(pa.table({"video": [video.read_bytes()]}), tmp_path / "a.parquet")
    sources = [
        (rl.ListFile(tmp_path / "list.txt"), "image"),
        (rl.ListFile(tmp_path / "list.txt", image={"video": 0}), "video"),
        (rl.TarShards(tmp_path / "a.tar", {"video": "mp4"}), "video"),
        (rl.Parquet(tmp_path / "a.parquet"), "video"),
        ([(str(video), 1)], 0),
        ([{"video": {"bytes": None, "path": str(video)}}], "video"),
    ]
    steps = [ops.DecodeVideo(2, 3, 20), ops.RandomHorizontalFlip(1)]
    for source, field in sources:
        (batch,) = rl.Loader(source, steps, num_workers=0)
        assert np.array_equal(batch[field][0], all_frames(video)[0][[20, 23], :, ::-1])


def test_a_clip_may_be_cached_unless_it_is_drawn(video, tmp_path):
    source = rl.VideoFolder(video.parent)
    with pytest.raises(ValueError, match="DecodeVideo is random"):
        rl.Loader(source, [ops.DecodeVideo(2), ops.Cache(1 << 20)])
    steps = [ops.DecodeVideo(2, None), ops.Cache(1 << 20), ops.RandomVerticalFlip(1)]
    with rl.Loader(source, steps, num_workers=0) as loader:
        for batch in (*loader, *loader):
            assert np.array_equal(batch["video"][0], all_frames(video)[0][[0, -1], ::-1])


def test_decoding_may_stand_between_a_flat_map_and_a_filter(video, numbers_of):
    steps = [
        ops.FlatMap(lambda path: [{"video": path, "at": at} for at in (0, 0.4, 0.8)]),
        ops.DecodeVideo(1, at="at"),
        ops.Filter(lambda sample: sample["at"]),
    ]
    (batch,) = rl.Loader([video], steps, batch_size=2, num_workers=0)
    assert numbers_of(batch["video"]) == [[10], [20]]


WEIGHTS = {2: (0.299, 0.114), 6: (0.299, 0.114), 1: (0.2126, 0.0722), 9: (0.2627, 0.0593)}


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv444p", "yuv420p10le"])
@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize("matrix", WEIGHTS)
def test_colours_follow_the_matrix_and_the_range(matrix, is_full, pix_fmt, tmp_path):
    """The reference is the formula of the standards, on the decoded planes."""

    def tag(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, 1 + is_full

    path = write_video(tmp_path / "a.mkv", 1, pix_fmt=pix_fmt, prepare=tag, size=(128, 96))
    with av.open(path) as file:
        frame, step = next(file.decode(video=0)), 4 if "10" in pix_fmt else 1
    y, u, v = (
        np.frombuffer(plane, "u2" if step > 1 else "u1")
        .reshape(plane.height, -1)[:, : plane.width]
        .repeat(96 // plane.height, 0)
        .repeat(128 // plane.width, 1)
        / step
        for plane in frame.planes
    )
    y, (red, blue) = y if is_full else (y - 16) * 255 / 219, WEIGHTS[matrix]
    u, v = ((each - 128) * (1 if is_full else 255 / 224) for each in (u, v))
    r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
    expected = np.stack([r, (y - red * r - blue * b) / (1 - red - blue), b], axis=-1).clip(0, 255)
    assert abs(ops.DecodeVideo(1)(path)[0] - expected).max() < 4
    crop = ops.Compose([ops.DecodeVideo(1), ops.CenterCrop(20)])(path)[0]
    assert abs(crop - expected[38:58, 54:74]).max() < 4


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_video_is_turned_as_a_player_shows_it(degrees, mirrored, tmp_path):
    path = write_video(tmp_path / "a.mp4", 2, size=(128, 96))
    content, turns = bytearray(path.read_bytes()), degrees // 90
    cos, sin = (1, 0, -1, 0)[turns], (0, 1, 0, -1)[turns]
    sign, at = -1 if mirrored else 1, content.rindex(b"tkhd") + 44
    content[at : at + 20] = (
        (np.array([sign * cos, -sin, 0, sign * sin, cos]) << 16).astype(">i4").data
    )
    expected = np.rot90(all_frames(path)[0], turns, (1, 2))[:, :, ::sign]
    assert np.array_equal(ops.DecodeVideo(2)(content), expected)
    for seed in range(3):
        random.seed(seed)
        crop = ops.Compose([ops.DecodeVideo(2), ops.RandomCrop((21, 30))])(content)
        random.seed(seed)
        assert np.array_equal(crop, ops.Compose([np.copy, ops.RandomCrop((21, 30))])(expected))


@pytest.mark.parametrize(
    "pix_fmt", ["yuv420p", "yuv422p", "yuv420p10le", "yuv410p", "gray", "bgr0"]
)
@pytest.mark.parametrize("size", [(150, 102), (149, 101)])
def test_a_crop_has_the_pixels_of_the_whole_frame(pix_fmt, size, tmp_path):
    path = write_video(tmp_path / "a.mkv", 1, "ffv1", pix_fmt=pix_fmt, size=size)
    whole = all_frames(path)[0]
    for seed in range(6):
        move = ops.RandomResizedCrop(17, (0.02, 0.6)) if seed % 2 else ops.RandomCrop(9 * seed + 1)
        random.seed(seed)
        crop = ops.Compose([ops.DecodeVideo(1), move])(path)
        random.seed(seed)
        assert np.array_equal(crop, ops.Compose([np.copy, move])(whole))


def test_frames_that_change_their_size_get_that_of_the_first(tmp_path):
    parts = [write_video(tmp_path / f"{n}.ts", 6, size=(64 * n, 48 * n)) for n in (1, 2)]
    small, large = (all_frames(part)[0] for part in parts)
    with av.open(tmp_path / "a.ts", "w") as file:
        for number, part in enumerate(parts):
            with av.open(part) as given:
                if not number:
                    stream = file.add_stream_from_template(given.streams.video[0])
                for packet in [each for each in given.demux() if each.size]:
                    packet.pts, packet.dts = (t + 21_600 * number for t in (packet.pts, packet.dts))
                    packet.stream = stream
                    file.mux(packet)
    clip = ops.DecodeVideo(2, 6, 2)(tmp_path / "a.ts")
    assert np.array_equal(clip, [small[2], ops.Resize((48, 64))(large[2])])


KINDS = [
    ("a.mp4", "libx264"),
    ("a.mkv", "libx265"),
    ("a.webm", "libvpx-vp9"),
    ("a.mkv", "libsvtav1"),
    ("a.avi", "mpeg4"),
]


@pytest.mark.parametrize(("name", "codec"), KINDS)
def test_a_cut_or_holed_file_is_a_bad_sample_by_name(name, codec, tmp_path):
    options = {"b": "4M"} if codec == "mpeg4" else {"crf": "10"}
    muxing = {"movflags": "faststart"} if name == "a.mp4" else {}
    path = write_video(tmp_path / name, 24, codec, size=(256, 128), options=options, muxing=muxing)
    good, decode = path.read_bytes(), ops.DecodeVideo(24)
    with av.open(path) as file:
        offsets = [packet.pos for packet in file.demux() if packet.size]
    for size in np.linspace(60, len(good) - 9, 12).astype(int):
        with pytest.raises(ValueError, match="is cut short"):
            ops.DecodeVideo(1, start=0)(good[:size])
    for start in np.linspace(offsets[0] + 100, offsets[-1] - 2048, 12).astype(int):
        path.write_bytes(good[:start] + bytes(2048) + good[start + 2048 :])
        with pytest.raises(
            rl.SampleError, match=rf"DecodeVideo.*{name} is damaged: .*Fetch"
        ) as error:
            list(rl.Loader(rl.VideoFolder(tmp_path), [decode], num_workers=0))
        assert error.value.path == str(path)


@pytest.mark.parametrize(
    ("name", "muxing"),
    [("a.avi", {}), ("a.mkv", {}), ("a.mp4", {"movflags": "frag_keyframe"}), ("a.ts", {})],
)
def test_an_unfinished_download_is_no_short_video(name, muxing, tmp_path):
    good = (path := write_video(tmp_path / name, muxing=muxing)).read_bytes()
    with av.open(path) as file:
        end = [packet.pos + packet.size for packet in file.demux() if packet.size][23]
    with pytest.raises(ValueError, match=r"is damaged|is cut short"):
        ops.DecodeVideo(2)(
            good[: end | 1] if name == "a.ts" else good[:end].ljust(len(good), b"\0")
        )


def test_random_damage_gives_an_error_or_a_clip(tmp_path):
    """No crash, no hang, and no error of another kind."""
    rng, errors = np.random.default_rng(0), 0
    for name, codec in KINDS:
        good = np.fromfile(write_video(tmp_path / name, 14, codec), np.uint8)
        for _ in range(int(os.environ.get("RINGLOAD_CASES", 40))):
            content = good.copy()
            content[rng.integers(len(good), size=4)] = rng.integers(256, size=4)
            try:
                clip = ops.DecodeVideo(3, None, times="t")({"video": content})["video"]
                assert clip.shape[::3] == (3, 3)
            except ValueError as error:
                assert type(error).__name__ == "MediaError"
                errors += 1
    assert errors > 10


@pytest.mark.parametrize("op", [ops.DecodeVideo(1), ops.DecodeAudio()], ids=type)
def test_a_playlist_opens_no_other_file_or_url(op, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    part = write_video(tmp_path / "part.ts", 5, sound=np.zeros(4000, np.float32))
    requests = []
    with http_files(lambda path: requests.append(path) or part.read_bytes()) as url:
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
        texts = {
            "a.m3u8": playlist.format("part.ts"),
            "b.m3u8": playlist.format(f"{url}/part.ts"),
            "c.mp4": "ffconcat version 1.0\nfile part.ts\n",
        }
        for name, text in texts.items():
            (tmp_path / name).write_text(text)
            for given in (name, text.encode()):
                with pytest.raises(ValueError, match="Playlists are not followed"):
                    op(given)
        with pytest.raises(ValueError, match="is a URL"):
            op(f"{url}/part.ts")
        with pytest.raises(FileNotFoundError):
            op("concat:part.ts|part.ts")
    assert not requests
    with av.open("c.mp4") as unguarded:
        assert len(list(unguarded.decode(video=0))) == 5


def test_a_tag_that_is_not_utf_8_does_no_harm(tmp_path):
    path = write_video(
        tmp_path / "a.mkv", 4, prepare=lambda stream: stream.metadata.update(a="cafe")
    )
    content = path.read_bytes()
    assert content.count(b"cafe") == 1
    found = ops.DecodeVideo(4, start=0)(content.replace(b"cafe", b"caf\xe9"))
    assert np.array_equal(found, all_frames(path)[0])


def test_what_is_no_video_is_explained(tmp_path):
    os.mkfifo(tmp_path / "pipe.mp4")
    cases = {
        b"": "is empty",
        b"version https://git-lfs.github.com/spec/v1\n": "in no known video format",
        write_sound(tmp_path / "a.m4a", speech(0.2), 16_000, "aac"): "has no video track",
        tmp_path / "pipe.mp4": "not a regular file",
    }
    for given, message in cases.items():
        with pytest.raises(ValueError, match=message):
            ops.DecodeVideo(1)(given)
    with pytest.raises(TypeError, match="already decoded"):
        ops.DecodeVideo(1)(np.zeros((2, 8, 8, 3), np.uint8))


def test_frames_past_the_limits_are_refused_before_decoding(video):
    def claiming(width, height):
        content = bytearray(video.read_bytes())
        at = content.rindex(b"avc1") + 28
        content[at : at + 4] = np.array([width, height], ">u2").data
        return content

    with pytest.raises(ValueError, match="9,000 x 9,000 pixels, and the limit is 67,108,864"):
        ops.DecodeVideo(1)(claiming(9000, 9000))
    with pytest.raises(ValueError, match="Take at most 16 frames"):
        ops.DecodeVideo(17)(claiming(8192, 8192))


def test_the_settings_of_pyavs_log_are_left_as_they_were(video, request):
    request.addfinalizer(functools.partial(av.logging.set_level, av.logging.get_level()))
    av.logging.set_level(None)  # An old torchvision sets it.
    threads = [threading.Thread(target=ops.DecodeVideo(8), args=[video]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (av.logging.get_level(), av.logging.get_skip_repeated()) == (None, True)
