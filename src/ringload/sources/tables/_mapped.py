"""The rows of an Arrow table, read where they lie."""

import contextlib
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ringload._core._columns import Allocate
from ringload._core._fingerprints import described, digest_of, spread
from ringload._core._indexed import Reader
from ringload._native.leaves import Array
from ringload.sources.tables._column import columns_of
from ringload.sources.tables._fields import Fields
from ringload.sources.tables._links import Links
from ringload.sources.tables._pyarrow import ArrowData


class MappedRows:
    """Sample i is row `indices[i]`, if there is such a table of one column.

    `starts` has the first row of each of the files in `links`.
    """

    def __init__(
        self,
        table: ArrowData,
        fields: Fields,
        indices: ArrowData | None = None,
        links: Links | None = None,
        starts: Sequence[int] = (0,),
    ) -> None:
        self.fields, self._starts = fields, np.array(starts)
        self._layout = fields.layout(links or Links())
        # It must not refer to this object, or the table would stay until a garbage collection.
        starts_of_parts = self._starts
        self._chunks = fields.chunks(table, lambda row: _part_at(starts_of_parts, row))
        self._indices, self._size = None, self._chunks.rows
        if indices is not None:
            name, kind = indices.schema.names[0], indices.schema.types[0]
            self._indices = MappedRows(indices, Fields([*columns_of((name,), (name,), kind)]))
            self._size = len(indices)

    def __len__(self) -> int:
        return self._size

    def place(self, index: int) -> tuple[int, int]:
        """The number of a sample's file, and its row in that."""
        part = _part_at(self._starts, row := self._row(index))
        return part, row - self._starts.item(part)

    def _row(self, index: int) -> int:
        if not 0 <= index < self._size:
            index = range(self._size)[operator.index(index)]
        return index if self._indices is None else int(self._indices.values(index)[0])

    def values(self, index: int) -> list[Any]:
        """One for each of the fields' columns."""
        return self._layout.row_of(self._chunks, self._row(index))

    def columns(self, indices: Array, allocate: Allocate | None) -> list[Any] | None:
        """None if an index is out of the usual range."""
        if not 0 <= indices.min() <= indices.max() < self._size:
            return None
        if self._indices is not None:
            rows = self._indices
            indices = rows._layout.columns_of(rows._chunks, indices, None)[0].astype(np.int64)
        return self._layout.columns_of(self._chunks, indices, allocate)

    def reader(self) -> Reader:
        sample = self.fields.sample

        def read_batch(indices: Array, allocate: Allocate) -> dict[Any, Any] | None:
            columns = self.columns(indices, allocate)
            return None if columns is None else sample(columns)

        return Reader(lambda index: sample(self.values(index)), read_batch=read_batch)

    def digests(self) -> list[str]:
        """Of a few rows. A linked file counts by its name."""
        layout, found = self.fields.layout(operator.attrgetter("path")), []
        for index in spread(self._size):
            values = []
            with contextlib.suppress(ValueError, OverflowError):  # Its own batch will say so.
                values = layout.row_of(self._chunks, self._row(index))
            found.append(digest_of([ascii([*map(described, values)]).encode()]))
        return found


def _part_at(starts: Array, row: int) -> int:
    return int(starts.searchsorted(row, "right")) - 1
