"""`python -m ringload check`."""

import contextlib
import sys
from typing import Any

from ringload import ops
from ringload._cli._common import one_line
from ringload._cli._sweep import Sweep
from ringload.sources._detect import open_path
from ringload.sources._media_folders import AudioFolder, VideoFolder


def check(path: str, workers: int | None, options: dict[str, Any]) -> int:
    """Decode every sample, and list the bad ones.

    The exit status is 1 if there are any.
    """
    source, has_images = open_path(path, options)
    steps: list[Any] = [ops.Decode("RGB", index=False)] if has_images else []
    if isinstance(source, VideoFolder):
        from ringload.ops._video import CheckVideo

        steps = [CheckVideo(1, start=0)]
    elif isinstance(source, AudioFolder):
        steps = [ops.DecodeAudio()]
    sweep = Sweep(source, steps, workers)
    with contextlib.closing(sweep.errors()) as errors:
        for error in errors:
            print(one_line(error), flush=True)
    print(f"{type(source).__name__}: {sweep.good:,} good, {sweep.bad:,} bad", file=sys.stderr)
    return int(sweep.bad > 0)
