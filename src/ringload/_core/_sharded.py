"""The protocol of a source whose samples lie in shards, which are read front to back."""

import contextlib
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from ringload._core._columns import Allocate
from ringload._core._errors import SAME_FIELDS, Origin, is_damage
from ringload._native.blocks import copy_bytes
from ringload._native.leaves import Array

_SHUFFLED_SHARDS = 64
_PRIVATE_BLOCK_BYTES = 256 << 10

Mark = Any
"""A place in a shard, as JSON. None is no place."""

Wait = Callable[[Callable[[float], bool]], object]


def _wait_idly(is_done: Callable[[float], bool]) -> None:
    while not is_done(1):
        pass


def _table_of(bounds: list[int]) -> Array:
    return np.array(bounds, np.int64).reshape(-1, 2)


class Block:
    """Shared memory that `ShardedSource.read_shard` fills with whole records.

    The loader makes each block and passes it to the source.

    Attributes:
        ahead: What the source's `read_ahead` returned for this block's shards, or None.
        wait: A function for waiting on slow storage. `wait(is_done)` returns once
            `is_done(timeout_seconds)` is true, so you may pass the `wait` of a `threading.Event`.
            If the source is `pure`, the worker makes earlier batches meanwhile.
    """

    _memory: memoryview
    _used: int
    _bounds: list[int]
    """The start and the end of each record."""
    _earlier: list[Array]
    """The same for the records before those, in tables: a list would cost too much for each."""
    _labels: list[int]
    """Nothing, or a number for each record, which `_labelled_origin` gets."""
    _warning: str | None
    _seed = 0
    """Of the pass, for a source that draws at random."""

    def __init__(self, target: int) -> None:
        self._target = target
        """About how many bytes it is to hold. A larger record makes it grow."""
        self.ahead: Any = None
        self.wait: Wait = _wait_idly
        self._restart(None)

    @property
    def is_full(self) -> bool:
        """Whether the block holds enough records, so that `read_shard` should `yield`."""
        return self._used >= self._target

    def add(self, record: bytes | memoryview) -> None:
        """Copy the bytes of one record into the block."""
        start = self._used
        self._append(record)
        self._bounds += start, self._used  # Only now, since growing may fail.

    def space(self, nbytes: int) -> memoryview:
        """Return the block's next `nbytes` as a writable view, to read into without a copy.

        Call `commit` before you use the block in any other way.
        """
        end = self._used + nbytes
        if end > len(self._memory):
            self._memory = self._grow(end) if self._grow else self._larger_copy(end)
        return self._memory[self._used : end]

    def commit(self, starts: Sequence[int] | Array, ends: Sequence[int] | Array) -> None:
        """Say where the records lie in the latest `space`. Bytes after the last end are freed.

        Args:
            starts: The offset of each record's first byte, from the start of the space.
            ends: The offset just after each record's last byte.
        """
        spans = np.stack([starts, ends], axis=1).astype(np.int64, copy=False)
        spans += self._used
        if not len(spans):
            return
        low, high = int(spans.min()), int(spans.max())
        if low < self._used or high > len(self._memory) or (spans[:, 0] > spans[:, 1]).any():
            raise ValueError("A record lies outside the space, or ends before it starts.")
        self._earlier += [_table_of(self._bounds), spans]
        self._bounds, self._used = [], high

    def warn(self, message: str) -> None:
        """Report data that was left out. The user sees a loader's first `message` as a warning."""
        self._warning = self._warning or str(message)

    def _restart(self, grow: Callable[[int], memoryview] | None) -> None:
        """Empty it. Space comes from `grow(nbytes)`, which keeps the content, or from the heap."""
        self._grow, self._memory = grow, memoryview(b"")
        self._used, self._bounds, self._labels, self._warning = 0, [], [], None
        self._earlier = []

    def _count(self) -> int:
        return len(self._bounds) // 2 + sum(map(len, self._earlier))

    def _spans(self) -> Array:
        """The start and the end of each record."""
        latest = _table_of(self._bounds)
        return np.concatenate([*self._earlier, latest]) if self._earlier else latest

    def _keep_only(self, spans: Array) -> None:
        self._earlier, self._bounds = [spans], []

    def _append(self, content: bytes | memoryview) -> None:
        """Copy bytes in, which are part of a record or several records."""
        if nbytes := len(content):
            copy_bytes(self.space(nbytes), content)
            self._used += nbytes

    def _larger_copy(self, nbytes: int) -> memoryview:
        memory = memoryview(bytearray(max(nbytes, 2 * len(self._memory))))
        memory[: len(self._memory)] = self._memory
        return memory

    def _records(self) -> Iterator[memoryview]:
        return (self._memory[start:end] for start, end in self._spans().tolist())


@dataclass(frozen=True)
class Parser:
    """The functions that turn a `ShardedSource`'s records into samples, in any worker.

    Args:
        parse: `parse(record)` returns the sample for a `memoryview` of one record. The record's
            memory is reused later, so the sample must be a copy. An exception makes it a bad
            sample.
        parse_rows: `parse_rows(records, columns)` writes many records straight into the batch, as a
            `Reader`'s `read_rows` does.
        parse_batch: `parse_batch(records, allocate)` returns the columns of a whole batch, as a
            `Reader`'s `read_batch` does. `records` is a sequence that makes each view on demand.
    """

    parse: Callable[[memoryview], Any]
    _: KW_ONLY
    parse_rows: Callable[[list[memoryview], Sequence[Array]], object] | None = None
    parse_batch: Callable[[Any, Allocate], dict[Any, Any] | None] | None = None


class ShardedSource:
    """The base class for a stream: shards of records that are read front to back.

    Each record becomes a sample. A subclass defines `count_shards`, `read_shard` and `open_parser`.
    All workers parse, but only a few may be reading, so leave the costly work to the parser. The
    loader shuffles, divides the data between ranks, and resumes. If a further subclass overrides
    `__iter__`, the loader calls that method instead, as for any iterable.
    """

    pure = False
    """Set it to promise that a shard always gives the same samples, and that neither reading nor
    parsing draws random numbers or uses a library with a thread pool."""

    skip_damaged = False
    """Set it to have the rest of a shard left out, with a word, once reading it has raised
    `FormatError` or `FileNotFoundError`."""

    _has_released_order = False
    """By itself, each rank keeps its share from pass to pass, as in release 0.1."""
    _own_ranks = 1
    """Between how many ranks it has already been divided."""
    _keeps_order = False
    """Unshuffled, the shards that are read at once do not take turns, but follow each other."""
    _is_remote = False
    """Its bytes cost money, so the next epoch is read ahead only once there has been a second."""
    _is_iterable = False
    """It stands for a user's iterable, whose order may change from pass to pass."""
    _can_replay = True
    """Whether a new worker can read it again."""
    _needs_all_workers = False
    """Each shard depends on the number of the worker that reads it."""
    _ragged: tuple[str, ...] = ()
    _numeric: tuple[str, ...] = ()
    """These two as in `IndexedSource`."""
    _fields_remedy = SAME_FIELDS
    _known_counts: list[int] | None = None
    _damage_in_counting: Mapping[int, Exception] = MappingProxyType({})
    """The shards of which only a part could be counted, and why."""

    def count_shards(self) -> int:
        """Return the number of shards."""
        raise NotImplementedError(f"{type(self).__name__} must define count_shards.")

    def read_shard(self, shard: int, block: Block) -> Generator[Mark, None, None]:
        """Put a shard's records into `block`, and `yield` whenever the block is full.

        After a `yield` the block is empty again. Where you yield may shape the shuffle, so it must
        depend only on the shard's content. Several shards may be read at once, in any process and
        on any thread.

        Args:
            shard: The number of the shard, counted from 0.
            block: The `Block` to fill.

        Raises:
            FormatError: Raise it for a damaged shard. The earlier records are still delivered.
        """
        raise NotImplementedError(f"{type(self).__name__} must define read_shard.")

    def seek_shard(self, shard: int, block: Block, mark: Mark) -> Generator[Mark, None, None]:
        """Go on reading a shard from where `read_shard` yielded `mark`.

        This method is optional. Without it, a resume reads each open shard again from its start.

        Args:
            shard: The number of the shard.
            block: The `Block` to fill.
            mark: A value that `read_shard` yielded, such as a byte offset. It must be JSON data.
        """
        raise NotImplementedError(f"{type(self).__name__} must define seek_shard.")

    def read_ahead(self, shards: Iterator[int], first_bytes: int) -> Any:
        """Start fetching the shards that this worker will read next. It must not wait or raise.

        Args:
            shards: The shards that will be read into one block, in that order.
            first_bytes: About how many of their bytes the first batch needs.

        Returns:
            Any object, which becomes that block's `ahead`. It is dropped when the loader needs no
            more of these shards.
        """

    def open_parser(self) -> Parser:
        """Return the `Parser` that turns records into samples. Called once in each worker."""
        raise NotImplementedError(f"{type(self).__name__} must define open_parser.")

    def record_origin(self, shard: int, record: int) -> Origin:
        """Return a record's `Origin`, for errors and `stats()`. Each shard counts from record 0."""
        return Origin(record, place=f"shard {shard}", noun="record")

    def known_record_counts(self) -> list[int] | None:
        """Return the number of records in each shard, or None if that takes reading them.

        The counts give the loader a `len()`. Without them, each of several ranks reads all shards
        once to count, unless the loader has `steps_per_epoch`.
        """
        return None

    def shards_at_once(self, shuffle: bool) -> int:
        """Return how many shards are read side by side, given the loader's `shuffle`.

        The blocks of those shards take turns in the order of the samples.
        """
        return _SHUFFLED_SHARDS if shuffle else 1

    def data_fingerprint(self) -> str | None:
        """Return a string that tells this data from other data, as in `IndexedSource`.

        With None, only the number of shards is compared when a state is loaded.
        """
        return None

    def count(self) -> int:
        """Return the number of samples, which may take a pass over the data.

        Afterwards, a loader of this source has a `len()`.
        """
        return sum(self._count_all() or ())

    def __iter__(self) -> Iterator[Any]:
        """The samples in the order of the shards, read by this process."""
        parse, has_warned = self.open_parser().parse, False
        for shard in range(self.count_shards()):
            try:
                for block in self._private_blocks(shard):
                    if block._warning and not has_warned:
                        has_warned = True
                        warnings.warn(block._warning, stacklevel=2)
                    yield from map(parse, block._records())
            except Exception as error:
                if not self._skips(error):
                    raise
                warnings.warn(f"The rest of shard {shard} is left out: {error}", stacklevel=2)

    def _how_it_is_read(self) -> str | None:
        """A sentence for `stats()`."""
        return None

    def _skips(self, error: Exception) -> bool:
        return self.skip_damaged and is_damage(error)

    def _labelled_origin(self, shard: int, record: int, label: int, exact: bool) -> Origin:
        """`record_origin`, with the record's label. It must be quick unless it is `exact`."""
        return self.record_origin(shard, record)

    def _private_blocks(self, shard: int) -> Iterator[Block]:
        """A shard, block by block, in this process's own memory."""
        block = Block(_PRIVATE_BLOCK_BYTES)
        try:
            with contextlib.closing(self._read_in_pass(shard, block, 0)) as reader:
                for _ in reader:
                    yield block
                    block._restart(None)
        except Exception:
            yield block
            raise
        yield block

    def _read_in_pass(
        self, shard: int, block: Block, number: int, mark: Mark = None
    ) -> Generator[Mark, None, None]:
        name, seeks = type(self).__name__, type(self).seek_shard is not ShardedSource.seek_shard
        if mark is None:
            name, reading = f"{name}.read_shard", self.read_shard(shard, block)
        else:
            name, reading = f"{name}.seek_shard", self.seek_shard(shard, block, mark)
        if not isinstance(reading, Generator):
            raise TypeError(f"{name} has no `yield`. Add `if block.is_full: yield` to its loop.")
        with contextlib.closing(reading):
            for value in reading:
                if value is not None and not seeks:
                    raise TypeError(
                        f"{name} must not yield a value without a seek_shard that takes it. "
                        "If it is a record, pass it to block.add()."
                    )
                yield value

    def _state_summary(self) -> str:
        """What the data is, in words. Saved states depend on it."""
        return f"{self.count_shards():,} shards"

    def _names_summary(self) -> str:
        """The same, as far as damage leaves it unchanged."""
        return self._state_summary()

    def _counts_at_hand(self) -> list[int] | None:
        if (given := self.known_record_counts()) is None:
            return self._known_counts
        counts = [int(count) for count in given]
        if len(counts) != self.count_shards() or min(counts, default=0) < 0:
            raise ValueError(
                f"{type(self).__name__}.known_record_counts must count each shard once."
            )
        return counts

    def _count_all(self) -> list[int] | None:
        """`known_record_counts`, also if that takes a pass over the data."""
        if (counts := self._counts_at_hand()) is None:
            counts = self._known_counts = [*map(self._count_by_reading, range(self.count_shards()))]
        return counts

    def _count_by_reading(self, shard: int) -> int:
        count = 0
        try:
            for block in self._private_blocks(shard):
                count += block._count()
        except Exception as error:
            if not self._skips(error):
                raise
            vars(self).setdefault("_damage_in_counting", {})[shard] = error.with_traceback(None)
        return count

    def _forget_count(self, shard: int) -> None:
        """It has turned out to be wrong."""
