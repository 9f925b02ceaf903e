"""The headers of a tar archive: POSIX, GNU long names and PAX.

`tarfile` takes about as long for the two headers of a member as a small image takes to decode.
"""

import zlib
from collections.abc import Iterator

from ringload.sources._bytes import MAX_RECORD_BYTES, Damage, ShardBytes

BLOCK = 512

_ZEROS = bytes(BLOCK)
_MAX_EXTENSION_BYTES = 1 << 20
_REGULAR, _WITHOUT_CONTENT = b"0\x007", b"123456"


def _number(field: bytes) -> int:
    if field[:1] == b"\x80":
        return int.from_bytes(field[1:], "big")
    digits = field.partition(b"\0")[0].strip()
    if digits.strip(b"01234567"):
        raise Damage("a header is invalid, or this is no tar archive")
    return int(digits or b"0", 8)


def is_header(header: bytes) -> bool:
    if len(header) < BLOCK:
        return False
    # Adler-32's low half is 1 + the sum of the bytes, exactly so for up to 256 of them.
    parts = (header[:148], header[156:334], header[334:BLOCK])
    total = sum([(zlib.adler32(part) & 0xFFFF) - 1 for part in parts]) + 8 * ord(" ")
    try:
        return total == _number(header[148:156])
    except Damage:
        return False


def _pax(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 0
    while at < len(content) and content[at]:
        digits = content[at : at + 20].partition(b" ")[0]
        if not digits.isdigit() or not len(digits) < int(digits) <= len(content) - at:
            raise Damage("an extended header is invalid")
        key, equals, value = content[at + len(digits) + 1 : at + int(digits) - 1].partition(b"=")
        if not (key and equals):
            raise Damage("an extended header is invalid")
        yield key, value
        at += int(digits)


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
        if not is_header(header):
            raise Damage("a header is invalid, or this is no tar archive")
        kind, size = header[156], _number(header[124:136])
        if kind in b"xXL":
            if size > _MAX_EXTENSION_BYTES:
                raise Damage(f"an extended header has {size:,} bytes")
            data = _exactly(content, size + -size % BLOCK)[:size]
            long_name = kind == ord("L")
            extended.update({b"path": data.partition(b"\0")[0]} if long_name else _pax(data))
            continue
        name = header[:100].partition(b"\0")[0]
        if header[257:263] == b"ustar\0" and header[345]:
            name = header[345:500].partition(b"\0")[0] + b"/" + name
        if kind not in b"gK":
            name = extended.get(b"path", name)
            if (digits := extended.get(b"size")) is not None:
                if not digits.isdigit() or len(digits) > 30:
                    raise Damage("an extended header is invalid")
                size = int(digits)
            if kind == ord("S") or any(key.startswith(b"GNU.sparse") for key in extended):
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
