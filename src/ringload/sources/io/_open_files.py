"""Reading parts of many local files, of which a few stay open."""

import functools
import os
from collections.abc import Callable, Sequence

import numpy as np

from ringload._native.leaves import Array

_MAX_OPEN = 64


class _Descriptor:
    """It closes with its last reference, so no thread loses it in the middle of a read."""

    def __init__(self, path: str) -> None:
        self.number = -1
        self.number = os.open(path, os.O_RDONLY)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if self.number >= 0:
            close(self.number)


class OpenFiles:
    """One for each worker. Unlike a mapping, it takes no memory, and a cut file is an error."""

    def __init__(self) -> None:
        self._open = functools.lru_cache(_MAX_OPEN)(_Descriptor)
        self._rows = np.empty((0, 0), np.uint8)
        self._buffers: list[list[memoryview]] = []

    def read(self, path: str, offset: int, nbytes: int) -> bytes:
        """Any thread may call it."""
        file = self._open(path)
        content = os.pread(file.number, nbytes, offset)
        if len(content) < nbytes:
            raise _cut_short(path, offset + nbytes)
        return content

    def gather(self, paths: Sequence[str], offsets: Sequence[int], nbytes: int) -> Array:
        """A row of bytes from each place. They are good until the next call."""
        if self._rows.shape != (len(paths), nbytes):
            self._rows = np.empty((len(paths), nbytes), np.uint8)
            self._buffers = [[row.data] for row in self._rows]
        for path, offset, buffers in zip(paths, offsets, self._buffers, strict=True):
            file = self._open(path)
            if os.preadv(file.number, buffers, offset) < nbytes:
                raise _cut_short(path, offset + nbytes)
        return self._rows


def _cut_short(path: str, end: int) -> OSError:
    return OSError(
        f"{path} ends before byte {end:,}, so it has changed since it was opened. Restore it, or "
        "make a new source."
    )
