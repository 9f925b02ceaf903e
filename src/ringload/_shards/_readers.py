"""A worker's shard readers, which fill blocks on the trainer's read requests."""

import functools
import pickle
from collections.abc import Generator
from typing import Any

import numpy as np

from ringload._core._errors import Failure, FormatError, Origin, RingloadError, printable
from ringload._core._seeding import reseed
from ringload._core._sharded import Block, ShardedSource
from ringload._core._source_epochs import tell_epoch
from ringload._native.memory import Ring
from ringload._native.meter import Event, count
from ringload._native.read_request import ReadRequest
from ringload._native.rows import mix
from ringload._shards._assignment import Part, Piece, ShardAssignment
from ringload._shards._summary import SUMMARY_BYTES, Remarks, Summary, write_summary

_GRANULE_MASK = (64 << 10) - 1  # The ring commits memory in such steps anyway.


class ShardReaders:
    """The shard readers of one worker, for as long as it lives.

    The datasets in `told` have their epoch set to the number of each pass. With a `seed`, the
    global generators are seeded for each block.
    """

    def __init__(
        self, assignment: ShardAssignment, ring: Ring, told: list[Any], seed: int | None
    ) -> None:
        self._assignment, self._ring = assignment, ring
        self._new_reader = functools.partial(_ShardReader, assignment, told, seed)
        self._generation = -1
        self._pieces: list[list[Piece]] = []
        self._readers: dict[int, _ShardReader] = {}

    def serve(self, request: ReadRequest) -> None:
        if request.generation != self._generation:
            part = Part(request.pass_number, request.rank, request.world_size)
            self._pieces = self._assignment.readers(part)
            self._generation, self._readers = request.generation, {}
        if (reader := self._readers.get(request.reader)) is None:
            reader = self._new_reader(request.pass_number, self._pieces[request.reader])
            self._readers[request.reader] = reader

        block, empty = reader.block, Summary(request.block)
        block._restart(functools.partial(_grow, self._ring, request.block))
        summary, failure = (empty, None) if reader.has_ended else reader.fill(request.block)
        try:
            content_bytes, remarks_bytes = _close(block, failure)
        except MemoryError as error:  # Its records make room for the reason.
            summary, block._bounds = empty, []
            failure = failure or Failure.of(error, "the stream", "read")
            content_bytes, remarks_bytes = _close(block, failure)
        block._restart(None)
        count(Event.RECORDS, summary.records)
        summary = summary._replace(
            content_bytes=content_bytes, remarks_bytes=remarks_bytes, is_last=reader.has_ended
        )
        write_summary(self._ring, summary)


def _grow(ring: Ring, block: int, nbytes: int) -> memoryview:
    backed = (SUMMARY_BYTES + nbytes) | _GRANULE_MASK
    return memoryview(ring.block(block, backed, True))[SUMMARY_BYTES:backed]


def _close(block: Block, failure: Failure | None) -> tuple[int, int]:
    """Add the bounds and any remarks. Returns the bytes of the content and of the remarks."""
    block._used = content_bytes = -(-block._used // 8) * 8 if block._bounds else 0
    block._append(np.array(block._bounds, np.int64).tobytes())
    remarks = pickle.dumps(Remarks(failure, block._warning)) if failure or block._warning else b""
    block._append(remarks)
    return content_bytes, len(remarks)


class _ShardReader:
    """Reads its pieces in turn. A block holds records of only one."""

    def __init__(
        self,
        assignment: ShardAssignment,
        told: list[Any],
        seed: int | None,
        pass_number: int,
        pieces: list[Piece],
    ) -> None:
        self._assignment, self._told, self._seed = assignment, told, seed
        self._pass_number, self._pieces = pass_number, pieces[::-1]
        self._reading: Generator[None, None, None] | None = None
        self._seen = 0  # Records of the open shard.
        self.block = Block(assignment.block_bytes)

    @property
    def has_ended(self) -> bool:
        return not self._pieces

    def fill(self, number: int) -> tuple[Summary, Failure | None]:
        """Fill `block`, which is the ring's block `number`. It may end up empty."""
        piece, source, block = self._pieces[-1], self._assignment.source, self.block
        if self._seed is not None:
            reseed(mix(self._seed, self._pass_number, self._seen))
        first, done, error = self._seen, False, None
        try:
            if self._reading is None:
                tell_epoch(self._told, self._pass_number)
                self._reading = source._read_in_pass(piece.shard, block, self._pass_number)
            next(self._reading)
        except StopIteration:
            done = True
        except Exception as caught:
            error = caught
        self._seen += len(block._bounds) // 2

        wanted, counts = piece.records, self._assignment.counts
        kept = wanted[len(range(wanted.start, first, wanted.step)) :]
        kept = range(kept.start, min(kept.stop, self._seen), kept.step)
        if len(kept) * 2 != len(block._bounds):
            block._bounds = [block._bounds[2 * (n - first) + end] for n in kept for end in (0, 1)]
        if done and counts and self._seen != counts[piece.shard]:
            source._forget_count(piece.shard)
            error = FormatError(
                f"{_origin(source, piece.shard, 0).path or 'The source'} has {self._seen:,} "
                f"records, but had {counts[piece.shard]:,} when it was counted. If it was changed "
                "on purpose, make a new source and loader."
            )
        failure = _failure(error, source, piece.shard, self._seen) if error else None
        if failure:
            self._pieces.clear()
        elif done or self._seen >= wanted.stop:
            self._pieces.pop()
            self._reading, self._seen = None, 0
        return Summary(number, len(kept), piece.shard, kept.start, kept.step, piece.repeat), failure


def _origin(source: ShardedSource, shard: int, record: int) -> Origin:
    try:
        return source.record_origin(shard, record)
    except Exception:  # The shard may have no such record.
        return ShardedSource.record_origin(source, shard, record)


def _failure(error: Exception, source: ShardedSource, shard: int, record: int) -> Failure:
    origin = _origin(source, shard, record)
    if not isinstance(error, RingloadError):
        return Failure.of(error, str(origin), "read", origin)
    says_where = source._is_iterable or (origin.path and printable(origin.path) in str(error))
    message = str(error) if says_where else f"Cannot read {origin}: {error}"
    return Failure(message, "read", origin, kind=type(error))
