"""A table as the commands read it."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from ringload._core._errors import FormatError
from ringload._native.columns import Kind
from ringload.sources.tables._arrow import Arrow
from ringload.sources.tables._column import Column
from ringload.sources.tables.parquet._source import Parquet

_ROWS_TRIED = 100


def open_table(
    cls: type[Arrow] | type[Parquet], path: str, image_field: Any
) -> tuple[Any, str | None]:
    """Its nulls are filled. `image_field(sample)` names the field that is to be called "image"."""
    source = cls(path)
    columns: list[Column] = source._fields.columns
    image = None
    if any(column.kind is Kind.BYTES for column in columns):
        image = next(filter(None, map(image_field, _first_rows(source))), None)
    decoded = image or _media_column(columns)
    if left := [each.name for each in columns if each.has_media and each.path != (decoded,)]:
        warnings.warn(f"The cells of {', '.join(left)} are read, but not decoded.", stacklevel=2)
    names = {"image": image, image: "image"} if image else {}
    choice = {names.get(column.path[0], column.path[0]): column.path[0] for column in columns}
    fill = {
        ".".join([names.get(column.path[0], column.path[0]), *column.path[1:]]): _zero(column.dtype)
        for column in columns
        if column.dtype is not None
    }
    return cls(path, choice, fill=fill), "image" if image else decoded


def _media_column(columns: list[Column]) -> str | None:
    """The column of bytes that is called "video" or else "audio", if there is one."""
    paths = [column.path for column in columns if column.kind is Kind.BYTES]
    return next((name for name in ("video", "audio") if (name,) in paths), None)


def _first_rows(source: Any) -> Iterator[Any]:
    """Several, since some may be damaged, or null."""
    for index in range(min(len(source), _ROWS_TRIED)):
        with contextlib.suppress(FormatError, OSError, ValueError):
            yield source[index]


def _zero(dtype: np.dtype[Any]) -> Any:
    return np.zeros((), dtype)[()]
