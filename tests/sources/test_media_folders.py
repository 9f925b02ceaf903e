"""VideoFolder and AudioFolder, wherever they lie, and the commands on them."""

import base64
import gc
import io
import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest
import soundfile
from media import all_frames, speech, write_video
from PIL import Image
from records import tar
from servers import http_folder

import ringload as rl
from ringload import ops


@pytest.fixture
def videos(tmp_path):
    for seed, name in enumerate(["run/1.mp4", "run/2.MKV", "walk/deep/3.avi"]):
        (path := tmp_path / "videos" / name).parent.mkdir(parents=True, exist_ok=True)
        write_video(path, 20, seed=seed)
    return tmp_path / "videos"


@pytest.fixture
def sounds(tmp_path):
    for number in range(8):
        (path := tmp_path / "sounds" / "ny"[number % 2] / f"{number}.flac").parent.mkdir(
            parents=True, exist_ok=True
        )
        soundfile.write(path, speech(0.1 * (1 + number % 4), seed=number)[0], 16_000)
    return tmp_path / "sounds"


def clips_of(source):
    with rl.Loader(source, [ops.DecodeVideo(2, 5, 9)], batch_size=3, num_workers=1) as loader:
        (batch,) = loader
        return batch["video"].copy(), batch["label"].tolist()


def test_a_folder_an_archive_and_a_server_give_the_same_clips(videos, tmp_path):
    source = rl.VideoFolder(videos)
    assert source.classes == ["run", "walk"]
    assert source[0] == {"video": str(videos / "run" / "1.mp4"), "label": 0}
    expected = [all_frames(path)[0][[9, 14]] for path in source.paths]
    archive = shutil.make_archive(tmp_path / "videos", "zip", videos)
    with http_folder(videos) as url:
        for each in (source, rl.VideoFolder(archive), rl.VideoFolder(url)):
            clips, labels = clips_of(pickle.loads(pickle.dumps(each)))
            assert np.array_equal(clips, expected) and labels == [0, 0, 1]


def test_a_large_remote_video_is_fetched_in_parts(tmp_path):
    (tmp_path / "long").mkdir()
    path = write_video(
        tmp_path / "long" / "a.mov", 200, "rawvideo", size=(320, 240), pix_fmt="rgb24"
    )
    outage, fetched = [], []

    def watch(request):
        bounds = [*map(int, re.findall(r"\d+", request.headers["Range"] or "0-0"))]
        fetched.append(bounds[1] - bounds[0])
        return 403 if outage else None

    with http_folder(tmp_path / "long", watch) as url:
        source, decode = rl.VideoFolder(url), ops.DecodeVideo(2, 3, 150)
        with rl.Loader(source, [decode], num_workers=0) as loader:
            (batch,) = loader
            assert np.array_equal(batch["video"][0], all_frames(path)[0][[150, 153]])
            assert 0 < sum(fetched) < path.stat().st_size / 3
        # An outage while decoding is no damage, so it is not skipped.
        steps = [lambda sample: outage.append(1) or sample, decode]
        with pytest.raises(rl.RingloadError, match="403"):
            list(rl.Loader(source, steps, num_workers=0, on_error="skip", error_budget=1))


def test_messages_name_the_kind_of_folder(videos):
    with pytest.raises(rl.FormatError, match=r"no audio files in .* Point AudioFolder at"):
        rl.AudioFolder(videos)
    (videos / "run" / "notes.pdf").touch()
    with pytest.warns(UserWarning, match="VideoFolder has left out") as caught:
        rl.VideoFolder(videos)
    assert caught[0].filename == __file__


def test_durations_from_headers_make_batches_without_padding(sounds):
    source = rl.AudioFolder(sounds)
    assert np.allclose(source.durations(), [0.1, 0.3, 0.1, 0.3, 0.2, 0.4, 0.2, 0.4])
    buckets = rl.LengthBuckets(source.durations(), 2)
    with rl.Loader(source, [ops.DecodeAudio()], batch_sampler=buckets, num_workers=0) as loader:
        assert sorted(batch["audio"].shape for batch in loader) == [
            (2, 1600 * n) for n in (1, 2, 3, 4)
        ]
    (sounds / "n" / "2.flac").write_bytes(b"nothing")
    with pytest.warns(UserWarning, match=r"1 of the files cannot be read.*2\.flac"):
        assert source.durations()[1] == 0


def test_no_descriptor_waits_for_the_garbage_collector(videos, sounds):
    (bad := sounds / "n" / "0.flac").write_bytes(bad.read_bytes()[:30])
    (bad := videos / "run" / "1.mp4").write_bytes(bad.read_bytes().replace(b"trak", b"junk"))
    jobs = [
        (rl.VideoFolder(videos), ops.DecodeVideo(2)),
        (rl.AudioFolder(sounds), ops.DecodeAudio()),
    ]
    gc.collect()
    gc.disable()
    try:
        before, errors = psutil.Process().num_fds(), []
        for source, op in jobs:
            for path in source.paths:
                with open(path, "rb") as file:
                    content = file.read()
                for given in (path, content):
                    try:
                        op(given)
                    except ValueError as error:
                        errors.append(error)
        assert len(errors) == 4 and psutil.Process().num_fds() == before
    finally:
        gc.enable()


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", *map(str, arguments)], text=True, capture_output=True, timeout=100
    )


def test_check_decodes_every_frame_and_every_sample(videos, sounds):
    path = write_video(videos / "run" / "1.mp4", 60)
    at = (content := path.read_bytes()).rindex(b"moov") - 300
    path.write_bytes(content[:at] + bytes(200) + content[at + 200 :])
    ops.DecodeVideo(1, start=0)(path)
    (videos / "run" / "1.jpg").touch()
    (sound := sounds / "y" / "3.flac").write_bytes(sound.read_bytes()[:-200])
    for folder, bad, summary in (
        (videos, path, "VideoFolder: 2"),
        (sounds, sound, "AudioFolder: 7"),
    ):
        result = command("ringload", "check", folder, "--workers=0")
        assert result.returncode == 1 and f"{summary} good, 1 bad" in result.stderr
        assert f"{bad} is damaged" in result.stdout


def test_check_decodes_the_sounds_of_lists_shards_and_tables(sounds, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    good, bad = sounds / "y" / "1.flac", sounds / "y" / "3.flac"
    bad.write_bytes(bad.read_bytes()[:-200])
    contents = [good.read_bytes(), bad.read_bytes()]
    (tmp_path / "a.txt").write_text(f"{good} 0\n{bad} 1\n")
    (tmp_path / "a.tar").write_bytes(tar([(f"{n}.flac", each) for n, each in enumerate(contents)]))
    pq.write_table(pa.table({"audio": contents}), tmp_path / "a.parquet")
    for name in ("a.txt", "a.tar", "a.parquet"):
        result = command("ringload", "check", tmp_path / name, "--workers=0")
        assert "1 good, 1 bad" in result.stderr and "in DecodeAudio" in result.stdout


def test_photos_with_a_video_each_are_still_checked_as_photos(videos):
    for path in rl.VideoFolder(videos).paths:
        Image.new("RGB", (8, 8)).save(f"{path}.jpg")
    assert "ImageFolder: 3 good" in command("ringload", "check", videos, "--workers=0").stderr


def test_the_page_shows_frames_and_spectrograms(videos, sounds, tmp_path):
    page = tmp_path / "page.html"
    for folder, stage, count, label in (
        (videos, "DecodeVideo", 3, "run"),
        (sounds, "LogMel", 8, "n"),
    ):
        options = "--steps=2", "--workers=0", "--size=32", f"--html={page}"
        result = command("ringload.bench", folder, *options)
        assert result.returncode == 0 and stage in result.stdout
        found = re.findall(r'base64,([^"]+)', page.read_text())
        pictures = [np.array(Image.open(io.BytesIO(base64.b64decode(each)))) for each in found]
        assert len(pictures) == count and f"0: {label}<small>" in page.read_text()
        assert all(each.shape[1] == 6 * each.shape[0] and each.std() > 10 for each in pictures)
