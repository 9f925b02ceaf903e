"""Which records each rank, and each of its shard readers, reads in a pass."""

import base64
import functools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ringload._core._seeding import SeedUse
from ringload._core._sharded import ShardedSource
from ringload._native.leaves import Array
from ringload._native.rows import mix, source_rows

ALL_RECORDS = 1 << 62
_MIN_BLOCK_BYTES, _BLOCK_BYTES = 4 << 10, 1 << 20
_BLOCKS_IN_WINDOW = 64
_MIN_READERS = 2

# How a plan's pieces come about. Saved states have these words.
BY_SHARDS, BY_RECORDS, LISTED, FILLER = "shards", "records", "listed", "filler"


class Place(NamedTuple):
    """In a shard, behind `record` records: `blocks` after `mark`, which is behind `marked` ones."""

    record: int = 0
    blocks: int = 0
    mark: Any = None
    marked: int = 0


class Piece(NamedTuple):
    """Those `records` of a shard that lie beyond `place`. A `repeat` keeps the ranks in step."""

    shard: int
    records: range = range(ALL_RECORDS)
    repeat: bool = False
    place: Place = Place()

    @property
    def is_whole(self) -> bool:
        return self == Piece(self.shard)

    def left(self, stop: int = ALL_RECORDS) -> range:
        """Its records, if the shard has only `stop`."""
        records = self.records
        passed = len(range(records.start, self.place.record, records.step))
        return range(records.start + passed * records.step, min(records.stop, stop), records.step)


class Plan(NamedTuple):
    """What one of `world_size` ranks reads in a pass.

    The ranks divide the pass `BY_SHARDS` or, if they must end together, `BY_RECORDS`. After a
    change of ranks the rest is `LISTED`: `pieces`, and the whole `shards` of a packed set. A
    `FILLER` has repeats of any records.
    """

    pass_number: int
    rank: int
    world_size: int
    kind: str = BY_SHARDS
    pieces: tuple[Piece, ...] = ()
    shards: str = ""

    def listing(self, pieces: Sequence[Piece]) -> "Plan":
        """A plan of the same pass and rank, with these pieces."""
        whole = [piece.shard for piece in pieces if piece.is_whole]
        bits = np.packbits(np.bincount(whole).astype(bool)).tobytes() if whole else b""
        return self._replace(
            kind=LISTED,
            pieces=tuple(piece for piece in pieces if not piece.is_whole),
            shards=base64.b64encode(zlib.compress(bits)).decode() if bits else "",
        )


@functools.lru_cache(4)
def _shard_order(key: int | None, total: int, pass_number: int) -> Array:
    return source_rows(key, total, pass_number, 0, 1, total, False)


@dataclass(frozen=True, kw_only=True)
class ShardAssignment:
    """A pure function of these fields, so every rank works out the same. It is in the trainer."""

    source: ShardedSource
    seed: int
    shuffle: bool
    window_bytes: int
    share: float
    """Of a mix's samples. The parts divide the open files between them."""
    rotates: bool
    """The ranks swap shares from pass to pass, so that all records come equally often, and
    no rank has only those that a filter drops."""

    @property
    def block_bytes(self) -> int:
        share = self.window_bytes // _BLOCKS_IN_WINDOW if self.shuffle else _BLOCK_BYTES
        return min(max(share, _MIN_BLOCK_BYTES), _BLOCK_BYTES)

    @property
    def most_readers(self) -> int:
        wanted = self.source.shards_at_once(self.shuffle)
        if not self.source._is_iterable:
            wanted = min(wanted, max(round(wanted * self.share), _MIN_READERS))
        return min(wanted, self.source.count_shards())

    def counts(self) -> list[int]:
        """Of each shard's records. This may take a pass over the data."""
        counts = self.source._count_all()
        assert counts is not None
        return counts

    def own_plan(self, pass_number: int, rank: int, world_size: int) -> Plan:
        return Plan(pass_number, (rank + pass_number * self.rotates) % world_size, world_size)

    def window_key(self, plan: Plan, window: int) -> int | None:
        if not self.shuffle or plan.kind == FILLER:
            return None
        return mix(self.seed, SeedUse.WINDOWS, plan.rank, plan.pass_number, window)

    def readers(self, plan: Plan) -> list[list[Piece]]:
        """The pieces of each shard reader."""
        pieces = self._pieces(plan)
        count = min(1 if plan.kind == FILLER else self.most_readers, len(pieces))
        return [pieces[reader::count] for reader in range(count)]

    def shards(self, pass_number: int) -> Array:
        key = mix(self.seed, SeedUse.SHARDS) if self.shuffle else None
        return _shard_order(key, self.source.count_shards(), pass_number)

    def _pieces(self, plan: Plan) -> list[Piece]:
        shards = self.shards(plan.pass_number)
        if plan.kind == BY_RECORDS:
            return self._even_share(plan, shards)
        if plan.kind == FILLER:
            return [Piece(shard, repeat=True) for shard in np.roll(shards, -plan.rank).tolist()]
        if plan.kind == LISTED:
            packed = zlib.decompress(base64.b64decode(plan.shards)) if plan.shards else b"\0"
            listed = np.unpackbits(np.frombuffer(packed, np.uint8), count=len(shards))
            return [*plan.pieces, *map(Piece, shards[listed[shards] > 0].tolist())]
        if len(shards) >= plan.world_size:
            return [*map(Piece, shards[plan.rank :: plan.world_size].tolist())]
        records = range(plan.rank, ALL_RECORDS, plan.world_size)
        return [Piece(shard, records) for shard in shards.tolist()]

    def _even_share(self, plan: Plan, shards: Array) -> list[Piece]:
        """This rank's stretch of all shards laid end to end, and a repeat if that is one short."""
        counts = np.array(self.counts(), np.int64)[shards]
        total, ends = int(counts.sum()), counts.cumsum()
        low, high = (total * edge // plan.world_size for edge in (plan.rank, plan.rank + 1))
        pieces = []
        for at in np.flatnonzero((ends > low) & (ends - counts < high)).tolist():
            count, start = counts.item(at), ends.item(at) - counts.item(at)
            if records := range(max(low - start, 0), min(high - start, count)):
                # Reading on to the end checks the count, and the checksum of a compressed shard.
                stop = ALL_RECORDS if records.stop == count else records.stop
                pieces.append(Piece(shards.item(at), range(records.start, stop)))
        if high - low < -(-total // plan.world_size):
            pieces.append(Piece(shards[counts > 0].item(0), range(1), True))
        return pieces
