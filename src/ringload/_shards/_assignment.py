"""Which records each rank and lane reads in a pass, and which of them make up a batch."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ringload._core._sharded import Stream
from ringload._native.leaves import Array
from ringload._native.rows import mix, source_rows
from ringload._schedule._tasks import Order

_SHARDS, _WINDOWS = 3, 4  # Uses of the seed.
_ALL = 1 << 62
_MIN_BLOCK_BYTES, _BLOCK_BYTES = 4 << 10, 1 << 20

# The columns of a block's summary. Its record i is record FIRST + i * STEP of SHARD.
# BYTES and REMARKS are sizes.
BLOCK, RECORDS, SHARD, FIRST, STEP, REPEAT, BYTES, REMARKS, STATE = range(9)
MORE, ENDED = range(2)


class Piece(NamedTuple):
    shard: int
    records: range = range(_ALL)
    repeat: bool = False


class Part(NamedTuple):
    """What one of `world_size` ranks reads in pass `lap`."""

    lap: int
    rank: int
    world_size: int


@dataclass(frozen=True)
class Plan:
    stream: Stream
    order: Order
    window_bytes: int
    counts: list[int] | None

    @classmethod
    def of(cls, stream: Stream, order: Order, window_bytes: int) -> "Plan":
        """Counts the records if that is the only way to give every rank as many batches."""
        needed = order.world_size > 1 and not order.carry_on
        # An iterable's length is often a guess, so nothing relies on it without need.
        counts = stream._counts(needed) if needed or not stream._runs_user_code else None
        if needed and counts is None:
            raise ValueError(
                f"{order.world_size} ranks cannot share an iterable of unknown length evenly. Pass "
                "steps_per_epoch, or world_size=1 if the iterable shards itself."
            )
        # Under steps_per_epoch the batches must not depend on whether counts happen to be cached.
        return cls(
            stream, order, window_bytes, None if order.world_size > 1 and not needed else counts
        )

    @property
    def block_bytes(self) -> int:
        share = self.window_bytes // 64 if self.order.shuffle else _BLOCK_BYTES
        return min(max(share, _MIN_BLOCK_BYTES), _BLOCK_BYTES)

    def records(self) -> int | None:
        """Of this rank, in a pass."""
        return -(-sum(self.counts) // self.order.world_size) if self.counts else None

    def reading_seed(self) -> int:
        """For an iterable's draws. Ranks that deal one out must all see the same samples."""
        return self.order.seed if self.order.world_size > 1 else self.order.rank_seed()

    def records_by_rank(self, lap: int, world_size: int, counts: list[int]) -> list[int]:
        """What `_pieces` gives each rank, under `steps_per_epoch`."""
        if len(counts) < world_size:
            return [
                sum(len(range(rank, count, world_size)) for count in counts)
                for rank in range(world_size)
            ]
        dealt = np.pad(np.array(counts)[self._shards(lap)], (0, -len(counts) % world_size))
        return list(dealt.reshape(-1, world_size).sum(axis=0).tolist())

    def window_key(self, part: Part, window: int) -> int | None:
        order = self.order
        return mix(order.seed, _WINDOWS, part.rank, part.lap, window) if order.shuffle else None

    def own_part(self, lap: int) -> Part:
        return Part(lap, self.order.rank, self.order.world_size)

    def lanes(self, part: Part) -> list[list[Piece]]:
        pieces = self._pieces(part)
        count = min(self.stream._lanes(self.order.shuffle), len(pieces))
        return [pieces[lane::count] for lane in range(count)]

    def _shards(self, lap: int) -> Array:
        key = mix(self.order.seed, _SHARDS) if self.order.shuffle else None
        total = self.stream._shards()
        return source_rows(key, total, lap, 0, 1, total, False)

    def _pieces(self, part: Part) -> list[Piece]:
        lap, rank, world_size = part
        shards: list[int] = self._shards(lap).tolist()
        if self.order.world_size > 1 and self.counts:
            return self._share(shards, self.counts)
        if len(shards) >= world_size:
            return [Piece(shard) for shard in shards[rank::world_size]]
        return [Piece(shard, range(rank, _ALL, world_size)) for shard in shards]

    def _share(self, shards: list[int], counts: list[int]) -> list[Piece]:
        """This rank's stretch of all shards laid end to end, and a repeat if that is one short."""
        rank, ranks = self.order.rank, self.order.world_size
        low, high = (sum(counts) * part // ranks for part in (rank, rank + 1))
        pieces = []
        starts = itertools.accumulate((counts[shard] for shard in shards), initial=0)
        for shard, start in zip(shards, starts, strict=False):
            if records := range(max(low - start, 0), min(high - start, counts[shard])):
                # Reading on to the end checks the count, and the checksum of a compressed shard.
                stop = _ALL if records.stop == counts[shard] else records.stop
                pieces.append(Piece(shard, range(records.start, stop)))
        if high - low < (self.records() or 0):
            pieces.append(Piece(next(shard for shard in shards if counts[shard]), range(1), True))
        return pieces


class Segment(NamedTuple):
    """`count` places from `start` in the order of a window, which has these block summaries."""

    blocks: Array
    key: int | None
    start: int
    length: int


class Segments:
    """A batch of a stream. A slice of it gives each record's block << 32 | number in that block."""

    def __init__(self, segments: list[Segment]) -> None:
        self.segments = segments

    def _find(self, first: int, stop: int) -> tuple[Array, Array]:
        summaries, numbers = [], []
        for blocks, key, start, length in self.segments:
            low, high = max(first, 0), min(stop, length)
            if low < high:
                ends = blocks[:, RECORDS].cumsum()
                places = source_rows(key, ends[-1], 0, start + low, 1, high - low, False)
                found = ends.searchsorted(places, "right")
                summaries.append(blocks[found])
                numbers.append(places - ends[found] + summaries[-1][:, RECORDS])
            first, stop = first - length, stop - length
        return np.concatenate(summaries), np.concatenate(numbers)

    def __getitem__(self, rows: slice) -> Array:
        summaries, numbers = self._find(rows.start, rows.stop)
        keys: Array = summaries[:, BLOCK] << 32 | numbers
        return keys

    def others(self, key: int, limit: int) -> "Segments":
        """Records drawn from the same windows, which are in memory for as long as this batch is."""
        blocks = np.concatenate([segment.blocks for segment in self.segments])
        return Segments([Segment(blocks, key, 0, min(int(blocks[:, RECORDS].sum()), limit))])

    def indices(self, plan: Plan) -> Array | None:
        if plan.counts is None and plan.stream._shards() > 1:
            return None
        summaries, numbers = self._find(0, _ALL)
        starts = np.cumsum([0, *(plan.counts or [])])[summaries[:, SHARD]]
        rows = starts + summaries[:, FIRST] + numbers * summaries[:, STEP]
        return np.where(summaries[:, REPEAT], -1, rows)
