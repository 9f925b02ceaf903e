"""Going on through a stream on another number of ranks, where epochs carry on through the data.

The old ranks stopped inside their passes. What they had left is divided evenly among the new
ranks, which read it in the old ranks' order and then start passes of their own.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ringload._shards._assignment import Part, ShardAssignment

# A shuffle may deal a rank nothing but empty shards. It then goes on to the next pass, but not for
# ever: that rank may never get a record.
MAX_EMPTY_PASSES = 1000


class Stretch(NamedTuple):
    """Places `start` to `stop` in the order in which a part is delivered."""

    part: Part
    start: int = 0
    stop: int = sys.maxsize

    @property
    def size(self) -> int:
        return self.stop - self.start


class Resharding(NamedTuple):
    """After `offset` records each, the ranks share out `left`, and then read pass `pass_number`.

    The defaults are those of a run that has always had the same ranks.
    """

    offset: int = 0
    left: tuple[Stretch, ...] = ()
    pass_number: int = 0

    def to_json(self) -> dict[str, Any]:
        left = [[*stretch.part, stretch.start, stretch.stop] for stretch in self.left]
        return {"offset": self.offset, "left": left, "pass": self.pass_number}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Resharding":
        left = (
            Stretch(Part(int(pass_number), int(rank), int(world_size)), int(start), int(stop))
            for pass_number, rank, world_size, start, stop in saved["left"]
        )
        return cls(int(saved["offset"]), tuple(left), int(saved["pass"]))

    def share(self, rank: int, world_size: int) -> list[Stretch]:
        total = sum(stretch.size for stretch in self.left)
        low, high = (total * edge // world_size for edge in (rank, rank + 1))
        mine = []
        for stretch in self.left:
            start = stretch.start
            if places := range(start + max(low, 0), min(start + high, stretch.stop)):
                mine.append(Stretch(stretch.part, places.start, places.stop))
            low, high = low - stretch.size, high - stretch.size
        return mine


class Stretches:
    """What this rank reads, one stretch after another.

    They are its parts of the passes, and have their numbers, unless the ranks have changed.
    """

    def __init__(self, assignment: ShardAssignment) -> None:
        self.assignment = assignment
        self.take_over(Resharding())

    def take_over(self, resharding: Resharding) -> None:
        self.resharding = resharding
        self._inherited = resharding.share(self.assignment.rank, self.assignment.world_size)
        self.starts = {0: resharding.offset}
        """After how many records some stretches are known to start."""

    def __getitem__(self, number: int) -> Stretch:
        if number < len(self._inherited):
            return self._inherited[number]
        pass_number = self.resharding.pass_number + number - len(self._inherited)
        return Stretch(self.assignment.own_part(pass_number))

    def find(self, offset: int) -> tuple[int, int]:
        """The last stretch known to start within `offset` records, and the records from there."""
        if offset < self.resharding.offset:
            return 0, offset
        if not self.resharding.offset and (records := self.assignment.records()):
            return divmod(offset, records)
        number = max(number for number, start in self.starts.items() if start <= offset)
        return number, offset - self.starts[number]


class Reached(NamedTuple):
    """A rank has delivered `done` records of its stretch `number`."""

    number: int
    stretch: Stretch
    done: int


class Routes:
    """The stretches that each of `world_size` ranks reads, worked out from the shards' counts."""

    def __init__(
        self, assignment: ShardAssignment, resharding: Resharding, world_size: int
    ) -> None:
        self._resharding, self._world_size = resharding, world_size
        self._shuffled = assignment.shuffle
        counts = assignment.source._count_all() or []
        self._records: Callable[[int], list[int]] = functools.cache(
            lambda pass_number: assignment.records_by_rank(pass_number, world_size, counts)
        )

    def _whole(self, pass_number: int, rank: int) -> Stretch:
        part = Part(pass_number, rank, self._world_size)
        return Stretch(part, 0, self._records(pass_number)[rank])

    def _route(self, rank: int) -> Iterator[Stretch]:
        yield from self._resharding.share(rank, self._world_size)
        for pass_number in itertools.count(self._resharding.pass_number):
            yield self._whole(pass_number, rank)

    def find(self, rank: int, offset: int) -> Reached:
        """Where a rank is after `offset` records."""
        done, empty = offset - self._resharding.offset, 0
        for number, stretch in enumerate(self._route(rank)):
            empty = 0 if stretch.size else empty + 1
            if done < stretch.size or empty > MAX_EMPTY_PASSES * self._shuffled:
                return Reached(number, stretch, min(done, stretch.size))
            done -= stretch.size
        raise AssertionError

    def reshard(self, offset: int) -> Resharding:
        """What the ranks have left after `offset` records each."""
        left: list[Stretch] = []
        next_passes = []
        for rank in range(self._world_size):
            reached = self.find(rank, offset)
            rest = reached.stretch._replace(start=reached.stretch.start + reached.done)
            inherited = self._resharding.share(rank, self._world_size)
            if reached.number < len(inherited):
                left += [rest, *inherited[reached.number + 1 :]]
                next_passes.append(self._resharding.pass_number)
            else:
                left += [rest] * bool(reached.done)
                next_passes.append(rest.part.pass_number + bool(reached.done))
        latest = max(next_passes)
        for rank, first in enumerate(next_passes):
            # Unshuffled, a rank reads the same shards in every pass. All that it is behind by
            # would be a long run of only those.
            last = latest if self._shuffled else min(latest, max(first, min(next_passes) + 1))
            left += [self._whole(missed, rank) for missed in range(first, last)]
        return Resharding(offset, tuple(sorted(left)), latest)
