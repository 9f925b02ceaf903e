"""Dividing what is left between the ranks."""

from collections.abc import Iterator, Sequence


def evenly(sizes: Sequence[int], rank: int, world_size: int) -> Iterator[tuple[int, slice]]:
    """Lay things of these sizes end to end. Gives the number and the part of each in one share."""
    low, high = (sum(sizes) * edge // world_size for edge in (rank, rank + 1))
    for number, size in enumerate(sizes):
        if max(low, 0) < min(high, size):
            yield number, slice(max(low, 0), min(high, size))
        low, high = low - size, high - size
