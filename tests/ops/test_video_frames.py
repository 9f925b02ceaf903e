"""A clip has exactly the frames that decoding from the start gives, however the file is made."""

import functools
import struct

import av
import numpy as np
import pytest
from media import X264, X265, all_frames, bytes_read, remux, write_video

import ringload as rl
from ringload import ops

UNEVEN = np.cumsum(np.random.default_rng(1).choice([1, 1, 2, 7], 50)).tolist()
OPEN_H264 = {"x264-params": f"{X264}:open-gop=1"}


def made(name, **how):
    return lambda folder: write_video(folder / name, **how)


def changed(source, name, change, **how):
    return lambda folder: remux(source(folder), folder / name, change, **how)


def patched(source, patch):
    def make(folder):
        content = bytearray((path := source(folder)).read_bytes())
        patch(content)
        path.write_bytes(content)
        return path

    return make


def shifted(frames):
    def change(packets):
        step = round(frames / 25 / packets[0].time_base)
        for packet in packets:
            packet.pts, packet.dts = packet.pts + step, packet.dts + step
        return packets

    return change


def from_second_key(packets):
    return packets[[n for n, each in enumerate(packets) if each.is_keyframe][1] :]


def without_reordering(packets):
    for packet, time in zip(packets, sorted(each.pts for each in packets), strict=True):
        packet.pts = packet.dts = time
    return packets


def edit_list(*edits):
    """Each is a start and a length in frames. The new box takes the place of the old one."""

    def patch(content):
        at = content.rindex(b"elst") - 4
        old, delay = struct.unpack_from(">i16xi", content, at)
        rows = [struct.pack(">iii", 40 * n, delay + 512 * start, 1 << 16) for start, n in edits]
        box = struct.pack(">i4sii", 16 + 12 * len(rows), b"elst", 0, len(rows)) + b"".join(rows)
        content[at : at + old] = box
        for parent in (b"edts", b"trak", b"moov"):
            place = content.rindex(parent, 0, at) - 4
            (size,) = struct.unpack_from(">i", content, place)
            struct.pack_into(">i", content, place, size + len(box) - old)

    return patch


def frame_count(count):
    def patch(content):
        struct.pack_into("<i", content, content.index(b"avih") + 24, count)
        struct.pack_into("<i", content, content.index(b"strh") + 40, count)

    return patch


def renamed(box, name=b"free"):
    def patch(content):
        at = content.rindex(box)
        content[at : at + 4] = name

    return patch


def with_palette(folder):
    """Only the first packet has it."""
    rng = np.random.default_rng(0)
    palette = rng.integers(256, size=(256, 4), dtype=np.uint8)
    with av.open(folder / "a.avi", "w") as file:
        stream = file.add_stream("rawvideo", 25, width=16, height=16, pix_fmt="pal8")
        for indices in rng.integers(256, size=(25, 16, 16), dtype=np.uint8):
            file.mux(stream.encode(av.VideoFrame.from_ndarray((indices, palette), "pal8")))
    return folder / "a.avi"


def packed(packets):
    """As DivX and XviD store B-frames: the first with the frame before it, then a stub."""
    start, result = b"\0\0\1\xb6", []
    contents = [bytes(packet) for packet in packets]
    contents[0] = contents[0].replace(start, b"\0\0\1\xb2DivX503b1393p" + start, 1)
    is_b = [content[content.index(start) + 4] >> 6 == 2 for content in contents] + [False]
    for n, packet in enumerate(packets):
        stub = b"\x10\x4f" if packets[n - 2].is_keyframe else b"\x50\x4f"
        following = contents[n + 1] if is_b[n + 1] else start + stub
        content = following if is_b[n] else contents[n] + following * is_b[n + 1]
        result.append(twin := av.Packet(content))
        twin.pts = twin.dts = n
        twin.time_base = packet.time_base
        twin.is_keyframe = packet.is_keyframe or (len(content) < 8 and packets[n - 2].is_keyframe)
    return result


h264, open_h264 = made("a.mp4"), made("a.mp4", options=OPEN_H264)
refreshed = made("a.mp4", count=70, options={"x264-params": "keyint=12:intra-refresh=1:ref=3"})
simple_avi = made("a.avi", codec="mpeg4", options={"bf": "0"})
ten_bits = {"codec": "libx265", "pix_fmt": "yuv420p10le"}
FILES = {
    "h264 mp4": h264,
    "h264 mkv": made("a.mkv"),
    "h264 avi": made("a.avi"),
    "h264 ts": made("a.ts"),
    "h264 flv": made("a.flv"),
    "h264 open gop": open_h264,
    "h264 open gop mkv": made("a.mkv", options=OPEN_H264),
    "h264 one key frame": made("a.mp4", options={"x264-params": "scenecut=0:bframes=16:b-adapt=0"}),
    "h264 intra refresh": refreshed,
    "h264 interlaced": made("a.mp4", options={"x264-params": f"{X264}:interlaced=1"}),
    "h264 444": made("a.mp4", pix_fmt="yuv444p", size=(95, 63)),
    "h265 10 bits": made("a.mp4", **ten_bits),
    "h265 10 bits mkv": made("a.mkv", **ten_bits),
    "h265 layers": made(
        "a.mp4",
        codec="libx265",
        options={"x265-params": f"{X265}:temporal-layers=3"},
    ),
    "vp9 webm": made("a.webm", codec="libvpx-vp9"),
    "vp9 mp4 odd sides": made("a.mp4", codec="libvpx-vp9", size=(95, 63)),
    "vp8 webm": made("a.webm", codec="libvpx"),
    "av1 mkv": made("a.mkv", codec="libsvtav1"),
    "av1 mp4": made("a.mp4", codec="libsvtav1"),
    "mpeg4 mp4": made("a.mp4", codec="mpeg4"),
    "mpeg4 mkv": made("a.mkv", codec="mpeg4"),
    "mpeg4 avi": made("a.avi", codec="mpeg4"),
    "mpeg4 avi simple": simple_avi,
    "mpeg4 avi packed": changed(made("a.avi", codec="mpeg4"), "b.avi", packed),
    "mpeg4 avi dropped frames": made("a.avi", codec="mpeg4", options={"bf": "0"}, times=UNEVEN),
    "mpeg2 mpg": made("a.mpg", codec="mpeg2video", options={"g": "12", "bf": "2"}),
    "wmv": made("a.wmv", codec="wmv2"),
    "mjpeg": made("a.mov", codec="mjpeg", pix_fmt="yuvj420p"),
    "palette": with_palette,
    "uneven mp4": made("a.mp4", times=UNEVEN),
    "uneven webm": made("a.webm", codec="libvpx-vp9", times=UNEVEN),
    "late start mp4": changed(h264, "b.mp4", shifted(80)),
    "late start mkv": changed(h264, "b.mkv", shifted(80)),
    "early start": changed(h264, "b.mp4", shifted(-5)),
    "no edit list": made("a.mp4", muxing={"use_editlist": "0"}),
    "negative offsets": made("a.mp4", muxing={"movflags": "negative_cts_offsets"}),
    "trimmed by an edit": patched(open_h264, edit_list((17, 22))),
    "three edits": patched(h264, edit_list((30, 15), (3, 14), (33, 9))),
    "fragments": made("a.mp4", muxing={"movflags": "frag_keyframe"}),
    "dash": made("a.mp4", muxing={"movflags": "frag_keyframe+dash+global_sidx"}),
    "live mkv": made("a.mkv", muxing={"live": "1"}),
    "no list of key frames": patched(h264, renamed(b"stss")),
    "no times of showing": changed(h264, "b.mp4", without_reordering),
    "cut from an open gop": changed(open_h264, "b.mkv", from_second_key),
    "cut from h265": changed(made("a.mp4", **ten_bits), "b.mkv", from_second_key),
    "cut between key frames": changed(h264, "b.mkv", lambda packets: packets[5:]),
    "count too low": patched(simple_avi, frame_count(20)),
    "count too high": patched(simple_avi, frame_count(900)),
    "avi without an index": patched(simple_avi, renamed(b"idx1", b"JUNK")),
    "with sound": made("a.mp4", sound=np.zeros(40_000, np.float32)),
}
WITHOUT_TIMES = ("h264 avi", "mpeg4 avi", "mpeg4 avi packed", "mpeg2 mpg", "three edits")


@pytest.mark.parametrize("name", FILES)
def test_clips_are_those_of_decoding_from_the_start(name, tmp_path):
    path = FILES[name](tmp_path)
    pixels, times = all_frames(path)
    total, rng = len(pixels), np.random.default_rng(0)
    assert total > 20 and len({frame.tobytes() for frame in pixels}) > total * 0.7
    whole = ops.DecodeVideo(total + 2, start=0)(path.read_bytes())
    assert np.array_equal(whole, pixels[[*range(total), -1, -1]])
    for start in range(total):
        stride = int(rng.integers(1, 9))
        numbers = np.minimum(start + stride * np.arange(2), total - 1)
        assert np.array_equal(ops.DecodeVideo(2, stride, start)(path), pixels[numbers]), start
    if name == "no times of showing":
        return
    spread = ops.DecodeVideo(3, None)(path)
    assert np.array_equal(spread, pixels[[0, round((total - 1) / 2), -1]])
    if name not in WITHOUT_TIMES:
        numbers = rng.integers(total, size=6)
        sample = {"video": path, "at": times[numbers] + rng.uniform(0, 0.03, 6)}
        sample = ops.DecodeVideo(6, at="at", times="times")(sample)
        assert np.array_equal(sample["video"], pixels[numbers])
        assert np.allclose(sample["times"], times[numbers])


@pytest.mark.parametrize("name", ["h264 open gop mkv", "mpeg4 avi", "no times of showing"])
def test_what_workers_remember_of_a_file_changes_no_clip(name, tmp_path):
    path = FILES[name](tmp_path)
    pixels, _ = all_frames(path)
    clips = []
    for given in (path, path.read_bytes()):  # Less is remembered of bytes.
        with rl.Loader(
            [given] * 12, [ops.DecodeVideo(3, 4)], batch_size=2, num_workers=2
        ) as loader:
            clips.append(np.concatenate([batch.copy() for batch in loader]))
    assert np.array_equal(*clips)
    assert all(any(np.array_equal(c, pixels[n : n + 9 : 4]) for n in range(50)) for c in clips[0])


def test_a_video_that_begins_amid_an_intra_refresh_gives_only_whole_frames(tmp_path):
    whole, cut = all_frames(source := refreshed(tmp_path))[0], tmp_path / "b.mp4"
    remux(source, cut, from_second_key)
    clip = ops.DecodeVideo(70, 1, 0, times="times")({"video": cut})
    count = len(set(clip["times"]))
    assert 20 < count < 50 and np.array_equal(clip["video"][:count], whole[-count:])


def test_a_file_that_is_replaced_is_read_anew(tmp_path):
    path = write_video(tmp_path / "a.mkv", 30)
    with rl.Loader([path], [ops.DecodeVideo(2, None)], batch_size=1, num_workers=0) as loader:
        for count in (30, 45):
            write_video(path, count)
            assert np.array_equal(next(iter(loader))[0], all_frames(path)[0][[0, -1]])


@pytest.mark.parametrize("name", ["kinetics_h264.mp4", "h265_10bits.mp4", "av1_video.mkv"])
def test_real_files(name, data):
    pixels, _ = all_frames(path := data / "video" / name)
    for start in (0, 9, len(pixels) - 18):
        assert np.array_equal(ops.DecodeVideo(4, 5, start)(path), pixels[start : start + 16 : 5])


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv"])
def test_only_the_bytes_of_the_clip_are_read(name, tmp_path):
    """A file without a full index is read once, by the first worker that meets it."""
    options = {"bf": "0", "b": "20M", "qmax": "2"}
    path = write_video(tmp_path / name, 900, "mpeg4", size=(160, 120), options=options)
    decode = ops.DecodeVideo(4, 2, 700)
    with rl.Loader([path], [decode], batch_size=1, num_workers=0) as loader:
        list(loader)
        work = functools.partial(list, loader) if name == "a.mkv" else lambda: decode(path)
        assert 0 < bytes_read(work) < path.stat().st_size / 5
