"""What the Python harnesses share."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import atheris

OBSERVED = ["ringload.sources", "ringload._media"]

with atheris.instrument_imports(include=OBSERVED, enable_loader_override=False):
    import ringload as rl

    # The sources load on first use, and would then go unobserved.
    _ = [getattr(rl, name) for name in rl.__all__]

__all__ = ["rl", "run"]


def run(check):
    """Calls `check(input, path)`, where `path` is a scratch file alone in its folder."""
    # Two inputs may agree in their size and time, so each starts with an empty cache.
    cache = os.environ["RINGLOAD_CACHE"] = str(Path(rl.__file__).parents[1] / "cache")

    def check_one(data):
        shutil.rmtree(cache, ignore_errors=True)
        check(data, Path(folder, "input"))

    with tempfile.TemporaryDirectory(dir=Path(rl.__file__).parents[1]) as folder:
        atheris.Setup(sys.argv, check_one)
        atheris.Fuzz()
