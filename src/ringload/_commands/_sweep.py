"""One pass over all samples, which goes on after bad ones."""

import sys
from collections.abc import Generator
from typing import Any

import ringload as rl
from ringload._shell import progress_bar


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
