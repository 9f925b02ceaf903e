"""A worker's side of a stream: filling blocks on errands, and reading records out of blocks.

A block holds its summary, then its content, its records' bounds and, if reading failed, why.
"""

import pickle
from collections.abc import Generator

import numpy as np

from ringload._batch._leaves import Array
from ringload._errors import Failure, FormatError, Origin, RingloadError
from ringload._native.blocks import Records
from ringload._native.memory import Ring
from ringload._native.meter import Event, count
from ringload._native.runs import mix
from ringload._seeding import reseed
from ringload._source import Reader
from ringload._streams._plan import (
    BYTES,
    ENDED,
    FAILED,
    FIRST,
    MORE,
    RECORDS,
    SHARD,
    STATE,
    STEP,
    Piece,
    Plan,
)
from ringload._streams._stream import Block

_HEAD = 8 * (STATE + 1)


def summary_of(ring: Ring, block: int) -> list[int]:
    return memoryview(ring.block(block, _HEAD, False))[:_HEAD].cast("q").tolist()


def failure_in(ring: Ring, block: int) -> Failure:
    summary = summary_of(ring, block)
    start = _HEAD + summary[BYTES] + 16 * summary[RECORDS]
    size = int.from_bytes(memoryview(ring.block(block, start + 8, False))[start:][:8], "little")
    failure: Failure = pickle.loads(
        memoryview(ring.block(block, start + 8 + size, False))[start + 8 :]
    )
    return failure


class _Lane:
    def __init__(self, plan: Plan, lap: int, pieces: list[Piece]) -> None:
        self._plan, self._lap, self._pieces = plan, lap, pieces[::-1]
        self._reader: Generator[None, Block, None] | None = None
        self._seen = 0

    def fill(self, block: Block) -> tuple[list[int], Failure | None]:
        """Returns the summary from RECORDS to REPEAT. The block may end up empty."""
        piece, stream = self._pieces[-1], self._plan.stream
        if stream._runs_user_code and self._plan.order.reseeds:
            reseed(mix(self._plan.order.seed, self._lap, self._seen))
        first, done, error = self._seen, False, None
        try:
            if self._reader is None:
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
    """The lanes that this worker reads. An errand of a newer `round` starts them afresh."""

    def __init__(self, plan: Plan, ring: Ring) -> None:
        self._plan, self._ring = plan, ring
        self._round = -1
        self._pieces: list[list[Piece]] = []
        self._lanes: dict[int, _Lane] = {}

    def run(self, round: int, lap: int, number: int, index: int) -> None:
        if round != self._round:
            self._round, self._pieces, self._lanes = round, self._plan.lanes(lap), {}
        if number not in self._lanes:
            self._lanes[number] = _Lane(self._plan, lap, self._pieces[number])
        lane = self._lanes[number]

        def grow(nbytes: int) -> memoryview:
            backed = (_HEAD + nbytes) | 0xFFFF
            return memoryview(self._ring.block(index, backed, True))[_HEAD:backed]

        block = Block(self._plan.block_bytes, grow)
        summary, failure = lane.fill(block) if lane else ([0] * 5, None)
        count(Event.RECORDS, summary[0])
        block.used = nbytes = -(-block.used // 8) * 8 if summary[0] else 0
        block.append(np.array(block.bounds, np.int64).tobytes())
        if failure:
            reason = pickle.dumps(failure)
            block.append(len(reason).to_bytes(8, "little") + reason)
        state = FAILED if failure else MORE if lane else ENDED
        head = np.ndarray(STATE + 1, np.int64, memoryview(self._ring.block(index, _HEAD, True)))
        head[:] = index, *summary, nbytes, state


class BlockReader:
    """Reads records by the keys of `Segments`."""

    def __init__(self, plan: Plan, ring: Ring) -> None:
        self._stream, self._ring = plan.stream, ring
        self._parse = plan.stream._parser()
        self._record = Records(ring, _HEAD, RECORDS, BYTES)

    def reader(self) -> Reader:
        return Reader(
            lambda key: self._parse.sample(self._record(key)),
            self._origin,
            gather=self._gather if self._parse.fill else None,
        )

    def _gather(self, keys: Array, columns: list[Array]) -> None:
        assert self._parse.fill
        self._parse.fill([*map(self._record, keys.tolist())], columns)

    def _origin(self, key: int) -> Origin:
        summary = summary_of(self._ring, key >> 32)
        record = summary[FIRST] + (key & 0xFFFFFFFF) * summary[STEP]
        return self._stream._origin(summary[SHARD], record)
