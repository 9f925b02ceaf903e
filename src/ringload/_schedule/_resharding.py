"""Going on through a stream on another number of ranks, where epochs carry on through the data.

The old ranks stopped inside their passes. What they had left is divided evenly among the new
ranks, which read it in the old ranks' order and then start passes of their own.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ringload._shards._assignment import Part, Plan


class Stretch(NamedTuple):
    """Places `start` to `stop` in the order in which a part is delivered."""

    part: Part
    start: int = 0
    stop: int = sys.maxsize


class Handover(NamedTuple):
    """After `offset` records each, the ranks share out `left`, and then read pass `lap`.

    The defaults are those of a run that has always had the same ranks.
    """

    offset: int = 0
    left: tuple[Stretch, ...] = ()
    lap: int = 0

    def to_json(self) -> dict[str, Any]:
        left = [[*part, start, stop] for part, start, stop in self.left]
        return {"offset": self.offset, "left": left, "pass": self.lap}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Handover":
        left = (
            Stretch(Part(int(lap), int(rank), int(world_size)), int(start), int(stop))
            for lap, rank, world_size, start, stop in saved["left"]
        )
        return cls(int(saved["offset"]), tuple(left), int(saved["pass"]))

    def share(self, rank: int, world_size: int) -> list[Stretch]:
        total = sum(stretch.stop - stretch.start for stretch in self.left)
        low, high = (total * edge // world_size for edge in (rank, rank + 1))
        mine = []
        for part, start, stop in self.left:
            if places := range(start + max(low, 0), min(start + high, stop)):
                mine.append(Stretch(part, places.start, places.stop))
            low, high = low - (stop - start), high - (stop - start)
        return mine


class Routes:
    """The stretches that each of `world_size` ranks reads, worked out from the shards' counts."""

    def __init__(self, plan: Plan, handover: Handover, world_size: int) -> None:
        self._handover, self._world_size, self._shuffled = handover, world_size, plan.order.shuffle
        counts = plan.stream._counts(True) or []
        self._records: Callable[[int], list[int]] = functools.cache(
            lambda lap: plan.records_by_rank(lap, world_size, counts)
        )

    def _whole(self, lap: int, rank: int) -> Stretch:
        return Stretch(Part(lap, rank, self._world_size), 0, self._records(lap)[rank])

    def _route(self, rank: int) -> Iterator[Stretch]:
        yield from self._handover.share(rank, self._world_size)
        for lap in itertools.count(self._handover.lap):
            yield self._whole(lap, rank)

    def find(self, rank: int, offset: int) -> tuple[int, Stretch, int]:
        """The number of the stretch that a rank is in after `offset` records, it, and how far."""
        done = offset - self._handover.offset
        for number, stretch in enumerate(self._route(rank)):
            # A rank gets no further than a part without records.
            if done < (size := stretch.stop - stretch.start) or not size:
                return number, stretch, min(done, size)
            done -= size
        raise AssertionError

    def hand_over(self, offset: int) -> Handover:
        """What the ranks have left after `offset` records each."""
        left: list[Stretch] = []
        next_laps = []
        for rank in range(self._world_size):
            number, (part, start, stop), done = self.find(rank, offset)
            inherited = self._handover.share(rank, self._world_size)
            if number < len(inherited):
                left += [Stretch(part, start + done, stop), *inherited[number + 1 :]]
                next_laps.append(self._handover.lap)
            else:
                left += [Stretch(part, done, stop)] * bool(done)
                next_laps.append(part.lap + bool(done))
        lap = max(next_laps)
        for rank, first in enumerate(next_laps):
            # Unshuffled, a rank reads the same shards in every pass. All that it is behind by
            # would be a long run of only those.
            last = lap if self._shuffled else min(lap, max(first, min(next_laps) + 1))
            left += [self._whole(missed, rank) for missed in range(first, last)]
        return Handover(offset, tuple(sorted(left)), lap)
