"""What the Python harnesses share."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["ringload.sources"], enable_loader_override=False):
    import ringload as rl

    # The sources load on first use, and would then go unobserved.
    _ = rl.ListFile, rl.Parquet, rl.TarShards, rl.TFRecords

__all__ = ["rl", "run"]


def run(check):
    """Calls `check(input, path)`, where `path` is a scratch file alone in its folder."""
    with tempfile.TemporaryDirectory(dir=Path(rl.__file__).parents[1]) as folder:
        atheris.Setup(sys.argv, lambda data: check(data, Path(folder, "input")))
        atheris.Fuzz()
