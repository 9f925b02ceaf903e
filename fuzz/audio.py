"""A sound gives a finite waveform or a MediaError that names it. All of a compressed sound must
be what PyAV gives when it decodes from the start.

The first byte chooses the part.
"""

import contextlib

import av
import numpy as np
from harness import rl, run
from seeds import NO_WAY_OUT

from ringload._media._file import MediaError
from ringload._native.rows import Rng
from ringload.ops._audio import CheckAudio

WHOLE = rl.ops.DecodeAudio(mono=False)
PARTS = [
    WHOLE,
    rl.ops.DecodeAudio(16_000, 0.1, start="center"),
    rl.ops.DecodeAudio(8000, 0.1, start="random", mono=False),
    rl.ops.DecodeAudio(16_000, 0.2, start=0.7),
    rl.ops.DecodeAudio(16_000, 0.2, at="at"),
    CheckAudio(),
]


def theirs(path):
    """None if PyAV fails, or the file is one for libsndfile, or has several tracks."""
    with (
        contextlib.suppress(av.FFmpegError, ValueError),
        av.open(path, options=NO_WAY_OUT, metadata_errors="replace") as file,
    ):
        if file.format.name not in ("wav", "aiff", "flac") and len(file.streams.audio) == 1:
            convert = av.AudioResampler("fltp")
            parts = [each for frame in file.decode(audio=0) for each in convert.resample(frame)]
            return np.concatenate([part.to_ndarray() for part in parts], axis=1)
    return None


def check(data, path):
    path.write_bytes(data[1:])
    op = PARTS[sum(data[:1]) % len(PARTS)]
    try:
        found = op.make_step()({"audio": path, "at": 0.01}, Rng(0))["audio"]
        assert op is not WHOLE or op.duration(path) >= 0
    except MediaError as error:
        assert str(path) in str(error)
        return
    found = np.asarray(found)
    if op is WHOLE:
        assert np.isfinite(found).all()
        assert (expected := theirs(path)) is None or np.array_equal(found, expected)


if __name__ == "__main__":
    run(check)
