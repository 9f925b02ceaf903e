"""A worker's side of a stream: filling blocks on errands, and reading records out of blocks.

A block holds its summary, then its content, its records' bounds and any remarks.
"""

import hashlib
import pickle
from collections.abc import Generator
from typing import Any, NamedTuple

import numpy as np

from ringload._core._errors import Failure, FormatError, Origin, RingloadError
from ringload._core._indexed import Reader
from ringload._core._seeding import reseed
from ringload._core._sharded import Block
from ringload._core._source_epochs import tell_epoch
from ringload._native.blocks import Records
from ringload._native.leaves import Array
from ringload._native.memory import Ring
from ringload._native.meter import Event, count
from ringload._native.rows import mix
from ringload._shards._assignment import (
    BYTES,
    ENDED,
    FIRST,
    MORE,
    RECORDS,
    REMARKS,
    SHARD,
    STATE,
    STEP,
    Part,
    Piece,
    Plan,
)

SUMMARY_BYTES = 8 * (STATE + 1)


class Remarks(NamedTuple):
    """Why reading has stopped, and what it has left out."""

    failure: Failure | None
    warning: str | None


def summary_of(ring: Ring, block: int) -> list[int]:
    memory = memoryview(ring.block(block, SUMMARY_BYTES, False))
    return memory[:SUMMARY_BYTES].cast("q").tolist()


def remarks_in(ring: Ring, block: int) -> Remarks:
    summary = summary_of(ring, block)
    start = SUMMARY_BYTES + summary[BYTES] + 16 * summary[RECORDS]
    remarks: Remarks = pickle.loads(
        memoryview(ring.block(block, start + summary[REMARKS], False))[start:]
    )
    return remarks


class _Lane:
    def __init__(self, plan: Plan, lap: int, pieces: list[Piece], told: list[Any]) -> None:
        self._plan, self._lap, self._pieces = plan, lap, pieces[::-1]
        self._reader: Generator[None, Block, None] | None = None
        self._told, self._seen = told, 0

    def fill(self, block: Block) -> tuple[list[int], Failure | None]:
        """Returns the summary from RECORDS to REPEAT. The block may end up empty."""
        piece, stream = self._pieces[-1], self._plan.stream
        if stream._runs_user_code and self._plan.order.reseeds:
            reseed(mix(self._plan.reading_seed(), self._lap, self._seen))
        first, done, error = self._seen, False, None
        try:
            if self._reader is None:
                tell_epoch(self._told, self._lap)
                self._reader = stream._read(piece.shard, self._lap)
                next(self._reader)
            self._reader.send(block)
        except StopIteration:
            done = True
        except Exception as caught:
            error = caught
        self._seen += len(block.bounds) // 2

        wanted, counts = piece.records, self._plan.counts
        kept = wanted[len(range(wanted.start, first, wanted.step)) :]
        kept = range(kept.start, min(kept.stop, self._seen), kept.step)
        if len(kept) * 2 != len(block.bounds):
            block.bounds = [block.bounds[2 * (n - first) + end] for n in kept for end in (0, 1)]
        if done and counts and self._seen != counts[piece.shard]:
            stream._forget_count(piece.shard)
            error = FormatError(
                f"{stream._origin(piece.shard, 0).path or 'The source'} has {self._seen:,} "
                f"records, but had {counts[piece.shard]:,} when it was counted. If it was changed "
                "on purpose, make a new source and loader."
            )
        failure = self._failure(error, stream._origin(piece.shard, self._seen)) if error else None
        if failure:
            self._pieces.clear()
        elif done or self._seen >= wanted.stop:
            self._pieces.pop()
            self._reader, self._seen = None, 0
        return [len(kept), piece.shard, kept.start, kept.step, piece.repeat], failure

    @staticmethod
    def _failure(error: Exception, origin: Origin) -> Failure:
        if isinstance(error, RingloadError):
            return Failure(str(error), "read", origin, kind=type(error))
        return Failure.of(error, str(origin), "read", origin)

    def __bool__(self) -> bool:
        return bool(self._pieces)


class Lanes:
    """The lanes that this worker reads. An errand of a newer `round` starts them afresh.

    The objects in `told` have their epoch set to the number of each pass.
    """

    def __init__(self, plan: Plan, ring: Ring, told: list[Any]) -> None:
        self._plan, self._ring, self._told = plan, ring, told
        self._round = -1
        self._pieces: list[list[Piece]] = []
        self._lanes: dict[int, _Lane] = {}

    def run(
        self, round: int, lap: int, rank: int, world_size: int, number: int, index: int
    ) -> None:
        if round != self._round:
            self._pieces = self._plan.lanes(Part(lap, rank, world_size))
            self._round, self._lanes = round, {}
        if number not in self._lanes:
            self._lanes[number] = _Lane(self._plan, lap, self._pieces[number], self._told)
        lane = self._lanes[number]

        def grow(nbytes: int) -> memoryview:
            backed = (SUMMARY_BYTES + nbytes) | 0xFFFF
            return memoryview(self._ring.block(index, backed, True))[SUMMARY_BYTES:backed]

        block = Block(self._plan.block_bytes, grow)
        summary, failure = lane.fill(block) if lane else ([0] * 5, None)
        try:
            sizes = _close(block, failure)
        except MemoryError as error:  # Its records make room for the reason.
            summary, block.bounds = [0] * 5, []
            sizes = _close(block, failure or Failure.of(error, "the stream", "read"))
        count(Event.RECORDS, summary[0])
        memory = memoryview(self._ring.block(index, SUMMARY_BYTES, True))
        np.ndarray(STATE + 1, np.int64, memory)[:] = (
            index,
            *summary,
            *sizes,
            MORE if lane else ENDED,
        )


def _close(block: Block, failure: Failure | None) -> tuple[int, int]:
    """Add the bounds and any remarks. Returns the summary's BYTES and REMARKS."""
    block.used = nbytes = -(-block.used // 8) * 8 if block.bounds else 0
    block.append(np.array(block.bounds, np.int64).tobytes())
    remarks = pickle.dumps(Remarks(failure, block.warning)) if failure or block.warning else b""
    block.append(remarks)
    return nbytes, len(remarks)


class BlockReader:
    """Reads records by the keys of `Segments`."""

    def __init__(self, plan: Plan, ring: Ring) -> None:
        self._stream, self._ring = plan.stream, ring
        self._parse = plan.stream._parser()
        self._record = Records(ring, SUMMARY_BYTES, RECORDS, BYTES)

    def reader(self) -> Reader:
        return Reader(
            lambda key: self._parse.sample(self._record(key)),
            self._origin,
            gather=self._gather if self._parse.fill else None,
            identify=self._identify,
            fields_remedy=self._stream._fields_remedy,
        )

    def _gather(self, keys: Array, columns: list[Array]) -> None:
        assert self._parse.fill
        self._parse.fill([*map(self._record, keys.tolist())], columns)

    def _place(self, key: int) -> tuple[int, int]:
        """The shard and the record. The key itself goes to another record later."""
        summary = summary_of(self._ring, key >> 32)
        return summary[SHARD], summary[FIRST] + (key & 0xFFFFFFFF) * summary[STEP]

    def _origin(self, key: int) -> Origin:
        return self._stream._origin(*self._place(key))

    def _identify(self, key: int) -> bytes:
        place = b"%d %d " % self._place(key)
        if self._stream._runs_user_code:  # The next pass may have another sample there.
            return place + hashlib.sha256(self._record(key)).digest()
        return place
