"""The headers of a tar archive: POSIX, GNU long names and PAX.

`tarfile` takes about as long for the two headers of a member as a small image takes to decode.
"""

from collections.abc import Iterator

from ringload._native import tar
from ringload.sources._bytes import MAX_RECORD_BYTES, Damage, ShardBytes

BLOCK = 512

_ZEROS = bytes(BLOCK)
_MAX_EXTENSION_BYTES = 1 << 20
_REGULAR, _WITHOUT_CONTENT = b"0\x007", b"123456"


def is_header(header: bytes) -> bool:
    return tar.header(header) is not None


def _exactly(content: ShardBytes, count: int) -> bytes:
    if len(data := content.read(count)) < count:
        raise Damage("the archive is cut off")
    return data


def skip(content: ShardBytes, count: int) -> None:
    for done in range(0, count, 1 << 20):
        _exactly(content, min(count - done, 1 << 20))


def members(content: ShardBytes) -> Iterator[tuple[str, int]]:
    """The name and size of each regular file. The caller reads or skips exactly its content."""
    ended = False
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
        if kind not in b"gK":
            name = extended.get(b"path", name)
            if (digits := extended.get(b"size")) is not None:
                if not digits.isdigit() or len(digits) > 30:
                    raise Damage("an extended header is invalid")
                size = int(digits)
            if kind == ord("S") or b"GNU.sparse" in b" ".join(extended):
                raise Damage(f"{name!r} is a sparse file, which is not supported")
            extended = {}
        size = 0 if kind in _WITHOUT_CONTENT else size
        if size > MAX_RECORD_BYTES:
            raise Damage(f"{name!r} has {size:,} bytes, and the limit is {MAX_RECORD_BYTES:,}")
        if kind in _REGULAR and not name.endswith(b"/"):
            yield name.decode("utf-8", "surrogateescape"), size
        else:
            skip(content, size)
        _exactly(content, -size % BLOCK)
