"""All fields of a table's samples."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ringload._core._columns import Ragged, Texts, dotted
from ringload._native.cells import Chunks
from ringload._native.columns import Layout
from ringload.sources.tables._column import Column, columns_of
from ringload.sources.tables._links import ReadLink
from ringload.sources.tables._pyarrow import ArrowData, pa
from ringload.sources.tables._routes import Route, arrays_in, route_of
from ringload.sources.tables._schemas import Schema


class _Known(NamedTuple):
    """How the latest table was read. `positions` has its columns, if they needed no preparing."""

    schema: Any
    found: Any
    """The schema of the prepared columns."""
    routes: list[Route]
    positions: list[int]


class Fields:
    """It pickles. What is native is made from it in each process."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = list(columns)
        self.ragged = tuple(each.name for each in columns if each.is_ragged)
        self.numeric = tuple(each.name for each in columns if each.dtype is not None)
        self.has_media = any(each.has_media for each in columns)
        is_flat = all(len(each.path) == 1 for each in columns)
        self._flat_names = [each.path[0] for each in columns] if is_flat else None
        self._known: _Known | None = None

    @classmethod
    def of(cls, schema: Schema, fill: Any = None) -> "Fields":
        """One `fill` is for all columns that can hold it. A dict has values by name."""
        columns = [
            column
            for field, name in schema.choice.items()
            for column in columns_of((field,), (name,), schema.types[name])
        ]
        if hasattr(fill, "items"):  # A pandas Series is no Mapping.
            _fill_in(columns, {str(name): value for name, value in fill.items()})
        elif isinstance(fill, list | tuple | set) or np.ndim(fill):
            raise TypeError(f"fill= takes one value, or a dict of them by name, not {fill!r}.")
        elif fill is not None:
            columns = [column.filled(fill) or column for column in columns]
        return cls(columns)

    def layout(self, read_link: ReadLink) -> Layout:
        return Layout([column.native(read_link) for column in self.columns], Ragged, Texts)

    def chunks(self, table: ArrowData, part_of: Callable[[int], int]) -> Chunks:
        """`part_of(row)` is the number of that row's file."""
        columns, known = self.columns, self._known
        if known and known.positions and table.schema.equals(known.schema):
            found = table.select(known.positions)
            whole_of = found.column
        else:
            cells, wholes = zip(*(arrays_in(column, table) for column in columns), strict=True)
            found, whole_of = pa.Table.from_arrays([*cells], [""] * len(cells)), wholes.__getitem__
            if not (known and found.schema.equals(known.found)):
                known = self._known = self._known_of(table.schema, found.schema)
        return Chunks(
            found,
            known.routes,
            [number for number, column in enumerate(columns) if column.has_media],
            lambda field, row: columns[field].odd_value(whole_of(field)[row], part_of(row)),
        )

    def _known_of(self, schema: Any, found: Any) -> _Known:
        positions = [schema.get_field_index(column.stored_path[0]) for column in self.columns]
        are_as_stored = [schema.field(at).type for at in positions] == found.types
        routes = [*map(route_of, self.columns, found.types)]
        return _Known(schema, found, routes, positions * are_as_stored)

    def sample(self, values: list[Any]) -> dict[Any, Any]:
        """From a value for each column. From their columns, it is a batch."""
        if self._flat_names:
            return dict(zip(self._flat_names, values, strict=False))
        sample: dict[Any, Any] = {}
        for column, value in zip(self.columns, values, strict=True):
            inner = sample
            for name in column.path[:-1]:
                inner = inner.setdefault(name, {})
            inner[column.path[-1]] = value
        return sample


def _fill_in(columns: list[Column], fills: dict[str, Any]) -> None:
    """A struct's name covers those of its parts that are not named themselves."""
    unused = set(fills)
    for number, column in enumerate(columns):
        names = [dotted(column.path[:end]) for end in range(len(column.path), 0, -1)]
        if not (names := [name for name in names if name in fills]):
            continue
        unused.difference_update(names)
        if (filled := column.filled(fills[names[0]])) is None:
            raise ValueError(
                f"The field {column.name!r} is {column.type}, so its nulls cannot become "
                f"{fills[names[0]]!r}. Give a value of its type, or replace them in an op."
            )
        columns[number] = filled
    if unused:
        name, names = min(unused), [column.name for column in columns[:50]]
        raise ValueError(f"fill= names {name!r}, but the fields are {names}. Use one of these.")
