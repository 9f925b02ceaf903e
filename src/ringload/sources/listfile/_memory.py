"""Columns in memory as a table."""

import os
from typing import Any

import numpy as np

from ringload._core._errors import FormatError
from ringload._native.leaves import Kind, classify
from ringload.sources.listfile._table import (
    SAMPLE_ROWS,
    Column,
    Places,
    Table,
    is_id_name,
    is_image_name,
)


def from_columns(data: Any) -> Table:
    items = list(data.items())
    for key, values in items:
        if isinstance(values, str | bytes | dict | set) or not hasattr(values, "__len__"):
            raise TypeError(
                f"Column {key!r} is a {type(values).__name__}. Give a sequence, with an item for "
                "each sample."
            )
        if len(values) != len(items[0][1]):
            raise FormatError(
                f"Column {key!r} has {len(values):,} rows, but {items[0][0]!r} has "
                f"{len(items[0][1]):,}. Give every column one row for each sample."
            )
    if not items or not len(items[0][1]):
        raise FormatError("The columns have no rows. Check the filter that made them.")
    keys, columns = [key for key, _ in items], [_packed(str(key), values) for key, values in items]
    if (index := _names_in_index(data, columns)) is not None:
        keys, columns = [*keys, index.name], [*columns, index]
    return Table(columns, len(items[0][1]), Places(), keys)


def _names_in_index(data: Any, columns: list[Column]) -> Column | None:
    """A DataFrame's index, if it names the images. A label would otherwise be taken for a name."""
    index: Any = getattr(data, "index", None)
    if getattr(index, "nlevels", 0) != 1:
        return None
    name = str(index.name or "path")
    if any(c.holds_files() or c.name == name or is_image_name(c.name or "") for c in columns):
        return None
    named = index.name and (is_image_name(name) or is_id_name(name))
    if named or as_text(name, index[:SAMPLE_ROWS].tolist()).holds_files():
        return as_text(name, index.tolist())
    return None


def _packed(name: str, values: Any) -> Column:
    items = values.tolist() if hasattr(values, "tolist") else list(values)
    if classify(type(items[0])) is Kind.TENSOR:  # As text, "tensor(3)" would be a class.
        items = [item.tolist() if hasattr(item, "tolist") else item for item in items]
    if isinstance(items[0], list | tuple | np.ndarray):
        try:
            vectors = np.array(items)
        except ValueError:
            vectors = np.array([])
        if vectors.size and vectors.dtype.kind in "biuf":
            return Column(name, b"0\0" * len(items), vectors)
    return as_text(name, items)


def as_text(name: str | None, items: list[Any]) -> Column:
    tags = any(isinstance(item, list | tuple | set | np.ndarray) for item in items[:SAMPLE_ROWS])
    return Column(name, os.fsencode("\0".join(map(_text, items)) + "\0"), tags=tags)


def _text(item: Any) -> str:
    if isinstance(item, str):
        return item.replace("\0", "\n")  # Refused if the column is used.
    if isinstance(item, bytes | os.PathLike):
        return _text(os.fsdecode(item))
    if isinstance(item, list | tuple | set | np.ndarray):
        return "|".join(map(_text, item)) + "|"
    text = str(item)
    return "" if text in ("None", "nan", "<NA>", "NaT") else _text(text)
