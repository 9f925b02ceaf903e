"""One field of a table's samples: what becomes of its cells."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ringload._core._columns import dotted
from ringload._native.columns import Field, Kind
from ringload.sources.tables._links import ReadLink, holds_media, with_links, with_links_read
from ringload.sources.tables._pyarrow import ArrowData, ArrowType, pa
from ringload.sources.tables._types import (
    axes_of,
    converted,
    dtypes_of,
    is_any,
    is_list,
    is_media,
    storage_of,
)


@dataclass(frozen=True)
class Column:
    """A column of the table, or a part of a struct column."""

    path: tuple[str, ...]
    """In the sample."""
    stored_path: tuple[str, ...]
    type: ArrowType
    """It is plain."""
    kind: Kind
    dtype: np.dtype[Any] | None = None
    """Of its numbers, as the user gets them."""
    fill: Any = None
    has_media: bool = False

    @property
    def name(self) -> str:
        return dotted(self.path)

    @property
    def is_list(self) -> bool:
        return is_list(self.type)

    @property
    def is_ragged(self) -> bool:
        return self.dtype is not None and None in axes_of(self.type)[0]

    def filled(self, value: Any) -> "Column | None":
        """With that value for its nulls, if it can hold it."""
        if self.kind in (Kind.TEXT, Kind.BYTES):
            fits = isinstance(value, str if self.kind is Kind.TEXT else bytes)
            return replace(self, fill=value) if fits else None
        if self.dtype is None or np.ndim(value):
            return None
        with contextlib.suppress(TypeError, ValueError, OverflowError), np.errstate(all="ignore"):
            is_number = np.asarray(value).dtype.kind in "biuf"
            fill = np.asarray(value).astype(self.dtype)
            if self.dtype.kind in "mM":
                return None if is_number else replace(self, fill=fill)
            is_kept = np.isinf(fill) == np.isinf(value) if self.dtype.kind == "f" else fill == value
            return replace(self, fill=fill) if is_number and is_kept else None
        return None

    def native(self, read_link: ReadLink) -> Field:
        finish = functools.partial(self._finish, read_link)
        sizes, item = axes_of(self.type)
        if self.dtype is None or self.kind is Kind.OBJECT:
            fill = self.fill.encode() if isinstance(self.fill, str) else self.fill
            fill = None if self.kind is Kind.OBJECT else fill
            return Field(self.kind, np.dtype(np.uint8), (), fill, None, finish)
        raw, shape = _raw_dtype(item), tuple(size for size in sizes if size is not None)
        convert = None if raw == self.dtype else functools.partial(converted, item, self.dtype)
        fill = None if self.fill is None or convert else self._for_null().tobytes()
        return Field(self.kind, raw, shape, fill, convert, finish)

    def _for_null(self) -> Any:
        """A list is empty along each axis that may vary."""
        return np.full([size or 0 for size in axes_of(self.type)[0]], self.fill)[()]

    def _finish(self, read_link: ReadLink, value: Any) -> Any:
        if self.dtype is None:
            if value is None:
                return self.fill
            return with_links_read(value, read_link) if self.has_media else value
        if self.fill is None or isinstance(value, np.ndarray):
            return value
        if value is None:
            return self._for_null()
        value = _with_fill(value, axes_of(self.type)[0], self.fill.item())
        with contextlib.suppress(ValueError):  # Its rows differ in length.
            return np.array(value, self.dtype)
        return value

    def odd_value(self, cell: ArrowData, part: int) -> Any:
        """What only Python can express, as it goes to `finish`. `part` numbers its file."""
        if not cell.is_valid:
            return None
        if self.dtype is None:
            return with_links(cell.as_py(), self.type, part) if self.has_media else cell.as_py()
        while isinstance(cell, pa.ExtensionScalar | pa.DictionaryScalar):
            cell = cell.value
        array = self._rectangle(cell.values)
        return cell.as_py() if array is None else array

    def _rectangle(self, items: ArrowData) -> Any:
        """The numbers as an array, unless some are null or the lists differ in length."""
        shape, (sizes, item) = [len(items)], axes_of(self.type)
        while is_list((items := storage_of(items)).type) and not items.null_count:
            lengths = items.value_lengths().unique().to_pylist() or [0]
            if len(lengths) > 1:
                return None
            shape, items = [*shape, lengths[0]], items.flatten()
        if items.null_count or len(shape) != len(sizes):
            return None
        items = items.cast(pa.uint8() if pa.types.is_boolean(item) else item)
        raw = _raw_dtype(item)
        found = np.frombuffer(
            items.buffers()[1] or b"", raw, len(items), items.offset * raw.itemsize
        )
        assert self.dtype is not None
        return converted(item, self.dtype, found).reshape(shape)


def columns_of(
    path: tuple[str, ...], stored_path: tuple[str, ...], kind: ArrowType
) -> Iterator[Column]:
    """Of a plain type. A struct has one for each of its parts."""
    sizes, item = axes_of(kind)
    column = Column(path, stored_path, kind, Kind.OBJECT, has_media=holds_media(kind))
    if is_media(kind) or pa.types.is_binary(kind):
        yield replace(column, kind=Kind.BYTES)
    elif pa.types.is_string(kind):
        yield replace(column, kind=Kind.TEXT)
    elif pa.types.is_struct(kind) and _can_be_split(kind):
        for part in kind:
            yield from columns_of((*path, part.name), (*stored_path, part.name), part.type)
    elif (dtypes := dtypes_of(item)) is None:
        yield column
    elif None in sizes[1:] or 0 in sizes:
        yield replace(column, dtype=dtypes[1])
    else:
        yield replace(column, kind=Kind.RAGGED if None in sizes else Kind.FIXED, dtype=dtypes[1])


def _can_be_split(struct: ArrowType) -> bool:
    """pyarrow aborts if it has to pass a struct's nulls on to a part that has no bits for them."""
    parts = [part.type for part in struct]
    return bool(parts) and not any(is_any(part, "union run_end_encoded") for part in parts)


def _raw_dtype(item: ArrowType) -> np.dtype[Any]:
    dtypes = dtypes_of(item)
    assert dtypes is not None
    return dtypes[0]


def _with_fill(value: Any, sizes: list[int | None], fill: Any) -> Any:
    if not sizes:
        return fill if value is None else value
    items = [None] * (sizes[0] or 0) if value is None else value
    return [_with_fill(item, sizes[1:], fill) for item in items]
