"""Going on through shards on another number of ranks.

The old ranks leave windows that are partly delivered, and pieces of shards that are in no window
yet. A window can only be made as its old rank made it, so the new ranks divide its places. The
pieces they divide freely, and shuffle into windows of their own.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ringload._schedule.streamed._cursors import ENDLESS, Cursor, ShardState, Stretch
from ringload._schedule.streamed._shares import evenly
from ringload._shards._assignment import ALL_RECORDS, FILLER, Piece, Plan, ShardAssignment

# A shuffle may deal a rank nothing but empty shards. It then goes on to the next pass, but not for
# ever: that rank may never get a record.
MAX_EMPTY_PASSES = 1000


class Handover(NamedTuple):
    """The new ranks share out `left`, and then read pass `next_pass`.

    A stretch that has a stop is divided by its places, and any other by its pieces. If the shares
    are to be `even`, that takes the shards' counts.
    """

    left: tuple[Stretch, ...]
    next_pass: int
    even: bool


def _is_open_ended(piece: Piece) -> bool:
    return piece.records.stop > ALL_RECORDS // 2


class Dealer:
    """Works on states without reading the shards, unless it must count them."""

    def __init__(self, assignment: ShardAssignment, endless: bool) -> None:
        self._assignment, self._endless = assignment, endless

    def _own_plan(self, pass_number: int, state: ShardState) -> Plan:
        return self._assignment.own_plan(pass_number, state.rank, state.world_size)

    def _size(self, stretch: Stretch) -> int:
        if stretch.stop != ENDLESS:
            return stretch.stop - stretch.start
        counts, pieces = self._assignment.counts(), stretch.cursor.pieces_left(self._assignment)
        return max(sum(len(piece.left(counts[piece.shard])) for piece in pieces) - stretch.start, 0)

    def advanced(self, state: ShardState, records: int) -> ShardState:
        """The state after so many more records, from the shards' counts."""
        stretches, next_pass, empty = list(state.stretches), state.next_pass, 0
        window, owed = None if records else state.window, max(state.owed - records, 0)
        while records and (stretches or self._endless):
            if not stretches and state.world_size == 1:
                passes, records = divmod(records, sum(self._assignment.counts()) or records + 1)
                next_pass += passes
            if not stretches:
                stretches = [Stretch(Cursor(self._own_plan(next_pass, state)))]
                next_pass += 1
            size = self._size(stretches[0])
            empty = 0 if size else empty + 1
            if records < size or empty > MAX_EMPTY_PASSES:
                stretches[0] = stretches[0]._replace(start=stretches[0].start + min(records, size))
                break
            records -= size
            del stretches[0]
        return ShardState(tuple(stretches), next_pass, state.rank, state.world_size, owed, window)

    def collect(self, states: Sequence[ShardState], even: bool) -> Handover:
        """All that the ranks have left."""
        left: list[Stretch] = []
        latest = max(state.next_pass for state in states)
        for state in states:
            for number, stretch in enumerate(state.stretches):
                if stretch.cursor.plan.kind == FILLER:
                    continue
                if stretch.stop != ENDLESS or not stretch.start:
                    left.append(stretch)
                elif state.window and not number:
                    left += (
                        stretch._replace(stop=state.window.records),
                        Stretch(state.window.cursor),
                    )
                else:
                    left.append(stretch._replace(stop=stretch.start + self._size(stretch)))
            for missed in range(state.next_pass, latest):
                left.append(Stretch(Cursor(self._own_plan(missed, state))))
        return Handover(tuple(left), latest, even)

    def share(self, handover: Handover, rank: int, world_size: int) -> ShardState:
        """What a new rank has before it."""
        cuts = [stretch for stretch in handover.left if stretch.stop != ENDLESS]
        loose: dict[int, list[Piece]] = defaultdict(list)
        for stretch in handover.left:
            if stretch.stop == ENDLESS:
                pieces = stretch.cursor.pieces_left(self._assignment)
                loose[stretch.cursor.plan.pass_number] += (p for p in pieces if not p.repeat)
        loose = {number: self._in_order(number, loose[number]) for number in sorted(loose)}

        sizes = [stretch.stop - stretch.start for stretch in cuts]
        counted = [(n, piece) for n in loose for piece in loose[n]] if handover.even else []
        counts = self._assignment.counts() if counted else []
        sizes += (len(piece.left(counts[piece.shard])) for _, piece in counted)
        mine: list[Stretch] = []
        dealt: dict[int, list[Piece]] = defaultdict(list)
        for at, part in evenly(sizes, rank, world_size):
            if at < len(cuts):
                cursor, start, _ = cuts[at]
                mine.append(Stretch(cursor, start + part.start, start + part.stop))
                continue
            number, piece = counted[at - len(cuts)]
            records = piece.left()[part.start : None if part.stop == sizes[at] else part.stop]
            is_all = part.stop - part.start == sizes[at]
            dealt[number].append(piece if is_all else piece._replace(records=records))
        for number in () if handover.even else loose:
            dealt[number] = _dealt_blind(loose[number], (rank + number) % world_size, world_size)
        for number, pieces in dealt.items():
            mine += [Stretch(Cursor(Plan(number, rank, world_size).listing(pieces)))] * bool(pieces)
        mine.sort(key=lambda stretch: stretch.cursor.plan.pass_number)
        owed = 0 if self._endless else -(-sum(sizes) // world_size)
        return ShardState(tuple(mine), handover.next_pass, rank, world_size, owed)

    def _in_order(self, pass_number: int, pieces: list[Piece]) -> list[Piece]:
        """As the pass has the shards. Those that ranks have divided by records are joined again."""
        positions = np.argsort(self._assignment.shards(pass_number)).tolist()
        pieces.sort(key=lambda piece: positions[piece.shard])
        by_shard = itertools.groupby(pieces, lambda piece: piece.shard)
        return [piece for _, same in by_shard for piece in _joined(list(same))]


def _joined(pieces: list[Piece]) -> list[Piece]:
    """If pieces of one shard take turns at its records, make one of them from the furthest on.

    An iterable may never end, so a rank that got two such pieces would never reach the second.
    """
    if len(pieces) == 1:
        return pieces
    turns = [piece for piece in pieces if _is_open_ended(piece)]
    if len(turns) < 2 or sum(Fraction(1, piece.records.step) for piece in turns) != 1:
        return pieces
    meeting = max(
        max(piece.place.record, piece.left().start - piece.records.step + 1) for piece in turns
    )
    furthest = max(turns, key=lambda piece: piece.place.record)
    behind = [piece._replace(records=piece.left(meeting)) for piece in turns if piece.left(meeting)]
    others = [piece for piece in pieces if not _is_open_ended(piece)]
    return [*others, *behind, furthest._replace(records=range(meeting, ALL_RECORDS))]


def _dealt_blind(pieces: list[Piece], rank: int, world_size: int) -> list[Piece]:
    """One rank's share without counts: as many pieces for each, and a part of one of the rest."""
    short = [piece for piece in pieces if not _is_open_ended(piece)]
    long = sorted(filter(_is_open_ended, pieces), key=lambda piece: piece.is_whole)
    extra = len(long) % world_size
    mine = short[rank::world_size] + long[extra + rank :: world_size]
    if extra:
        piece, sharers = long[rank % extra], range(rank % extra, world_size, extra)
        mine.append(piece._replace(records=piece.left()[sharers.index(rank) :: len(sharers)]))
    return mine
