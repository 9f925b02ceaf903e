"""A table as the commands read it."""

import contextlib
from typing import Any

import numpy as np

from ringload._core._errors import FormatError
from ringload._native.columns import Kind
from ringload.sources.tables._arrow import Arrow
from ringload.sources.tables._column import Column
from ringload.sources.tables.parquet._source import Parquet


def open_table(cls: type[Arrow] | type[Parquet], path: str, image_field: Any) -> tuple[Any, bool]:
    """Its nulls are filled. `image_field(sample)` names the field that is to be called "image"."""
    source = cls(path)
    columns: list[Column] = source._fields.columns
    image = None
    if any(column.kind is Kind.BYTES for column in columns):
        for index in (0, -1):  # The first may be damaged, or null.
            with contextlib.suppress(FormatError, OSError, ValueError):
                image = image or image_field(source[index])
    names = {"image": image, image: "image"} if image else {}
    choice = {names.get(column.path[0], column.path[0]): column.path[0] for column in columns}
    fill = {
        ".".join([names.get(column.path[0], column.path[0]), *column.path[1:]]): _zero(column.dtype)
        for column in columns
        if column.dtype is not None
    }
    return cls(path, choice, fill=fill), bool(image)


def _zero(dtype: np.dtype[Any]) -> Any:
    return np.zeros((), dtype)[()]
