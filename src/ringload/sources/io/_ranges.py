"""A file or a URL of which only the parts are fetched that are read."""

import io
from typing import Any, BinaryIO, cast

from ringload.sources.io import _remote
from ringload.sources.io._objects import RemoteObject

_BUFFER_BYTES = 8 << 20


class RemoteFile(io.RawIOBase):
    """Each read is one request, with retries."""

    def __init__(self, remote: RemoteObject, size: int | None) -> None:
        self._remote, self._at = remote, 0
        self._size = remote.size() if size is None else size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(offset + (0, self._at, self._size)[whence], 0)
        return self._at

    def read(self, size: int = -1) -> bytes:
        end = self._size if size < 0 else min(self._at + size, self._size)
        content = self._between(self._at, end) if self._at < end else b""
        self._at += len(content)
        return content

    def _between(self, start: int, end: int) -> bytes:
        return self._remote.read(start, end)[: end - start]

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)


def open_buffered(path: str, options: Any) -> io.BufferedReader:
    """For reading from front to back."""
    if _remote.is_url(path):
        return io.BufferedReader(RemoteFile(RemoteObject(path, options), None), _BUFFER_BYTES)
    return open(path, "rb")


def open_ranges(path: str, options: Any, size: int | None = None) -> BinaryIO:
    """A known `size` saves a request."""
    if _remote.is_url(path):
        return cast(BinaryIO, RemoteFile(RemoteObject(path, options), size))
    return open(path, "rb")
