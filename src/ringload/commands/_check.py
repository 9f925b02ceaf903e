"""`python -m ringload check`."""

import contextlib
import sys
from collections.abc import Generator
from typing import Any

import ringload as rl
from ringload import ops
from ringload._shell import one_line, progress_bar
from ringload.sources import open_path


def _discard(sample: Any) -> int:
    return 0  # Python code gets real pixels, so the whole image has been decoded by now.


def outcomes(source: Any, steps: list[Any], workers: int | None) -> Generator[Any, None, None]:
    """Run every sample through `steps`. A damaged shard ends only itself."""
    shards = isinstance(source, rl.TFRecords | rl.TarShards)
    parts = [source._only(shard) for shard in range(len(source.paths))] if shards else [source]
    with progress_bar() as progress:
        task = progress.add_task("Reading", total=len(parts) if shards else len(source))
        for part in parts:
            with rl.Loader(part, [*steps, _discard], num_workers=workers, world_size=1) as loader:
                batches = iter(loader)
                for number in range(sys.maxsize):
                    try:
                        next(batches)
                        yield None
                    except StopIteration:
                        break
                    except (rl.SampleError, rl.FormatError) as error:
                        yield error
                        if shards and getattr(error, "stage", "read") == "read":
                            break
                    if not shards and number % 256 == 0:
                        progress.update(task, completed=number, refresh=True)
            progress.update(task, advance=1, refresh=True)


def check(path: str, workers: int | None) -> int:
    """Decode every sample, and list the bad ones.

    The exit status is 1 if there are any.
    """
    source, has_images = open_path(path)
    good = bad = 0
    found = outcomes(source, [ops.Decode(None)] * has_images, workers)
    with contextlib.closing(found):
        for error in found:
            good, bad = good + (error is None), bad + (error is not None)
            if error:
                print(one_line(error), flush=True)
    print(f"{good:,} good, {bad:,} bad", file=sys.stderr)
    return int(bad > 0)
