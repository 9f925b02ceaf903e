"""A Hugging Face `Dataset`, read from its memory map, with the values that it gives itself."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ringload._core._columns import Allocate, Ragged, Texts
from ringload._core._fingerprints import digest_of
from ringload._core._indexed import IndexedSource, Reader
from ringload._native.columns import Kind
from ringload._native.leaves import Array
from ringload.sources.tables._column import Column, columns_of
from ringload.sources.tables._fields import Fields
from ringload.sources.tables._mapped import MappedRows
from ringload.sources.tables._pyarrow import pa
from ringload.sources.tables._schemas import Schema, class_names_in
from ringload.sources.tables._types import axes_of, is_any, plain_type

# By format, the columns of which only `datasets` knows what it makes.
_CONVERTED = {None: (), "torch": (Kind.OBJECT,), "numpy": (Kind.OBJECT, Kind.TEXT, Kind.BYTES)}


def is_dataset(source: Any) -> bool:
    return isinstance(source, getattr(sys.modules.get("datasets"), "Dataset", ()))


def is_formatted(dataset: Any) -> bool:
    """Whether it changes its rows on the way out."""
    is_as_made = type(dataset) is sys.modules["datasets"].Dataset
    return dataset.format["type"] is not None or not is_as_made


def shown_columns(dataset: Any) -> list[str]:
    """Those that its format lets through."""
    form = dataset.format
    names: list[str] = dataset.column_names
    shown = set(names if form["output_all_columns"] else form["columns"])
    return [name for name in names if name in shown]


def schema_of(dataset: Any, choice: dict[str, str] | None) -> Schema:
    schema = Schema(choice)
    schema.add(
        "The data set", dataset.data.table.select(shown_columns(dataset)).schema.remove_metadata()
    )
    schema.class_names = class_names_in(dataset.features.to_dict())
    return schema


def rows_of(dataset: Any, fields: Fields) -> MappedRows:
    """`select`, `shuffle` and `filter` leave the table as it is, and keep a list of its rows."""
    indices = None if dataset._indices is None else dataset._indices.table
    return MappedRows(dataset.data.table, fields, indices)


def stored_digests(dataset: Any) -> list[str]:
    """Of a few rows, before any transform."""
    schema = Schema(None)
    schema.add("The data set", dataset.data.table.schema.remove_metadata())
    return rows_of(dataset, Fields.of(schema)).digests()


def _is_decoded(feature: Any) -> bool:
    parts = feature.values() if isinstance(feature, dict) else [getattr(feature, "feature", None)]
    decodes = hasattr(feature, "decode_example") and getattr(feature, "decode", True)
    return bool(decodes) or any(_is_decoded(part) for part in parts if part is not None)


def _has_extension(kind: Any) -> bool:
    inner = (kind.field(number).type for number in range(kind.num_fields))
    return isinstance(kind, pa.BaseExtensionType) or any(map(_has_extension, inner))


class HubRows(IndexedSource):
    """Sample i is `dataset[i]`, by the format that the data set has when a worker starts.

    `choice` picks and renames fields. The image columns in `encoded` stay bytes.
    """

    _is_pytorch_style = True

    def __init__(
        self, dataset: Any, choice: dict[str, str] | None = None, encoded: tuple[str, ...] = ()
    ) -> None:
        self._dataset, self._choice, self._encoded = dataset, choice, encoded

    def __len__(self) -> int:
        return len(self._dataset)

    @property
    def pure(self) -> bool:  # type: ignore[override]
        return self.obstacle() is None

    def obstacle(self) -> str | None:
        """Why each sample has to come from the data set's own `__getitem__`."""
        dataset, form = self._dataset, self._dataset.format
        if type(dataset) is not sys.modules["datasets"].Dataset:
            return "it is of a subclass"
        if form["type"] == "custom":
            return "it has a transform"
        if form["type"] not in _CONVERTED:
            return f"it has the format {form['type']!r}"
        if form["type"] and (form["format_kwargs"] or form["output_all_columns"]):
            return "its format has options"
        if not (names := shown_columns(dataset)):
            return "it has no columns"
        features, schema = dataset.features, dataset.data.schema  # Each access makes a copy.
        for name, column in zip(names, self.columns(), strict=True):
            if name not in self._encoded and _is_decoded(features[name]):
                return f"it decodes the column {name!r}"
            if column.kind in _CONVERTED[form["type"]]:
                return f"its format converts the column {name!r}"
            if _has_extension(schema.field(name).type):
                return f"the column {name!r} has a type of its own"
        return None

    def _column(self, field: Any, form: str | None) -> Column:
        """In the types that its numbers have after `datasets` and the collation."""
        name, kind = field.name, plain_type(field)
        sizes, item = axes_of(kind)
        is_number = is_any(item, "integer floating boolean") and item != pa.uint64()
        is_simple = is_any(kind, "string binary") or name in self._encoded or is_number
        column = next(columns_of((name,), (name,), kind))
        if not is_simple or column.kind is Kind.OBJECT:
            return Column((name,), (name,), kind, Kind.OBJECT)
        if not is_number or pa.types.is_boolean(item) or (form == "numpy" and not sizes):
            return column
        wide = np.int64 if pa.types.is_integer(item) else np.float32 if form else np.float64
        return replace(column, dtype=np.dtype(wide))

    def columns(self) -> list[Column]:
        schema, form = self._dataset.data.schema, self._dataset.format["type"]
        return [self._column(schema.field(name), form) for name in shown_columns(self._dataset)]

    def open_reader(self) -> Reader:
        dataset, choice = self._dataset, self._choice

        def picked(sample: Any) -> Any:
            return sample if choice is None else {key: sample[n] for key, n in choice.items()}

        if self.obstacle():
            return Reader(lambda key: picked(dataset[key]), shared=True)
        rows, form = rows_of(dataset, fields := Fields(self.columns())), dataset.format["type"]
        numeric = [n for n, column in enumerate(fields.columns) if column.dtype is not None]
        finish, encoded = _finisher(form), self._encoded

        def read(key: Any) -> Any:
            if not isinstance(key, int | np.integer):
                return picked(dataset[key])
            values = rows.values(int(key))
            for number in numeric:
                if isinstance(value := values[number], np.ndarray | np.generic):
                    values[number] = finish(value)
                elif form and not encoded:  # A format has its own way with nulls.
                    return picked(dataset[key])
            return picked(fields.sample(values))

        def read_batch(indices: Array, allocate: Allocate) -> Any:
            columns = rows.columns(indices, allocate)
            if columns is None or not all(map(_is_plain, fields.columns, columns)):
                return None
            return picked(fields.sample(columns))

        in_bulk = not any(map(_holds_numbers_in_objects, fields.columns))
        return Reader(read, read_batch=read_batch if in_bulk else None)

    def _how_it_is_read(self) -> str:
        if obstacle := self.obstacle():
            return f"The data set is read row by row, through `datasets`, because {obstacle}."
        return "The data set is read in place."

    def _some_digests(self) -> list[str | None]:
        digests = stored_digests(self._dataset) if self._dataset.num_columns else []
        return [digest_of(each.encode() for each in digests[half::2]) for half in range(2)]


def _finisher(form: str | None) -> Callable[[Any], Any]:
    if form == "torch":
        import torch

        return lambda value: torch.from_numpy(np.asarray(value))
    if form == "numpy":
        return lambda value: np.asarray(value) if value.dtype == bool else value
    return lambda value: value.tolist()


def _holds_numbers_in_objects(column: Column) -> bool:
    return column.kind is Kind.OBJECT and not is_any(axes_of(column.type)[1], "string binary")


def _is_plain(column: Column, values: Any) -> bool:
    """No row of numbers has a null."""
    return column.dtype is None or isinstance(values, np.ndarray | Ragged | Texts)
