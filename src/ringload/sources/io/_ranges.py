"""A file or a URL of which only the parts are fetched that are read."""

import io
from typing import Any, BinaryIO, cast

from ringload._core._errors import FormatError
from ringload.sources.io import _remote


class _RemoteFile(io.RawIOBase):
    """Each read is one request, with retries."""

    def __init__(self, url: str, options: Any, size: int | None) -> None:
        self._url, self._at = url, 0
        self._system, self._path = _remote.locate(url, options)
        if size is None and (size := _remote.info(url, options).get("size")) is None:
            raise FormatError(
                f"The server does not say how large {_remote.shown(url)} is, so it cannot be read "
                "in parts. Download it, and pass its path."
            )
        self._size: int = size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        end, parts = self._size if size < 0 else min(self._at + size, self._size), []
        while self._at < end:
            part = _remote.fetch(self._url, self._system, self._path, self._size, self._at, end)
            parts.append(part[: end - self._at])
            self._at += len(parts[-1])
        return b"".join(parts)


def open_ranges(path: str, options: Any, size: int | None = None) -> BinaryIO:
    """A known `size` saves a request."""
    if _remote.is_url(path):
        return cast(BinaryIO, _RemoteFile(path, options, size))
    return open(path, "rb")
