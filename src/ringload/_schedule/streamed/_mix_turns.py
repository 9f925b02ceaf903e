"""Which part of a streamed mix gives each of its next samples."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ringload._core._pattern import Pattern
from ringload._native.leaves import Array
from ringload._schedule.streamed._feed import Passes


class MixTurns:
    """The weights are shares of the samples, so the order is a fixed pattern."""

    served: tuple[int, ...] = ()

    def __init__(self, pattern: Pattern, position: int) -> None:
        self._pattern, self.position = pattern, position

    def wanted_of(self, part: int, wanted: int) -> int:
        """The most that a part has among the next `wanted`."""
        shares = self._pattern.shares
        return math.ceil(wanted * shares[part]) + len(shares).bit_length() + 1

    def update(self) -> None:
        """Called once the parts have been pumped."""
        self._counts = self._pattern.counts(self.position)

    def reach(self, part: int, count: int) -> int:
        """The fewest of the next samples that include `count` of the part's."""
        return self._pattern.needed(part, self._counts[part] + count) - self.position

    def take(self, count: int) -> Iterator[tuple[int, Array]]:
        """Each part that occurs, with its places."""
        positions = np.arange(count) + self.position
        self.position += count
        return ((part, where) for part, where, _ in self._pattern.split(positions))

    def sizes(self, count: int) -> Array:
        raise NotImplementedError


class SizedTurns(MixTurns):
    """The weights are shares of the sizes: the next is the part that is furthest behind its share.

    `served` is the sum of each part's sizes so far. The order is sure up to the first sample that
    is not ready. Beyond that `reach` may be too small, but it does lie beyond.
    """

    def __init__(
        self, pattern: Pattern, position: int, served: tuple[int, ...], parts: Sequence[Passes]
    ) -> None:
        super().__init__(pattern, position)
        self.served, self._parts = served, parts
        self._order = self._sizes = np.empty(0, np.int64)
        """The part and the size of each sample that is ready, and of each part's next."""
        self._positions: list[Array] = []
        self._passed = [0] * len(parts)

    def wanted_of(self, part: int, wanted: int) -> int:
        return wanted

    def update(self) -> None:
        parts = self._parts
        if sum(part.ready + 1 for part in parts) == len(self._order):
            return
        sizes = [np.concatenate([*(feed.sizes() for feed in part.feeds), [0]]) for part in parts]
        due = zip(sizes, self.served, self._pattern.shares, strict=True)
        starts = [(served + each.cumsum() - each) / share for each, served, share in due]
        order = np.concatenate(starts).argsort(kind="stable")
        counts = [*map(len, sizes)]
        self._order = np.repeat(np.arange(len(parts)), counts)[order]
        self._sizes = np.concatenate(sizes)[order]
        self._positions = np.split(order.argsort() + self.position, np.cumsum(counts[:-1]))
        self._passed = [0] * len(parts)

    def reach(self, part: int, count: int) -> int:
        if not count:
            return 0
        return int(self._positions[part][self._passed[part] + count - 1]) + 1 - self.position

    def take(self, count: int) -> Iterator[tuple[int, Array]]:
        order, self._order = self._order[:count], self._order[count:]
        sizes, self._sizes = self._sizes[:count], self._sizes[count:]
        self.position += count
        places = {part: np.flatnonzero(order == part) for part in sorted(set(order.tolist()))}
        served = list(self.served)
        for part, where in places.items():
            served[part] += int(sizes[where].sum())
            self._passed[part] += len(where)
        self.served = tuple(served)
        return iter(places.items())

    def sizes(self, count: int) -> Array:
        return self._sizes[:count]
