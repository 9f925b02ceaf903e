"""Any iterable as a `ShardedSource`, and telling streams from indexed sources."""

import pickle
import sys
from collections.abc import Generator, Iterator, Sized
from typing import Any

from ringload._core._datasets import refuse_columns
from ringload._core._errors import Origin, RingloadError
from ringload._core._sharded import Block, Parser, ShardedSource
from ringload._native.leaves import pickled

_MAX_BLOCK_SAMPLES = 128


def as_stream(source: Any, sampled: bool) -> ShardedSource | None:
    """The source as a stream, or None if it is indexed."""
    if isinstance(source, ShardedSource):
        overridden = type(source).__iter__ is not ShardedSource.__iter__
        return _Iterable(source) if overridden else source  # It may filter or change samples.
    data = sys.modules.get("torch.utils.data")
    indexed = hasattr(source, "__getitem__") and (sampled or hasattr(source, "__len__"))
    if not isinstance(source, str | bytes | type):
        if indexed and not (data and isinstance(source, data.IterableDataset)):
            refuse_columns(source, sampled)
            return None
        if hasattr(source, "__iter__") or callable(source):
            return _Iterable(source)
    raise TypeError(
        f"A {type(source).__name__} is not a source. Pass ImageFolder(path) or another built-in "
        "one, an object with __len__ and __getitem__, an iterable, or a generator function."
    )


class _Iterable(ShardedSource):
    """One shard, whose records are pickled samples."""

    _is_iterable = True

    def __init__(self, iterable: Any) -> None:
        self._iterable, self._started = iterable, False
        self._can_replay = not isinstance(iterable, Iterator)

    def count_shards(self) -> int:
        return 1

    def read_shard(self, shard: int, block: Block) -> Generator[None, None, None]:
        source = self._iterable
        if self._started and not self._can_replay:
            raise RingloadError(
                "The source is an iterator, which can be read only once. "
                "Pass the function that makes it, or an iterable."
            )
        self._started = True
        limit = 1  # Small at first, so that a slow source soon gives a batch.
        for sample in source if hasattr(source, "__iter__") else source():
            block.add(pickled(sample))
            if len(block._bounds) >= 2 * limit or block._used >= block._target:
                yield
                limit = min(2 * limit, _MAX_BLOCK_SAMPLES)

    def open_parser(self) -> Parser:
        return Parser(pickle.loads)

    def record_origin(self, shard: int, record: int) -> Origin:
        return Origin(record)

    def known_record_counts(self) -> list[int] | None:
        return [len(self._iterable)] if isinstance(self._iterable, Sized) else None

    def data_fingerprint(self) -> str | None:
        inner = self._iterable
        return inner.data_fingerprint() if isinstance(inner, ShardedSource) else None

    def _state_summary(self) -> str:
        return "an iterable"

    def _count_all(self) -> list[int] | None:
        return self.known_record_counts()  # Iterating may have effects, or never end.
