"""A worker's shard readers, which fill blocks on the trainer's requests."""

from collections.abc import Generator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ringload._core._errors import Failure, FormatError, Origin, RingloadError, printable
from ringload._core._seeding import reseed
from ringload._core._sharded import Block, Mark, ShardedSource, Wait
from ringload._core._source_epochs import tell_epoch
from ringload._native.leaves import Array
from ringload._native.memory import Ring
from ringload._native.meter import Event, count
from ringload._native.rows import mix
from ringload._shards._assignment import Piece
from ringload._shards._summary import NO_REMARKS, BlockWriter, Remarks, Summary


class Opening(NamedTuple):
    """What a new shard reader is to read. `counts` has the records of those shards, if known."""

    pass_number: int
    pieces: list[Piece]
    block_bytes: int
    first_bytes: int
    counts: dict[int, int]


ReadRequest = tuple[int, int, dict[int, Opening] | None]
"""For the next records of (a leaf, one of its shard readers). The first request of a plan has the
openings of all of that worker's readers, which replace the earlier ones."""


class _Filled(NamedTuple):
    summary: Summary
    remarks: Remarks = NO_REMARKS
    labels: Array | None = None


class ShardReaders:
    """One worker's readers of one leaf, for as long as it lives.

    The datasets in `told` have their epoch set to the number of each pass. With a `seed`, the
    global generators are seeded for each block.
    """

    def __init__(
        self, source: ShardedSource, leaf: int, ring: Ring, told: list[Any], seed: int | None
    ) -> None:
        self.source, self.leaf, self.told, self.seed = source, leaf, told, seed
        self._ring = ring
        self._readers: dict[int, _ShardReader] = {}

    def serve(
        self, number: int, openings: dict[int, Opening] | None, summary: Summary, wait: Wait
    ) -> None:
        if openings:
            self._readers.clear()
            self._readers = {n: _ShardReader(self, each, wait) for n, each in openings.items()}
        reader = self._readers[number]
        writer = BlockWriter(self._ring, summary, reader.block)
        filled = reader.fill(summary.block)
        count(Event.RECORDS, filled.summary.records)
        writer.close(*filled)


class _ShardReader:
    """Reads its pieces in turn. A block holds records of only one."""

    def __init__(self, owner: ShardReaders, opening: Opening, wait: Wait) -> None:
        self._source, self._leaf = owner.source, owner.leaf
        self._told, self._seed = owner.told, owner.seed
        self._pass_number, self._counts = opening.pass_number, opening.counts
        self._pieces = opening.pieces[::-1]
        self._reading: Generator[Mark, None, None] | None = None
        self._seen = 0  # Records of the open shard.
        self.block = Block(opening.block_bytes)
        self.block._seed = mix(owner.seed or 0, opening.pass_number)
        if owner.source.pure:  # Other rows would change the state of the global generators.
            self.block.wait = wait
        shards = (piece.shard for piece in opening.pieces)
        self.block.ahead = owner.source.read_ahead(shards, opening.first_bytes)

    def _next_block(self, piece: Piece) -> Mark:
        if self._seed is not None:
            others = (self._leaf, piece.shard) if self._leaf or piece.shard else ()
            reseed(mix(self._seed, self._pass_number, self._seen, *others))
        if self._reading is None:
            tell_epoch(self._told, self._pass_number)
            self._reading = self._source._read_in_pass(
                piece.shard, self.block, self._pass_number, piece.place.mark
            )
        return next(self._reading)

    def _go_to_place(self, piece: Piece) -> None:
        """The blocks between its mark and its place are read again, and dropped."""
        self._seen = piece.place.marked
        for _ in range(piece.place.blocks):
            self._next_block(piece)
            self._seen += self.block._count()
            self.block._restart(self.block._grow)

    def fill(self, number: int) -> _Filled:
        """Fill `block`, which is the ring's block `number`. It may end up empty."""
        if not self._pieces:
            return _Filled(Summary(number))
        piece, source, block = self._pieces[-1], self._source, self.block
        done, error, mark = False, None, None
        try:
            if self._reading is None:
                self._go_to_place(piece)
            mark = self._next_block(piece)
        except StopIteration:
            done = True
        except Exception as caught:
            error = caught
        first = self._seen
        self._seen = seen = first + block._count()

        kept = piece._replace(place=piece.place._replace(record=max(first, piece.place.record)))
        records = kept.left(seen)
        labels = np.array(block._labels, np.int64)[:, None] if block._labels else None
        if len(records) != seen - first:
            rows = np.arange(records.start, records.stop, records.step) - first
            block._keep_only(block._spans()[rows])
            labels = None if labels is None else labels[rows]
        if done and seen != (counted := self._counts.get(piece.shard, seen)):
            source._forget_count(piece.shard)
            error = FormatError(
                f"{_origin(source, piece.shard, 0).path or 'The source'} has {seen:,} "
                f"records, but had {counted:,} when it was counted. If it was changed "
                "on purpose, make a new source and loader."
            )
        remarks = Remarks(warning=block._warning, mark=mark)
        if error and source._skips(error):
            remarks = remarks._replace(damage=damage_of(error, source, self._leaf, piece.shard))
        elif error:
            remarks = remarks._replace(failure=_failure(error, source, piece.shard, seen))
            del self._pieces[:-1]
        if ends := bool(done or error or seen >= piece.records.stop):
            self._pieces.pop()
            self._reading = None
        summary = Summary(
            number, len(records), piece.shard, records.start, records.step, piece.repeat, self._leaf
        )
        return _Filled(summary._replace(seen=seen, ends_piece=ends), remarks, labels)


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


def damage_of(error: Exception, source: ShardedSource, leaf: int, shard: int) -> Failure:
    """The entry in `errors` for a shard whose rest is left out."""
    origin = _origin(source, shard, 0)
    origin = replace(origin, index=None, identity=b"shard %d %d" % (leaf, shard))
    name = printable(origin.path or f"shard {shard}")
    return Failure(f"What is damaged or missing of {name}. {error}", "read", origin)
