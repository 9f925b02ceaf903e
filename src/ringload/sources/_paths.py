"""Many paths in two arrays.

A list of strings would be copied into every worker page by page, as reading it changes the
reference counts.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np

from ringload._batch._leaves import Array
from ringload._native.files import read_ahead


class Paths(Sequence[str]):
    """Path i is `root`, then `names[starts[i]:ends[i]]`; an absolute name stands alone."""

    def __init__(self, root: bytes, names: bytes, starts: Array, ends: Array) -> None:
        self._root, self._names = os.path.join(root, b""), names
        self._starts, self._ends = starts, ends

    @classmethod
    def pack(cls, root: bytes, names: Sequence[bytes]) -> "Paths":
        bounds = np.zeros(len(names) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, names), np.int64, len(names)), out=bounds[1:])
        return cls(root, b"".join(names), bounds[:-1], bounds[1:])

    @classmethod
    def terminated(cls, root: bytes, names: bytes) -> "Paths":
        """From names that each end in a NUL."""
        ends = np.flatnonzero(np.frombuffer(names, np.uint8) == 0)
        return cls(root, names, np.concatenate(([0], ends[:-1] + 1)), ends)

    def encoded(self, index: int) -> bytes:
        name = self._names[self._starts.item(index) : self._ends.item(index)]
        return name if name[:1] == b"/" else self._root + name

    def read_ahead(self, index: int) -> None:
        read_ahead(self.encoded(index))

    def identity(self) -> Iterator[bytes]:
        """The names of evenly spaced rows, without the folders that a move would change."""
        for row in range(0, len(self), len(self) // 10_000 + 1):
            name = self._names[self._starts.item(row) : self._ends.item(row)]
            yield (os.path.basename(name) if name[:1] == b"/" else name) + b"\0"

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
