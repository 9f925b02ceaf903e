"""Places in a stream of shards, as saved states hold them."""

import sys
from typing import NamedTuple

from ringload._shards._assignment import Piece, Place, Plan, ShardAssignment

ENDLESS = sys.maxsize


class ReaderPlace(NamedTuple):
    """A reader has finished `piece` of its pieces, and is at `place` in the next, if begun."""

    piece: int = 0
    place: Place | None = None

    def left_of(self, pieces: list[Piece]) -> list[Piece]:
        left = pieces[self.piece :]
        return [left[0]._replace(place=self.place), *left[1:]] if self.place else left


class Cursor(NamedTuple):
    """The start of window `window` of a plan, where it is reader `turn`'s turn.

    At the start of the plan, `readers` is empty.
    """

    plan: Plan
    readers: tuple[ReaderPlace, ...] = ()
    turn: int = 0
    window: int = 0

    def pieces_left(self, assignment: ShardAssignment) -> list[Piece]:
        readers = assignment.readers(self.plan)
        places = self.readers or (ReaderPlace(),) * len(readers)
        pairs = zip(places, readers, strict=True)
        return [piece for place, pieces in pairs for piece in place.left_of(pieces)]


class Stretch(NamedTuple):
    """Places `start` to `stop` in the order in which a plan is delivered from `cursor` on."""

    cursor: Cursor
    start: int = 0
    stop: int = ENDLESS


class WindowEnd(NamedTuple):
    """Where a window of so many records ends."""

    cursor: Cursor
    records: int


class ShardState(NamedTuple):
    """After the `stretches` come the passes of `rank` from `next_pass` on, if the feed is endless.

    If the ranks must end together, this one still has `owed` records to deliver, with repeats if
    need be. `window` is given if the first stretch starts in a window that is partly delivered.
    """

    stretches: tuple[Stretch, ...]
    next_pass: int
    rank: int
    world_size: int
    owed: int = 0
    window: WindowEnd | None = None
