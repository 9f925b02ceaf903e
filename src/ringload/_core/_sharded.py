"""What the core needs from a stream, and how iterables are adapted to that."""

import pickle
import sys
from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass
from typing import Any

from ringload._core._errors import Origin, RingloadError
from ringload._core._indexed import SAME_FIELDS, package_defining, refuse_columns
from ringload._native.blocks import copy_bytes
from ringload._native.leaves import Array, pickled


class Block:
    """Memory that a shard's reader fills with about `target` bytes of whole records.

    `bounds` holds the start and end of each record, and `used` the end of all content. Space
    comes from `grow(nbytes)`, which keeps the content. A record's bounds are added only once its
    content is there, since growing may fail. `warning` says what the reader has left out.
    """

    def __init__(self, target: int, grow: Callable[[int], memoryview] | None = None) -> None:
        self.target, self._grow = target, grow or self._grow_privately
        self.memory = memoryview(b"")
        self.bounds: list[int] = []
        self.used = 0
        self.warning: str | None = None

    def _grow_privately(self, nbytes: int) -> memoryview:
        memory = memoryview(bytearray(max(nbytes, 2 * len(self.memory))))
        memory[: len(self.memory)] = self.memory
        return memory

    def space(self, nbytes: int) -> memoryview:
        """The next `nbytes`, which do not count as used yet."""
        if self.used + nbytes > len(self.memory):
            self.memory = self._grow(self.used + nbytes)
        return self.memory[self.used : self.used + nbytes]

    def append(self, content: bytes | memoryview) -> None:
        if content:
            copy_bytes(self.space(len(content)), content)
            self.used += len(content)

    def records(self) -> Iterator[memoryview]:
        bounds = self.bounds
        return (
            self.memory[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True)
        )


@dataclass(frozen=True)
class Parse:
    """Turns a record into a sample that refers to none of it. `fill`, if set, puts many records
    into one column for each leaf."""

    sample: Callable[[memoryview], Any]
    fill: Callable[[list[memoryview], list[Array]], None] | None = None


class Stream:
    """Shards of records. Records are numbered from 0 in their shard."""

    _runs_user_code = False
    _needs_all_workers = False
    """Each lane depends on the number of the worker that reads it."""
    _ragged: tuple[str, ...] = ()
    """Fields that come as lists of arrays unless they are padded."""
    _fields_remedy = SAME_FIELDS

    def _shards(self) -> int:
        raise NotImplementedError

    def _fingerprint(self) -> str:
        """Tells this data from other data, wherever it lies. Saved states depend on it."""
        raise NotImplementedError

    def _content(self) -> str | None:
        """The same, from the records themselves."""
        return None

    def _replays(self) -> bool:
        """Whether a new worker can read it again."""
        return True

    def _lanes(self, shuffle: bool) -> int:
        """How many shards to read side by side."""
        return 1

    def _counts(self, needed: bool) -> list[int] | None:
        """The records of each shard, if they are known or, when `needed`, can be found out."""
        raise NotImplementedError

    def _forget_count(self, shard: int) -> None:
        """It has turned out to be wrong."""

    def _read(self, shard: int, lap: int) -> Any:
        """A generator that is sent a block, fills it and yields; it returns once it is done.

        If it raises, the records that it has put in the block still count.
        """
        raise NotImplementedError

    def _parser(self) -> Parse:
        raise NotImplementedError

    def _origin(self, shard: int, record: int) -> Origin:
        raise NotImplementedError


class _Iterable(Stream):
    """One shard, whose records are pickled samples."""

    _runs_user_code = True

    def __init__(self, iterable: Any) -> None:
        self.iterable, self._started = iterable, False

    def _shards(self) -> int:
        return 1

    def _fingerprint(self) -> str:
        return "an iterable"

    def _content(self) -> str | None:
        return self.iterable._content() if isinstance(self.iterable, Stream) else None

    def _replays(self) -> bool:
        return not isinstance(self.iterable, Iterator)

    def _counts(self, needed: bool) -> list[int] | None:
        return [len(self.iterable)] if isinstance(self.iterable, Sized) else None

    def _read(self, shard: int, lap: int) -> Any:
        block = yield
        source = self.iterable
        if isinstance(source, Iterator):
            if self._started:
                raise RingloadError(
                    "The source is an iterator, which can be read only once. "
                    "Pass the function that makes it, or an iterable."
                )
            self._started = True
        limit = 1  # Small at first, so that a slow source soon gives a batch.
        for sample in source if hasattr(source, "__iter__") else source():
            start = block.used
            block.append(pickled(sample))
            block.bounds += start, block.used
            if len(block.bounds) >= 2 * limit or block.used >= block.target:
                block, limit = (yield), min(2 * limit, 128)

    def _parser(self) -> Parse:
        return Parse(pickle.loads)

    def _origin(self, shard: int, record: int) -> Origin:
        return Origin(record)


def as_stream(source: Any, sampled: bool) -> Stream | None:
    """The source as a stream, or None if it is indexed."""
    if isinstance(source, Stream):
        own = package_defining("__iter__", source) in ("ringload", "builtins")
        return source if own else _Iterable(source)  # A subclass may filter or change samples.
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
