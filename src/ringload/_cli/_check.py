"""`ringload check`."""

import contextlib
import sys
from typing import Any

from ringload import ops
from ringload._cli._common import one_line
from ringload._cli._sweep import Sweep
from ringload.sources._detect import open_medium


def _decoders(medium: str | None) -> list[Any]:
    if medium == "video":
        from ringload.ops._video import CheckVideo

        return [CheckVideo(1, start=0)]
    if medium == "audio":
        from ringload.ops._audio import CheckAudio

        return [CheckAudio()]
    return [ops.Decode("RGB", index=False)] if medium else []


def check(path: str, workers: int | None, options: dict[str, Any]) -> int:
    """Decode every sample, and list the bad ones.

    The exit status is 1 if there are any.
    """
    source, medium = open_medium(path, options)
    sweep = Sweep(source, _decoders(medium), workers)
    with contextlib.closing(sweep.errors()) as errors:
        for error in errors:
            print(one_line(error), flush=True)
    print(f"{type(source).__name__}: {sweep.good:,} good, {sweep.bad:,} bad", file=sys.stderr)
    return int(sweep.bad > 0)
