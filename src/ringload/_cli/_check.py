"""`python -m ringload check`."""

import contextlib
import sys
from typing import Any

from ringload import ops
from ringload._cli._common import one_line
from ringload._cli._sweep import Sweep
from ringload.sources._detect import open_path


def check(path: str, workers: int | None, options: dict[str, Any]) -> int:
    """Decode every sample, and list the bad ones.

    The exit status is 1 if there are any.
    """
    source, has_images = open_path(path, options)
    good = bad = 0
    steps = [ops.Decode("RGB", index=False)] if has_images else []
    found = Sweep(source, steps, workers).outcomes()
    with contextlib.closing(found):
        for error in found:
            good, bad = good + (error is None), bad + (error is not None)
            if error:
                print(one_line(error), flush=True)
    print(f"{type(source).__name__}: {good:,} good, {bad:,} bad", file=sys.stderr)
    return int(bad > 0)
