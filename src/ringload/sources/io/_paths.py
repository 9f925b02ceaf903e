"""Many paths in two arrays.

A list of strings would be copied into every worker page by page, as reading it changes the
reference counts.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np

from ringload._core._fingerprints import digest_of
from ringload._native.files import PathTable
from ringload._native.leaves import Array
from ringload.sources.io import _remote

_STEP_BYTES = 1 << 16


class Paths(Sequence[str]):
    """`count` names, each ended by a NUL, below `root`. An absolute name or a URL stands alone.

    With `rerooted`, the names were absolute until a prefix was taken off them.
    """

    _rerooted = has_urls = False

    def __init__(self, root: str, names: bytes, count: int, rerooted: bool = False) -> None:
        self._rerooted, self.has_urls = rerooted, b"://" in names
        self._root, self._names = os.path.join(os.fsencode(root), b""), names
        bounds = np.zeros(count + 1, np.min_scalar_type(len(names)))
        data, row = np.frombuffer(names, np.uint8), 1
        for start in range(0, len(data), _STEP_BYTES):  # A mask of them all would double them.
            ends = np.flatnonzero(data[start : start + _STEP_BYTES] == 0)
            bounds[row : row + len(ends)] = ends + (start + 1)
            row += len(ends)
        self._starts, self._stops = bounds[:-1], bounds[1:]

    def table(self, is_rooted: bool = True) -> PathTable:
        return PathTable(self._root * is_rooted, self._names, self._starts, self._stops)

    def _name(self, index: int) -> bytes:
        return self.table(False)(index)

    def _lasting(self, name: bytes) -> bytes:
        """A URL's signature is renewed while its object stays."""
        return os.fsencode(_remote.unsigned(os.fsdecode(name))) if self.has_urls else name

    def identity(self) -> Iterator[bytes]:
        """The names of evenly spaced rows, without the folders that a move would change."""
        for name in map(self.table(False), range(0, len(self), len(self) // 10_000 + 1)):
            name = self._lasting(name)
            yield (os.path.basename(name) if self._rerooted or name[:1] == b"/" else name) + b"\0"

    def content(self, labels: Array | None) -> str:
        """A digest of all names, without the folder that they share, and of their labels."""
        names = self._names
        if self.has_urls and (b"?" in names or b"@" in names):
            names = b"\0".join(map(self._lasting, names.split(b"\0")))
        shared = names[: names.rfind(b"/", 0, names.index(0)) + 1]
        while shared and names.count(b"\0" + shared) < len(self) - 1:
            shared = shared[: shared.rfind(b"/", 0, -1) + 1]
        names = names[len(shared) :].replace(b"\0" + shared, b"\0") if shared else names
        return digest_of([names, b"" if labels is None else np.ascontiguousarray(labels)])

    def __len__(self) -> int:
        return len(self._starts)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice | Iterable[int]) -> list[str]: ...
    def __getitem__(self, index: Any) -> str | list[str]:
        if isinstance(index, int | np.integer):
            if self.has_urls and _remote.is_url(url := os.fsdecode(self._name(int(index)))):
                return url
            return os.fsdecode(self.table()(int(index)))
        return [self[row] for row in np.arange(len(self))[index]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self):,} paths" + (f", from {_remote.shown(self[0])!r}>" if self else ">")
