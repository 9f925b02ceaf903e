"""The protocol of a source whose samples lie in shards, which are read front to back."""

import contextlib
import warnings
from collections.abc import Callable, Generator, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ringload._core._errors import SAME_FIELDS, Origin
from ringload._native.blocks import copy_bytes
from ringload._native.leaves import Array

_SHUFFLED_SHARDS = 64
_PRIVATE_BLOCK_BYTES = 256 << 10


class Block:
    """Shared memory that `read_shard` fills with whole records. Most need `add` and `is_full`.

    To save a copy, read straight into `space(nbytes)`, add what was read to `used`, and then add
    each record's start and end to `bounds`.

    Attributes:
        target: About how many bytes it is to hold. A larger record makes it grow.
        used: Where its content ends.
        memory: Its bytes. Growing replaces this view.
        bounds: The start and the end of each record, as one flat list.
        warning: Set it to say what has been left out. The user sees the first one.
    """

    def __init__(self, target: int) -> None:
        self.target = target
        self._restart(None)

    def _restart(self, grow: Callable[[int], memoryview] | None) -> None:
        """Empty it. Space comes from `grow(nbytes)`, which keeps the content, or from the heap."""
        self._grow = grow
        self.memory = memoryview(b"")
        self.bounds: list[int] = []
        self.used = 0
        self.warning: str | None = None

    @property
    def is_full(self) -> bool:
        return self.used >= self.target

    def add(self, record: bytes | memoryview) -> None:
        """Copy one record in."""
        start = self.used
        self.append(record)
        self.bounds += start, self.used  # Only now, since growing may fail.

    def append(self, content: bytes | memoryview) -> None:
        """Copy bytes in, which are part of a record or several records."""
        if content:
            copy_bytes(self.space(len(content)), content)
            self.used += len(content)

    def space(self, nbytes: int) -> memoryview:
        """The next `nbytes`, which do not count as used yet."""
        end = self.used + nbytes
        if end > len(self.memory):
            self.memory = self._grow(end) if self._grow else self._larger_copy(end)
        return self.memory[self.used : end]

    def _larger_copy(self, nbytes: int) -> memoryview:
        memory = memoryview(bytearray(max(nbytes, 2 * len(self.memory))))
        memory[: len(self.memory)] = self.memory
        return memory

    def _records(self) -> Iterator[memoryview]:
        spans = zip(self.bounds[::2], self.bounds[1::2], strict=True)
        return (self.memory[start:end] for start, end in spans)


@dataclass(frozen=True)
class Parser:
    """Turns records into samples, in any worker.

    Args:
        parse: Gives a record's sample. The record's memory is reused later, so the sample must be
            a copy. An exception makes it a bad sample.
        parse_rows: `parse_rows(records, columns)` puts many records straight into the batch, as a
            `Reader`'s `read_rows` does.
    """

    parse: Callable[[memoryview], Any]
    _: KW_ONLY
    parse_rows: Callable[[list[memoryview], list[Array]], object] | None = None


class ShardedSource:
    """A source that is read front to back: shards of records, each of which becomes a sample.

    A subclass defines `shard_count`, `read_shard` and `open_parser`. Only one worker reads a shard,
    but all of them parse, so leave the costly work to the parser. The loader does the shuffling,
    the ranks' shares and the resuming. If a further subclass overrides `__iter__`, the loader
    calls that instead, as for any iterable.
    """

    single_threaded = False
    """Set it if it uses no library with a thread pool. Workers then start sooner."""

    _runs_user_code = False
    _replays = True
    """Whether a new worker can read it again."""
    _needs_all_workers = False
    """Each shard depends on the number of the worker that reads it."""
    _ragged: tuple[str, ...] = ()
    """Fields that come as lists of arrays unless they are padded."""
    _fields_remedy = SAME_FIELDS
    _known_counts: list[int] | None = None

    def shard_count(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define shard_count.")

    def read_shard(self, shard: int, block: Block) -> Generator[None, None, None]:
        """Put a shard's records into `block`, and `yield` whenever it is full. Called in a worker.

        After a `yield` the block is empty again. Where blocks end shapes the shuffle, so it must
        depend on the shard's content alone. Raise `FormatError` for damage: the records before it
        are still delivered.
        """
        raise NotImplementedError(f"{type(self).__name__} must define read_shard.")

    def open_parser(self) -> Parser:
        """Called once in each worker."""
        raise NotImplementedError(f"{type(self).__name__} must define open_parser.")

    def record_origin(self, shard: int, record: int) -> Origin:
        """Where a record lies, for errors and `stats()`. Records count from 0 in each shard."""
        return Origin(record, place=f"shard {shard}", noun="record")

    def record_counts(self) -> list[int] | None:
        """The number of records in each shard, if that is known without reading them.

        It gives the loader a `len()`. Without it, several ranks each read all shards once to count.
        """
        return self._known_counts

    def shards_at_once(self, shuffle: bool) -> int:
        """How many shards are read side by side. Their blocks take turns in the order."""
        return _SHUFFLED_SHARDS if shuffle else 1

    def data_fingerprint(self) -> str | None:
        """A short text that tells this data from other data, as in `IndexedSource`."""
        return None

    def count(self) -> int:
        """The number of samples, which may take a pass over the data. Loaders then know it."""
        return sum(self._count_all() or ())

    def __iter__(self) -> Iterator[Any]:
        """The samples in the order of the shards, read by this process."""
        parse, has_warned = self.open_parser().parse, False
        for shard in range(self.shard_count()):
            for block in self._blocks(shard):
                if block.warning and not has_warned:
                    has_warned = True
                    warnings.warn(block.warning, stacklevel=2)
                yield from map(parse, block._records())

    def _blocks(self, shard: int) -> Iterator[Block]:
        """A shard, block by block, in this process's own memory."""
        block = Block(_PRIVATE_BLOCK_BYTES)
        try:
            with contextlib.closing(self.read_shard(shard, block)) as reader:
                for _ in reader:
                    yield block
                    block._restart(None)
        except Exception:
            yield block
            raise
        yield block

    def _read_in_pass(self, shard: int, block: Block, number: int) -> Generator[None, None, None]:
        return self.read_shard(shard, block)

    def _summary(self) -> str:
        """What the data is, in words. Saved states depend on it."""
        return f"{self.shard_count():,} shards"

    def _count_all(self) -> list[int] | None:
        """`record_counts`, also if that takes a pass over the data."""
        if (counts := self._known_counts or self.record_counts()) is None:
            counts = self._known_counts = [*map(self._count, range(self.shard_count()))]
        return counts

    def _count(self, shard: int) -> int:
        return sum(len(block.bounds) // 2 for block in self._blocks(shard))

    def _forget_count(self, shard: int) -> None:
        """It has turned out to be wrong."""
