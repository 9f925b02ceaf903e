"""One pass over all samples, which goes on after bad ones."""

from collections.abc import Generator
from typing import Any

from ringload._cli._common import progress_bar
from ringload._core._errors import FormatError, SampleError
from ringload._loader import Loader
from ringload.sources._shard_files import ShardFiles
from ringload.sources.tables._arrow import Arrow
from ringload.sources.tables.parquet._source import Parquet

_TABLE_ROWS = 1024  # Of so many, only the first bad one is found.


def _discard(sample: Any) -> int:
    return 0  # Python code gets real pixels, so the whole image has been decoded by now.


class Sweep:
    def __init__(self, source: Any, steps: list[Any], workers: int | None) -> None:
        self._source, self._steps, self._workers = source, steps, workers
        self.good = self.bad = 0
        self.unindexed = 0
        """The JPEGs whose index could not be written."""

    def errors(self) -> Generator[Exception, None, None]:
        """A damaged shard ends only itself."""
        source, steps, rows = self._source, [*self._steps, _discard], 1
        if not self._steps and isinstance(source, Arrow | Parquet) and not source._fields.has_media:
            steps, rows = [], _TABLE_ROWS
        shards = _shards_of(source)
        with progress_bar() as progress:
            task = progress.add_task("Reading", total=len(shards or source))
            for part in shards or [source]:
                options: Any = {"num_workers": self._workers, "world_size": 1, "batch_size": rows}
                with Loader(part, steps, **options) as loader:
                    for number, outcome in enumerate(_outcomes(loader, bool(shards))):
                        if isinstance(outcome, Exception):
                            self.bad += 1
                            yield outcome
                        else:
                            self.good += outcome
                        if not shards and number % 256 == 0:
                            progress.update(task, completed=number * rows, refresh=True)
                    self.unindexed += loader.stats().index["full"]
                progress.update(task, advance=1, refresh=True)


def _shards_of(source: Any) -> list[Any]:
    if isinstance(source, ShardFiles):
        return [source._only(shard) for shard in range(len(source.paths))]
    stream = source.as_stream() if isinstance(source, Parquet) else None
    return [stream._only(shard) for shard in range(stream.count_shards())] if stream else []


def _outcomes(loader: Loader, is_stream: bool) -> Generator[Exception | int, None, None]:
    """For each batch, its error or its number of samples."""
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
            yield 1 if loader.batch_size == 1 else len(loader.indices)
