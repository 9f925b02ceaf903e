"""One pass over all samples, which goes on after bad ones."""

from collections.abc import Generator
from typing import Any

from ringload._cli._common import progress_bar
from ringload._core._errors import FormatError, SampleError
from ringload._loader import Loader
from ringload.sources._shard_files import ShardFiles


def _discard(sample: Any) -> int:
    return 0  # Python code gets real pixels, so the whole image has been decoded by now.


class Sweep:
    def __init__(self, source: Any, steps: list[Any], workers: int | None) -> None:
        self._source, self._steps, self._workers = source, steps, workers
        self.unindexed = 0
        """The JPEGs whose index could not be written."""

    def outcomes(self) -> Generator[Exception | None, None, None]:
        """The error of each sample, if any. A damaged shard ends only itself."""
        source, steps = self._source, [*self._steps, _discard]
        shards = isinstance(source, ShardFiles)
        parts = [source._only(shard) for shard in range(len(source.paths))] if shards else [source]
        with progress_bar() as progress:
            task = progress.add_task("Reading", total=len(parts) if shards else len(source))
            for part in parts:
                with Loader(part, steps, num_workers=self._workers, world_size=1) as loader:
                    for number, error in enumerate(_errors(loader, shards)):
                        yield error
                        if not shards and number % 256 == 0:
                            progress.update(task, completed=number, refresh=True)
                    self.unindexed += loader.stats().index["full"]
                progress.update(task, advance=1, refresh=True)


def _errors(loader: Loader, is_stream: bool) -> Generator[Exception | None, None, None]:
    batches = iter(loader)
    while True:
        try:
            next(batches)
        except StopIteration:
            return
        except (SampleError, FormatError) as error:
            yield error
            if is_stream and getattr(error, "stage", "read") == "read":
                return
        else:
            yield None
