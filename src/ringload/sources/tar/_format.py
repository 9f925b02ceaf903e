"""The headers of a tar archive: POSIX, GNU long names and PAX.

`tarfile` takes about as long for the two headers of a member as a small image takes to decode.
"""

from collections.abc import Iterator

from ringload._native import tar
from ringload.sources.io._bytes import MAX_RECORD_BYTES, ShardBytes
from ringload.sources.io._compression import Damage

BLOCK = 512

_ZEROS = bytes(BLOCK)
_MAX_EXTENSION_BYTES = 1 << 20
_WITHOUT_CONTENT = b"123456"
_IRREGULAR = b"12346S"  # Links, devices, pipes and sparse files.
_NO_FILE = b"5DVNgK"  # Folders, labels, and what belongs to other headers.
_SPARSE_MAP_GOES_ON, _SPARSE_EXTENSION_GOES_ON = 482, 504


def is_header(header: bytes) -> bool:
    return tar.header(header) is not None


def _exactly(content: ShardBytes, count: int) -> bytes:
    if len(data := content.read(count)) < count:
        raise Damage("the archive is cut off")
    return data


def skip(content: ShardBytes, count: int) -> None:
    for done in range(0, count, 1 << 20):
        _exactly(content, min(count - done, 1 << 20))


class Members:
    """Gives the name and size of each file. The caller reads or skips exactly its content.

    An irregular one has the size 0 here, and its number among those comes third. The headers of the
    latest file begin at `start`, behind so many `irregulars`.
    """

    def __init__(self, content: ShardBytes, start: int = 0, irregulars: int = 0) -> None:
        self._content, self.start, self.irregulars = content, start, irregulars
        self._has_jumped = False
        self.folders: list[str] = []

    def jump(self, start: int) -> None:
        """In place of reading the latest file's content, go on with later headers."""
        self._content.seek(start)
        self._has_jumped = True

    def __iter__(self) -> Iterator[tuple[str, int, int | None]]:
        content, ended = self._content, False
        content.seek(self.start)
        extended: dict[bytes, bytes] = {}
        while (header := content.read(BLOCK)) or not ended:
            if ended := header == _ZEROS or (ended and not header.strip(b"\0")):
                continue  # Another archive may follow.
            if len(header) < BLOCK:
                raise Damage("the archive is cut off")
            if (fields := tar.header(header)) is None:
                raise Damage("a header is invalid, or this is no tar archive")
            kind, size, name = fields
            if kind in b"xXL":
                if size > _MAX_EXTENSION_BYTES:
                    raise Damage(f"an extended header has {size:,} bytes")
                data = _exactly(content, size + -size % BLOCK)[:size]
                found = {b"path": data.partition(b"\0")[0]} if kind == ord("L") else tar.pax(data)
                if found is None:
                    raise Damage("an extended header is invalid")
                extended |= found
                continue
            sparse = False
            if extended and kind not in b"gK":
                name = extended.get(b"path", name)
                if (digits := extended.get(b"size")) is not None:
                    if not digits.isdigit() or len(digits) > 30:
                        raise Damage("an extended header is invalid")
                    size = int(digits)
                if sparse := b"GNU.sparse" in b" ".join(extended):
                    name = extended.get(b"GNU.sparse.name", name)
                extended = {}
            size = 0 if kind in _WITHOUT_CONTENT else size
            if size > MAX_RECORD_BYTES:
                raise Damage(f"{name!r} has {size:,} bytes, and the limit is {MAX_RECORD_BYTES:,}")
            if sparse or kind in _IRREGULAR:
                goes_on = kind == ord("S") and header[_SPARSE_MAP_GOES_ON]
                while goes_on:
                    goes_on = _exactly(content, BLOCK)[_SPARSE_EXTENSION_GOES_ON]
                skip(content, size)
                yield name.decode("utf-8", "surrogateescape"), 0, self.irregulars
                self.irregulars += 1
            elif kind in _NO_FILE or name.endswith(b"/"):
                if kind == ord("5") or name.endswith(b"/"):
                    self.folders.append(name.decode("utf-8", "surrogateescape"))
                skip(content, size)
            elif kind == ord("M"):
                raise Damage(
                    f"{name!r} began in another volume", "Pack the files without `tar -M`."
                )
            else:  # POSIX says to take an unknown kind for a regular file.
                yield name.decode("utf-8", "surrogateescape"), size, None
            if self._has_jumped:
                self._has_jumped, size = False, 0
            _exactly(content, -size % BLOCK)
            if not extended:
                self.start = content.offset
