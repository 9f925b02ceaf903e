"""Which part of a mix has which position: a pure function that keeps the weights everywhere."""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

import numpy as np

from ringload._native.leaves import Array

_MAX_DENOMINATOR = 1 << 30  # Products of two such numbers fit an int64.
_GOLDEN, _GOLDEN_BITS = 0x9E3779B9, 32


class Pattern:
    """Halves the parts again and again, and draws a straight line through each choice.

    Of any run of positions, a part has its share to within one sample for each halving.
    """

    def __init__(self, weights: Sequence[float]) -> None:
        self.shares = [weight / sum(weights) for weight in weights]
        self._middle = middle = len(weights) // 2
        if middle:
            self._halves = Pattern(weights[:middle]), Pattern(weights[middle:])
            least = Fraction(1, _MAX_DENOMINATOR)
            share = Fraction(sum(self.shares[:middle])).limit_denominator(_MAX_DENOMINATOR)
            self._above, self._below = min(max(share, least), 1 - least).as_integer_ratio()

    def described(self, parts: Iterable[str], until_all: bool) -> str:
        """The mix of these parts, as saved states name it."""
        pairs = zip(self.shares, parts, strict=True)
        listed = ", ".join(f"{share:.9g} {part}" for share, part in pairs)
        return f"Mix({listed}{', stop=all' * until_all})"

    def counts(self, positions: int) -> list[int]:
        """How many of the first `positions` each part has."""
        if not self._middle:
            return [positions]
        left = (positions * self._above + self._below // 2) // self._below
        return self._halves[0].counts(left) + self._halves[1].counts(positions - left)

    def needed(self, part: int, count: int) -> int:
        """The fewest positions of which `count` are the part's."""
        if not (self._middle and count):
            return count
        above, below = self._above, self._below
        if part < self._middle:
            return -((below // 2 - self._halves[0].needed(part, count) * below) // above)
        count = self._halves[1].needed(part - self._middle, count)
        return (below // 2 + (count - 1) * below) // (below - above) + 1

    def length(self, sizes: Sequence[int], until_all: bool) -> int:
        """The positions up to the first that its part cannot fill, or until all are used up."""
        if until_all:
            return max(self.needed(part, size) for part, size in enumerate(sizes))
        return min(self.needed(part, size + 1) for part, size in enumerate(sizes)) - 1

    def split(self, positions: Array) -> Iterator[tuple[int, Array, Array]]:
        """For each part that occurs: where in `positions`, and which of its samples those are."""
        return self._split(0, np.arange(len(positions)), positions)

    def _split(
        self, first: int, where: Array, positions: Array
    ) -> Iterator[tuple[int, Array, Array]]:
        if not len(where):
            return
        if not self._middle:
            yield first, where, positions
            return
        rounds, rest = np.divmod(positions, self._below)
        left, error = np.divmod(rest * self._above + self._below // 2, self._below)
        left += rounds * self._above
        is_left = error + self._above >= self._below
        yield from self._halves[0]._split(first, where[is_left], left[is_left])
        is_right, second = ~is_left, first + self._middle
        yield from self._halves[1]._split(second, where[is_right], (positions - left)[is_right])


def turn_of(rank: int, world_size: int, rounds: Array) -> Array:
    """Which of the `world_size` positions of each round a rank takes.

    If that were always the same, a rank could meet only one part of a mix, or only the rows that a
    filter drops. Multiples of the golden ratio are spread evenly, and in step with no period.
    """
    fraction = (rounds % (1 << 31)) * _GOLDEN % (1 << _GOLDEN_BITS)
    turns: Array = (rank + (fraction * world_size >> _GOLDEN_BITS)) % world_size
    return turns
