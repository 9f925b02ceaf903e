"""Which records each rank, and each of its shard readers, reads in a pass."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ringload._core._seeding import SeedUse
from ringload._core._sharded import ShardedSource
from ringload._native.leaves import Array
from ringload._native.rows import mix, source_rows

ALL_RECORDS = 1 << 62
_MIN_BLOCK_BYTES, _BLOCK_BYTES = 4 << 10, 1 << 20
_BLOCKS_IN_WINDOW = 64


class Piece(NamedTuple):
    """Records of one shard. A `repeat` is there only to keep the ranks in step."""

    shard: int
    records: range = range(ALL_RECORDS)
    repeat: bool = False


class Part(NamedTuple):
    """What one of `world_size` ranks reads in a pass."""

    pass_number: int
    rank: int
    world_size: int


@dataclass(frozen=True, kw_only=True)
class ShardAssignment:
    """A pure function of these fields, so the trainer and every worker work out the same."""

    source: ShardedSource
    seed: int
    shuffle: bool
    rank: int
    world_size: int
    window_bytes: int
    counts: list[int] | None
    """The records of each shard, if the order may depend on them."""

    @property
    def block_bytes(self) -> int:
        share = self.window_bytes // _BLOCKS_IN_WINDOW if self.shuffle else _BLOCK_BYTES
        return min(max(share, _MIN_BLOCK_BYTES), _BLOCK_BYTES)

    def records(self) -> int | None:
        """Of this rank, in a pass."""
        return -(-sum(self.counts) // self.world_size) if self.counts else None

    def records_by_rank(self, pass_number: int, world_size: int, counts: list[int]) -> list[int]:
        """What `_pieces` gives each rank, under `steps_per_epoch`."""
        if len(counts) < world_size:
            return [
                sum(len(range(rank, count, world_size)) for count in counts)
                for rank in range(world_size)
            ]
        dealt = np.pad(np.array(counts)[self._shards(pass_number)], (0, -len(counts) % world_size))
        return list(dealt.reshape(-1, world_size).sum(axis=0).tolist())

    def window_key(self, part: Part, window: int) -> int | None:
        if not self.shuffle:
            return None
        return mix(self.seed, SeedUse.WINDOWS, part.rank, part.pass_number, window)

    def own_part(self, pass_number: int) -> Part:
        return Part(pass_number, self.rank, self.world_size)

    def readers(self, part: Part) -> list[list[Piece]]:
        """The pieces of each shard reader."""
        pieces = self._pieces(part)
        count = min(self.source.shards_at_once(self.shuffle), len(pieces))
        return [pieces[reader::count] for reader in range(count)]

    def _shards(self, pass_number: int) -> Array:
        key = mix(self.seed, SeedUse.SHARDS) if self.shuffle else None
        total = self.source.count_shards()
        return source_rows(key, total, pass_number, 0, 1, total, False)

    def _pieces(self, part: Part) -> list[Piece]:
        shards: list[int] = self._shards(part.pass_number).tolist()
        if self.world_size > 1 and self.counts:
            return self._even_share(shards, self.counts)
        if len(shards) >= part.world_size:
            return [Piece(shard) for shard in shards[part.rank :: part.world_size]]
        return [Piece(shard, range(part.rank, ALL_RECORDS, part.world_size)) for shard in shards]

    def _even_share(self, shards: list[int], counts: list[int]) -> list[Piece]:
        """This rank's stretch of all shards laid end to end, and a repeat if that is one short."""
        low, high = (sum(counts) * edge // self.world_size for edge in (self.rank, self.rank + 1))
        pieces = []
        starts = itertools.accumulate((counts[shard] for shard in shards), initial=0)
        for shard, start in zip(shards, starts, strict=False):
            if records := range(max(low - start, 0), min(high - start, counts[shard])):
                # Reading on to the end checks the count, and the checksum of a compressed shard.
                stop = ALL_RECORDS if records.stop == counts[shard] else records.stop
                pieces.append(Piece(shard, range(records.start, stop)))
        if high - low < (self.records() or 0):
            pieces.append(Piece(next(shard for shard in shards if counts[shard]), range(1), True))
        return pieces
