"""Folders of videos and of FLAC files, made from the real ones under video/ and audio/."""

from __future__ import annotations

from pathlib import Path

import av
import numpy as np
import soundfile
import soxr

_COPIES = {"256p": 256, "720p": 256, "flac": 1024}
_RATE, _SECONDS = 44_100, 11


def write_720p(original: Path, path: Path) -> Path:
    """With x264's defaults, and a key frame every 60."""
    with av.open(original) as given, av.open(path, "w") as file:
        stream = file.add_stream("libx264", 30, options={"x264-params": "keyint=60:scenecut=0"})
        stream.width, stream.height, stream.thread_type = 1280, 720, "FRAME"
        for frame in given.decode(video=0):
            larger = frame.reformat(1280, 720, interpolation="BICUBIC")
            larger.pict_type = av.video.frame.PictureType.NONE
            file.mux(stream.encode(larger))
        file.mux(stream.encode())
    return path


def write_flac(original: Path, path: Path, start: int) -> Path:
    """The left channel has the speech from that second on, and the right one its end."""
    speech, rate = soundfile.read(original)
    speech, count = soxr.resample(speech, rate, _RATE), _RATE * _SECONDS
    channels = speech[start * _RATE :][:count], speech[-count:]
    soundfile.write(path, np.stack(channels, axis=1), _RATE, "PCM_16")
    return path


def write_folder(kind: str, data: Path, root: Path) -> Path:
    """Copies of a few files, in four classes."""
    root.mkdir()
    speech, video = data / "audio" / "librispeech.wav", data / "video" / "kinetics_h264.mp4"
    if kind == "flac":
        originals = [write_flac(speech, root / f".{n}.flac", n) for n in range(4)]
    else:
        originals = [write_720p(video, root / ".0.mp4") if kind == "720p" else video]
    contents = [each.read_bytes() for each in originals]
    for row in range(_COPIES[kind]):
        (folder := root / str(row % 4)).mkdir(exist_ok=True)
        (folder / f"{row}{originals[0].suffix}").write_bytes(contents[row % len(contents)])
    return root
