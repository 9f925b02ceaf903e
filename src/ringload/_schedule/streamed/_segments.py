"""Which samples make up a batch or a chunk. They travel to the workers, which find their keys."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ringload._native.blocks import keys_at
from ringload._native.leaves import Array
from ringload._native.rows import KEY_TAG_SHIFT, source_rows
from ringload._schedule._order import shuffled_range
from ringload._shards._summary import BLOCK, FIRST, KEY_BITS, RECORDS, REPEAT, SHARD, STEP

ShardStarts = Callable[[int], Array | None]
"""For a leaf's number, the source row at which each of its shards starts, if that is known."""


class WindowPart(NamedTuple):
    """`length` places from `start` in the order of a window of `leaf`.

    `blocks` is the table of the window's summaries. `key` shuffles it, unless that is None.
    """

    leaf: int
    blocks: Array
    key: int | None
    start: int
    length: int

    def _plus_base(self, first: int, stop: int, bases: Array) -> Array:
        """For each row, its number in its block, plus that block's base."""
        counts = self.blocks[:, RECORDS]
        ends = counts.cumsum()
        places = source_rows(self.key, ends[-1], 0, self.start + first, 1, stop - first, False)
        return keys_at(places, ends, bases - ends + counts)

    def keys(self, first: int, stop: int) -> Array:
        bases = self.leaf << KEY_TAG_SHIFT | self.blocks[:, BLOCK] << KEY_BITS
        return self._plus_base(first, stop, bases)

    def indices(self, starts_of: ShardStarts) -> Array | None:
        if (starts := starts_of(self.leaf)) is None:
            return None
        keys = self._plus_base(0, self.length, np.arange(len(self.blocks)) << KEY_BITS)
        found, numbers = np.divmod(keys, 1 << KEY_BITS)
        summaries = self.blocks[found]
        rows = starts[summaries[:, SHARD]] + summaries[:, FIRST] + numbers * summaries[:, STEP]
        return np.where(summaries[:, REPEAT], -1, rows)

    def others(self, key: int, limit: int) -> "Segment":
        """Of the same window, which is in memory for as long as this batch is."""
        return self._replace(
            key=key, start=0, length=min(int(self.blocks[:, RECORDS].sum()), limit)
        )


class IndexPart(NamedTuple):
    """Rows of the indexed `leaf`, which has `size`, in one pass."""

    leaf: int
    size: int
    pass_number: int
    rows: Array

    @property
    def length(self) -> int:
        return len(self.rows)

    def keys(self, first: int, stop: int) -> Array:
        return self.rows[first:stop] | self.leaf << KEY_TAG_SHIFT

    def indices(self, starts_of: ShardStarts) -> Array:
        return self.rows

    def others(self, key: int, limit: int) -> "Segment":
        return self._replace(rows=shuffled_range(key, self.size, limit))


class OutputPart(NamedTuple):
    """`length` of an expansion's `outputs`, from `start`. The others are its substitutes.

    `outputs` has a key, a shard and a record in each row. `leaf` is None if several are mixed.
    """

    leaf: int | None
    outputs: Array
    start: int
    length: int

    def keys(self, first: int, stop: int) -> Array:
        return self.outputs[self.start + first : self.start + stop, 0]

    def indices(self, starts_of: ShardStarts) -> Array | None:
        if self.leaf is None or (starts := starts_of(self.leaf)) is None:
            return None
        _, shards, records = self.outputs[self.start : self.start + self.length].T
        rows: Array = starts[shards] + records
        return rows

    def others(self, key: int, limit: int) -> "Segment":
        chosen = shuffled_range(key, len(self.outputs), limit)
        return OutputPart(self.leaf, self.outputs[chosen], 0, len(chosen))


@dataclass(frozen=True)
class MixedPart:
    """`length` samples, of which each of the `parts` has those at its `places`."""

    length: int
    places: list[Array]
    parts: "list[Segments]"

    @functools.cached_property
    def _keys(self) -> Array:
        keys = np.empty(self.length, np.int64)
        for places, part in zip(self.places, self.parts, strict=True):
            keys[places] = part[0 : len(places)]
        return keys

    def keys(self, first: int, stop: int) -> Array:
        return self._keys[first:stop]

    def indices(self, starts_of: ShardStarts) -> None:
        return None


Segment = WindowPart | IndexPart | OutputPart | MixedPart


class Segments:
    """Segments, one after another. A slice of it gives the keys of those rows."""

    def __init__(self, segments: list[Segment]) -> None:
        self.segments = segments

    def __len__(self) -> int:
        return sum(segment.length for segment in self.segments)

    def __getitem__(self, rows: slice) -> Array:
        first, stop, keys = rows.start, rows.stop, []
        for segment in self.segments:
            if (low := max(first, 0)) < (high := min(stop, segment.length)):
                keys.append(segment.keys(low, high))
            first, stop = first - segment.length, stop - segment.length
        return keys[0] if len(keys) == 1 else np.concatenate(keys)

    def indices(self, starts_of: ShardStarts) -> Array | None:
        found = [segment.indices(starts_of) for segment in self.segments]
        known = [rows for rows in found if rows is not None]
        return np.concatenate(known) if len(known) == len(found) else None

    def others(self, row: int, key: int, limit: int) -> "Segments":
        """What may stand in for a row: samples of the same part of a mix."""
        for segment in self.segments:
            if isinstance(segment, MixedPart) and 0 <= row < segment.length:
                for places, part in zip(segment.places, segment.parts, strict=True):
                    if row in places:
                        return part.others(int(places.searchsorted(row)), key, limit)
            row -= segment.length
        if windows := [each for each in self.segments if isinstance(each, WindowPart)]:
            blocks = np.concatenate([window.blocks for window in windows])
            return Segments([windows[0]._replace(blocks=blocks).others(key, limit)])
        rest = (each for each in self.segments if not isinstance(each, MixedPart))
        return Segments([each.others(key, limit) for each in rest])

    def index_parts(self) -> Iterator[IndexPart]:
        for segment in self.segments:
            if isinstance(segment, IndexPart):
                yield segment
            for part in segment.parts if isinstance(segment, MixedPart) else ():
                yield from part.index_parts()
