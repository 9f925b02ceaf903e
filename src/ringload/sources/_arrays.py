"""Rows of arrays in memory, or mapped from files."""

import mmap
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ringload._core._fingerprints import described, some_rows
from ringload._core._indexed import IndexedSource, Reader
from ringload._native.leaves import Array, Kind, classify, from_tensor
from ringload._native.samples import ColumnRows, realize


class Arrays(IndexedSource):
    """A source whose samples are the rows of arrays.

    Sample i is `{name: array[i]}`, with a field for each array. No array is copied whole or written
    to.

    Args:
        arrays: A dict of values that all have the same length. A value may be a NumPy array, a
            memory map, a CPU tensor, or a sequence with an item for each sample, such as a list of
            rows of different lengths.
    """

    pure = True

    def __init__(self, arrays: Mapping[Any, Any]) -> None:
        if not hasattr(arrays, "keys") or not (names := list(arrays.keys())):
            raise TypeError('Arrays takes a dict of arrays, such as {"x": x, "y": y}.')
        self._columns = {name: _column(name, arrays[name]) for name in names}
        first = len(self)
        for name, column in self._columns.items():
            if len(column) != first:
                raise ValueError(
                    f"Field {name!r} has {len(column):,} rows, but {names[0]!r} has {first:,}. "
                    "Give every array one row for each sample, along its first axis."
                )

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def __getitem__(self, index: int) -> dict[Any, Any]:
        sample: dict[Any, Any] = realize(ColumnRows(self._columns)(operator.index(index)), True)
        return sample

    def _read_rows(self, rows: Array, outs: Sequence[Array]) -> None:
        for column, out in zip(self._columns.values(), outs, strict=True):
            if column.flags.c_contiguous and column.flags.aligned and column.dtype == out.dtype:
                column.take(rows, 0, out, "clip")  # Any other mode goes through a buffer.
            else:  # `take` would first copy the whole array.
                out[...] = column[rows]

    def _state_identity(self) -> Iterator[bytes]:
        for column in self._columns.values():
            if isinstance(column, np.ndarray | list | tuple):
                yield from some_rows(column)

    def data_fingerprint(self) -> str:
        return ascii([described(column) for column in self._columns.values()])

    def open_reader(self) -> Reader:
        numeric = all(
            isinstance(column, np.ndarray) and column.dtype.kind in "biufc"
            for column in self._columns.values()
        )
        read_rows = self._read_rows if numeric else None
        return Reader(ColumnRows(self._columns), shared=True, read_rows=read_rows)

    def __getstate__(self) -> dict[Any, Any]:
        columns = {name: _by_reference(column) for name, column in self._columns.items()}
        return {**vars(self), "_columns": columns}

    def __setstate__(self, state: dict[Any, Any]) -> None:
        vars(self).update(state if "_columns" in state else {"_columns": state})


def _column(name: Any, value: Any) -> Any:
    if classify(type(value)) is Kind.TENSOR:
        value = from_tensor(value)
    elif isinstance(value, np.ndarray) or hasattr(value, "to_numpy"):
        value = np.asarray(value)  # A Series would be indexed by its labels.
    if isinstance(value, str | bytes | Mapping) or not getattr(
        value, "ndim", hasattr(value, "__len__")
    ):
        raise TypeError(
            f"Field {name!r} is a single {type(value).__name__}. Give it a row for each sample."
        )
    return value


class _MappedView:
    """Pickles a view of a memory-mapped file as its place in that file."""

    def __init__(self, *place: Any) -> None:
        self._place = place

    def __reduce__(self) -> tuple[Any, ...]:
        return _map_view, self._place


def _map_view(path: str, offset: int, shape: Any, dtype: Any, strides: Any) -> Array:
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, "r"), offset, strides)


def _by_reference(column: Any) -> Any:
    root = column
    while isinstance(root, np.ndarray) and isinstance(root.base, np.ndarray):
        root = root.base
    if not (isinstance(root, np.memmap) and isinstance(root.base, mmap.mmap)):
        return column
    if root.filename is None or root.mode == "c":  # The file does not hold its content.
        return column
    offset = root.offset + column.ctypes.data - root.ctypes.data
    return _MappedView(str(root.filename), offset, column.shape, column.dtype, column.strides)
