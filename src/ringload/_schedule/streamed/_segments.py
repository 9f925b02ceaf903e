"""Which records make up a batch of a stream."""

from typing import NamedTuple

import numpy as np

from ringload._native.leaves import Array
from ringload._native.rows import source_rows
from ringload._shards._assignment import ALL_RECORDS, ShardAssignment
from ringload._shards._summary import BLOCK, FIRST, KEY_BITS, RECORDS, REPEAT, SHARD, STEP


class Segment(NamedTuple):
    """`length` places from `start` in the order of a window.

    `blocks` is the table of the window's summaries. `key` shuffles it, unless that is None.
    """

    blocks: Array
    key: int | None
    start: int
    length: int


class Segments:
    """A batch's part of each window. A slice of it gives the keys of those rows' records."""

    def __init__(self, segments: list[Segment]) -> None:
        self.segments = segments

    def _find(self, first: int, stop: int) -> tuple[Array, Array]:
        """For each row, the summary of its block and its number in that."""
        summaries, numbers = [], []
        for segment in self.segments:
            low, high = max(first, 0), min(stop, segment.length)
            if low < high:
                ends, start = segment.blocks[:, RECORDS].cumsum(), segment.start + low
                places = source_rows(segment.key, ends[-1], 0, start, 1, high - low, False)
                found = ends.searchsorted(places, "right")
                summaries.append(segment.blocks[found])
                numbers.append(places - ends[found] + summaries[-1][:, RECORDS])
            first, stop = first - segment.length, stop - segment.length
        return np.concatenate(summaries), np.concatenate(numbers)

    def __getitem__(self, rows: slice) -> Array:
        summaries, numbers = self._find(rows.start, rows.stop)
        keys: Array = summaries[:, BLOCK] << KEY_BITS | numbers
        return keys

    def others(self, key: int, limit: int) -> "Segments":
        """Records drawn from the same windows, which are in memory for as long as this batch is."""
        blocks = np.concatenate([segment.blocks for segment in self.segments])
        return Segments([Segment(blocks, key, 0, min(int(blocks[:, RECORDS].sum()), limit))])

    def indices(self, assignment: ShardAssignment) -> Array | None:
        if assignment.counts is None and assignment.source.count_shards() > 1:
            return None
        summaries, numbers = self._find(0, ALL_RECORDS)
        starts = np.cumsum([0, *(assignment.counts or [])])[summaries[:, SHARD]]
        rows = starts + summaries[:, FIRST] + numbers * summaries[:, STEP]
        return np.where(summaries[:, REPEAT], -1, rows)
