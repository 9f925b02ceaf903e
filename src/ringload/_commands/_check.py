"""`python -m ringload check`."""

import contextlib
import sys

from ringload import ops
from ringload._commands._sweep import outcomes
from ringload._shell import one_line
from ringload.sources import open_path


def check(path: str, workers: int | None) -> int:
    """Decode every sample, and list the bad ones.

    The exit status is 1 if there are any.
    """
    source, has_images = open_path(path)
    good = bad = 0
    found = outcomes(source, [ops.Decode(index=False)] * has_images, workers)
    with contextlib.closing(found):
        for error in found:
            good, bad = good + (error is None), bad + (error is not None)
            if error:
                print(one_line(error), flush=True)
    print(f"{type(source).__name__}: {good:,} good, {bad:,} bad", file=sys.stderr)
    return int(bad > 0)
