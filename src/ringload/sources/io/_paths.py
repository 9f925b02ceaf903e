"""Many paths in two arrays.

A list of strings would be copied into every worker page by page, as reading it changes the
reference counts.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np

from ringload._core._fingerprints import digest_of, spread
from ringload._native.files import PathTable, read_ahead
from ringload._native.leaves import Array

_STEP_BYTES = 1 << 16


class Paths(Sequence[str]):
    """`count` names, each ended by a NUL, below `root`. An absolute name stands alone.

    With `rerooted`, the names were absolute until a prefix was taken off them.
    """

    _rerooted = False

    def __init__(self, root: str, names: bytes, count: int, rerooted: bool = False) -> None:
        self._rerooted = rerooted
        self._root, self._names = os.path.join(os.fsencode(root), b""), names
        bounds = np.zeros(count + 1, np.min_scalar_type(len(names)))
        data, row = np.frombuffer(names, np.uint8), 1
        for start in range(0, len(data), _STEP_BYTES):  # A mask of them all would double them.
            ends = np.flatnonzero(data[start : start + _STEP_BYTES] == 0)
            bounds[row : row + len(ends)] = ends + (start + 1)
            row += len(ends)
        self._starts, self._stops = bounds[:-1], bounds[1:]

    def table(self) -> PathTable:
        return PathTable(self._root, self._names, self._starts, self._stops)

    def encoded(self, index: int) -> bytes:
        return self.table()(index)

    def read_ahead(self, index: int) -> None:
        read_ahead(self.encoded(index))

    def identity(self) -> Iterator[bytes]:
        """The names of evenly spaced rows, without the folders that a move would change."""
        for row in range(0, len(self), len(self) // 10_000 + 1):
            name = self._names[self._starts.item(row) : self._stops.item(row) - 1]
            yield (os.path.basename(name) if self._rerooted or name[:1] == b"/" else name) + b"\0"

    def content(self, labels: Array | None) -> str:
        """A digest of all names, without the folder that they share, and of their labels."""
        shared = self._names[: self._names.rfind(b"/", 0, self._stops.item(0)) + 1]
        while shared and self._names.count(b"\0" + shared) < len(self) - 1:
            shared = shared[: shared.rfind(b"/", 0, -1) + 1]
        names = self._names[len(shared) :].replace(b"\0" + shared, b"\0") if shared else self._names
        return digest_of([names, b"" if labels is None else np.ascontiguousarray(labels)])

    def some(self) -> list[str]:
        return [self[row] for row in spread(len(self))]

    def __len__(self) -> int:
        return len(self._starts)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice | Iterable[int]) -> list[str]: ...
    def __getitem__(self, index: Any) -> str | list[str]:
        if isinstance(index, int | np.integer):
            return os.fsdecode(self.encoded(int(index)))
        return [self[row] for row in np.arange(len(self))[index]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self):,} paths" + (f", from {self[0]!r}>" if self else ">")
