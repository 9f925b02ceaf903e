"""Reading the files of a zip or a plain tar in place, by their offsets."""

import contextlib
import os
import struct
import zipfile
from collections.abc import Callable
from typing import Any, NamedTuple

from isal import isal_zlib

from ringload._core._errors import FormatError, StorageError
from ringload._core._fingerprints import content_digest
from ringload._native.files import MAX_FILE_BYTES, too_large
from ringload.sources.io import _remote
from ringload.sources.io._compression import Damage
from ringload.sources.io._objects import RemoteObject
from ringload.sources.io._open_files import OpenFiles
from ringload.sources.io._remote_files import ReadFile
from ringload.sources.io._services import Stamp

IN_TAR, LOCKED, LINK = -1, -2, -3  # In place of a zip's method of compression.
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # Its signature, and the lengths of two fields after it.
_HEADER_GUESS_BYTES = 512


class Member(NamedTuple):
    """In a zip, `offset` is that of its local header."""

    offset: int
    stored_bytes: int
    nbytes: int
    checksum: int
    method: int


def stamp_of(path: str, options: Any) -> Stamp:
    if not _remote.is_url(path):
        status = os.stat(path)
        return Stamp(status.st_size, str(status.st_mtime_ns))
    if len((remote := RemoteObject(path, options)).read(0, 1)) > 1:
        raise Damage("its server does not send parts of a file", "Download it, and pass its path.")
    assert remote.stamp
    return remote.stamp


class ArchivedFiles:
    """`table` has a `Member` for each sample. It pickles."""

    def __init__(self, path: str, options: Any, stamp: Stamp, table: Any) -> None:
        self._path, self._options, self._stamp, self._table = path, options, stamp, table
        self._is_local = not _remote.is_url(path)

    def open(self) -> ReadFile:
        if not self._is_local:
            remote = RemoteObject(self._path, self._options)
            remote.stamp = self._stamp
            return self._reader(lambda start, nbytes: remote.read(start, start + nbytes)[:nbytes])
        files = OpenFiles()
        return self._reader(lambda start, nbytes: files.read(self._path, start, nbytes))

    def _reader(self, read_at: Callable[[int, int], bytes]) -> ReadFile:
        def read(name: bytes, index: int) -> bytes:
            member = Member._make(self._table[index].tolist())
            if max(member.nbytes, member.stored_bytes) > MAX_FILE_BYTES:
                raise too_large(member.nbytes)
            try:
                if member.method != IN_TAR:
                    return self._unzipped(member, read_at)
                content = read_at(member.offset, member.nbytes)
            except (FormatError, OSError):
                self._require_unchanged()
                raise
            self._require_unchanged()  # A tar has no checksums.
            return content

        return read

    def _require_unchanged(self) -> None:
        if self._is_local and stamp_of(self._path, None) != self._stamp:
            raise StorageError(f"{self._path} has changed since it was opened. Make a new source.")

    def _unzipped(self, member: Member, read_at: Callable[[int, int], bytes]) -> bytes:
        offset, stored_bytes, nbytes, checksum, method = member
        with contextlib.suppress(struct.error, isal_zlib.error):  # type: ignore[arg-type]
            is_inside = 0 <= offset < self._stamp.size - stored_bytes
            guess = min(stored_bytes + _HEADER_GUESS_BYTES, self._stamp.size - offset)
            stored = read_at(offset, guess) if is_inside else b""
            signature, *lengths = _LOCAL_HEADER.unpack_from(stored)
            start = _LOCAL_HEADER.size + sum(lengths)
            if len(content := stored[start : start + stored_bytes]) < stored_bytes:
                is_inside = offset + start + stored_bytes <= self._stamp.size
                content = read_at(offset + start, stored_bytes) if is_inside else b""
            if method == zipfile.ZIP_DEFLATED:
                content = isal_zlib.decompressobj(-isal_zlib.MAX_WBITS).decompress(
                    content, nbytes + 1
                )
            if (signature, len(content), isal_zlib.crc32(content)) == (b"PK\3\4", nbytes, checksum):
                return content
        raise FormatError(f"It is damaged in {_remote.shown(self._path)}. Fetch the archive again.")

    def digest(self, index: int) -> str | None:
        """The same as of the unpacked file."""
        with contextlib.suppress(OSError, ValueError, FormatError, StorageError):
            return content_digest(self.open()(b"", index)) if self._is_local else None
        return None
