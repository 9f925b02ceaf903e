"""A file or a URL of which only the parts are fetched that are read."""

import io
from typing import Any, BinaryIO, cast

from ringload.sources.io import _remote
from ringload.sources.io._objects import RemoteObject

_BUFFER_BYTES = 8 << 20


class _RemoteFile(io.RawIOBase):
    """Each read is one request, with retries."""

    def __init__(self, url: str, options: Any, size: int | None) -> None:
        self._remote, self._at = RemoteObject(url, options), 0
        self._size = self._remote.size() if size is None else size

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
        content = self._remote.read(self._at, end)[: end - self._at] if self._at < end else b""
        self._at += len(content)
        return content

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)


def open_buffered(path: str, options: Any) -> io.BufferedReader:
    """For reading from front to back."""
    if _remote.is_url(path):
        return io.BufferedReader(_RemoteFile(path, options, None), _BUFFER_BYTES)
    return open(path, "rb")


def open_ranges(path: str, options: Any, size: int | None = None) -> BinaryIO:
    """A known `size` saves a request."""
    if _remote.is_url(path):
        return cast(BinaryIO, _RemoteFile(path, options, size))
    return open(path, "rb")
