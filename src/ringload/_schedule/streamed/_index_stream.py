"""An indexed source as a stream, for a filter or for a mix with streams."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ringload._core._datasets import as_indexed
from ringload._core._graph import Leaf
from ringload._core._pattern import turn_of
from ringload._core._plain_json import record_from_json
from ringload._native.leaves import Array
from ringload._native.rows import rows_at
from ringload._schedule._indexed import shuffle_key
from ringload._schedule.streamed._feed import (
    CHUNK_ROWS,
    MAX_CHUNK_ROWS,
    Context,
    Feed,
    Settings,
    Stream,
    Taken,
)
from ringload._schedule.streamed._segments import IndexPart
from ringload._schedule.streamed._shares import evenly


class Turns(NamedTuple):
    """In each round of a pass, `world_size` ranks take a position each. These are one rank's."""

    pass_number: int
    rank: int
    world_size: int
    rounds: range


class IndexState(NamedTuple):
    """After `left` come the passes of `rank` from `next_pass` on, if the feed is endless."""

    left: tuple[Turns, ...]
    next_pass: int
    rank: int
    world_size: int


class IndexStream(Stream[IndexState]):
    def __init__(self, leaf: Leaf, settings: Settings) -> None:
        self.leaf, self.size, self.settings = leaf.number, len(leaf.source), settings
        self.sample_bytes = as_indexed(leaf.source)._sample_bytes
        self._key = shuffle_key(settings.seed, leaf.number) if settings.shuffle else None
        if settings.endless and not self.size:
            raise ValueError("The source is empty, so steps_per_epoch cannot be met.")

    def _positions(self, turns: Turns) -> Array:
        rounds = np.arange(turns.rounds.start, turns.rounds.stop)
        if turns.world_size == 1:
            return rounds
        turn = turn_of(turns.rank, turns.world_size, rounds + turns.pass_number)
        return rounds * turns.world_size + turn

    def part(self, turns: Turns) -> IndexPart:
        positions = self._positions(turns)
        rows = rows_at(self._key, self.size, np.full_like(positions, turns.pass_number), positions)
        return IndexPart(self.leaf, self.size, turns.pass_number, rows)

    def whole(self, pass_number: int, rank: int, world_size: int) -> Turns:
        full = self.size // world_size
        last = Turns(pass_number, rank, world_size, range(full, full + 1))
        return last._replace(rounds=range(full + (self._positions(last).item() < self.size)))

    def start(self, pass_number: int) -> IndexState:
        share = self.settings.ranks.rank, self.settings.ranks.world_size
        return IndexState((self.whole(pass_number, *share),), pass_number + 1, *share)

    def open(self, state: IndexState, context: Context) -> Feed[IndexState]:
        return _IndexFeed(self, state)

    def load(self, saved: Any) -> IndexState:
        return record_from_json(IndexState, saved)

    def take_over(self, states: Sequence[IndexState]) -> IndexState:
        latest = max(state.next_pass for state in states)
        left = [turns for state in states for turns in state.left]
        for state in states:
            missed = range(state.next_pass, latest)
            left += [self.whole(number, state.rank, state.world_size) for number in missed]
        ranks, mine = self.settings.ranks, []
        for number in sorted({turns.pass_number for turns in left}):
            same = [turns for turns in left if turns.pass_number == number]
            rank = (ranks.rank + number) % ranks.world_size
            for at, part in evenly([len(turns.rounds) for turns in same], rank, ranks.world_size):
                mine.append(same[at]._replace(rounds=same[at].rounds[part]))
        return IndexState(tuple(mine), latest, ranks.rank, ranks.world_size)

    def shape(self) -> str:
        return "rows"


class _IndexFeed(Feed[IndexState]):
    def __init__(self, stream: IndexStream, state: IndexState) -> None:
        self._stream, self._state = stream, state
        self._pass_number = state.left[0].pass_number if state.left else state.next_pass
        self.ended = not stream.settings.endless
        self.ready = sum(len(turns.rounds) for turns in state.left) if self.ended else sys.maxsize

    def pump(self, wanted: int) -> None:
        pass

    def take(self, count: int, into: Taken) -> None:
        left, next_pass, rank, world_size = self._state
        self.ready -= count * self.ended
        while count:
            if not left:
                left, next_pass = (self._stream.whole(next_pass, rank, world_size),), next_pass + 1
            turns, left = left[0], left[1:]
            if taken := turns.rounds[:count]:
                into.segments.append(self._stream.part(turns._replace(rounds=taken)))
                self._pass_number = turns.pass_number
            if rest := turns.rounds[count:]:
                left = (turns._replace(rounds=rest), *left)
            count -= len(taken)
        self._state = IndexState(left, next_pass, rank, world_size)

    def state(self) -> IndexState:
        return self._state

    def chunk_rows(self, most_bytes: int) -> int:
        left, number, rank, world_size = self._state
        own = (self._stream.whole(n, rank, world_size) for n in itertools.count(number))
        size = next(filter(None, (len(turns.rounds) for turns in itertools.chain(left, own))))
        nbytes = self._stream.sample_bytes
        return (
            min(size, max(most_bytes // nbytes, 1), MAX_CHUNK_ROWS)
            if nbytes
            else min(size, CHUNK_ROWS)
        )

    def passes(self) -> list[int]:
        return [self._pass_number]
