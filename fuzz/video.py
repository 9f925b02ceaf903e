"""A video gives a clip or a MediaError that names it. If all of it decodes without complaint,
each frame of a clip must be the one that PyAV gives when it decodes from the start.

The first byte chooses the clip.
"""

import contextlib

import av
import numpy as np
from harness import rl, run
from seeds import NO_WAY_OUT

from ringload._media._file import MediaError
from ringload._native.rows import Rng
from ringload.ops._video import CheckVideo

CLIPS = [
    rl.ops.DecodeVideo(2, 3, "center", times="times"),
    rl.ops.DecodeVideo(3, None),
    rl.ops.DecodeVideo(2, at="at", short="loop"),
    rl.ops.DecodeVideo(2, clips=2),
]


def ours(op, path):
    try:
        return np.asarray(op.make_step()({"video": path, "at": 0.3}, Rng(0))["video"])
    except MediaError as error:
        assert str(path) in str(error) or "colours" in str(error)
        return None


def theirs(path):
    """None if PyAV fails, or ringload would turn or resize the frames."""
    with (
        contextlib.suppress(av.FFmpegError),
        av.open(path, options=NO_WAY_OUT, metadata_errors="replace") as file,
    ):
        file.streams.video[0].thread_count = 1
        frames = list(file.decode(video=0))
        is_turned = any(frame.side_data.get("DISPLAYMATRIX") for frame in frames)
        if len({(frame.width, frame.height) for frame in frames}) == 1 and not is_turned:
            return [f.to_ndarray(format="rgb24", interpolation="POINT", threads=1) for f in frames]
    return None


def check(data, path):
    path.write_bytes(data[1:])
    choice = sum(data[:1])
    if choice & 4:
        ours(CLIPS[choice % 4], path)
    elif ours(CheckVideo(1, start=0), path) is not None:
        clip = ours(rl.ops.DecodeVideo(1, start=(start := choice >> 3)), path)
        if clip is not None and (frames := theirs(path)):
            assert np.array_equal(clip, frames[start : start + 1]), (start, len(frames))


if __name__ == "__main__":
    run(check)
