"""Reading parts of many local files, of which a few stay open."""

import os
from collections.abc import Callable, Sequence

import numpy as np

from ringload._native.leaves import Array

_MAX_OPEN = 64


class OpenFiles:
    """One for each worker. Unlike a mapping, it takes no memory, and a cut file is an error."""

    def __init__(self) -> None:
        self._fds: dict[str, int] = {}
        self._rows = np.empty((0, 0), np.uint8)
        self._buffers: list[list[memoryview]] = []

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        for fd in self._fds.values():
            close(fd)

    def _open(self, path: str) -> int:
        if len(self._fds) >= _MAX_OPEN:
            os.close(self._fds.pop(next(iter(self._fds))))
        fd = self._fds[path] = os.open(path, os.O_RDONLY)
        return fd

    def read(self, path: str, offset: int, nbytes: int) -> bytes:
        content = os.pread(self._fds.get(path) or self._open(path), nbytes, offset)
        if len(content) < nbytes:
            raise _cut_short(path, offset + nbytes)
        return content

    def gather(self, paths: Sequence[str], offsets: Sequence[int], nbytes: int) -> Array:
        """A row of bytes from each place. They are good until the next call."""
        if self._rows.shape != (len(paths), nbytes):
            self._rows = np.empty((len(paths), nbytes), np.uint8)
            self._buffers = [[row.data] for row in self._rows]
        fds = self._fds
        for path, offset, buffers in zip(paths, offsets, self._buffers, strict=True):
            if os.preadv(fds.get(path) or self._open(path), buffers, offset) < nbytes:
                raise _cut_short(path, offset + nbytes)
        return self._rows


def _cut_short(path: str, end: int) -> OSError:
    return OSError(
        f"{path} ends before byte {end:,}, so it has changed since it was opened. Restore it, or "
        "make a new source."
    )
