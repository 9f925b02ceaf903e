"""JPEG and PNG files that have all their pixels, and something wrong after them."""

import re
import struct
import zlib
from collections.abc import Iterator

from ringload._native import image as native

PNG_START = b"\x89PNG\r\n\x1a\n"

_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_PNG_END = b"\0\0\0\0IEND\xae\x42\x60\x82"
# Where each pass of an interlaced PNG starts, and its steps, across and down.
_PASSES = [
    (0, 8, 0, 8),
    (4, 8, 0, 8),
    (0, 4, 4, 8),
    (2, 4, 0, 4),
    (0, 2, 2, 4),
    (1, 2, 0, 2),
    (0, 1, 1, 2),
]
# Two checksums and the end of the compressed data. Junk after an earlier cut could pass for pixels.
_MAX_MISSING_BYTES = 12

_is_text = re.compile(rb"[ -~\t\r\n]+").fullmatch


def with_proper_end(data: bytes) -> bytes | None:
    """A file with the same pixels and nothing wrong. None if pixels are missing or damaged."""
    if data.startswith(b"\xff\xd8\xff"):
        return _proper_jpeg(data)
    return _proper_png(data) if data.startswith(PNG_START + b"\0\0\0\rIHDR") else None


def _proper_jpeg(data: bytes) -> bytes | None:
    end = native.end_of_jpeg_pixels(data)
    # Zeros fill an unfinished download, and are valid codes. One after FF is the image's own.
    if end is not None and data.endswith(b"\0\0", 0, end):
        kept = data[:end].rstrip(b"\0")
        end = native.end_of_jpeg_pixels(kept + b"\0" * kept.endswith(b"\xff"))
    # So is text, such as a server's error page. libjpeg reads up to 8 bytes more than it uses.
    if end is None or _is_text(data, max(end - 20, 0), end - 8):
        return None
    return data[:end] + b"\xff\xd9"


def _chunks(data: bytes) -> Iterator[tuple[bytes, int, int, bool]]:
    """The kind, start and end of each, up to the first whose checksum does not hold."""
    start, sound, view = len(PNG_START), True, memoryview(data)
    while sound and start + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        end = start + 12 + length
        sound = data[end - 4 : end] == zlib.crc32(view[start + 4 : end - 4]).to_bytes(4, "big")
        if kind == b"IEND":
            return
        yield kind, start, end, sound
        start = end


def _proper_png(data: bytes) -> bytes | None:
    before: list[bytes] = []
    stream: list[bytes] = []
    after: list[bytes] = []
    needs_own_checksum = False
    for kind, start, end, sound in _chunks(data):
        if kind == b"IDAT" and (sound or _PNG_END not in data[start:]):
            stream.append(data[start + 8 : end - 4])
            needs_own_checksum = not (sound or 0 < end - len(data) <= _MAX_MISSING_BYTES)
        elif kind == b"IDAT":
            return None
        elif sound:
            (after if stream else before).append(data[start:end])
    if not stream or (needed := _filtered_bytes(data)) is None:
        return None
    inflater = zlib.decompressobj()
    try:
        rows = inflater.decompress(b"".join(stream), 2 * needed + (1 << 16))
    except zlib.error:
        return None
    if len(rows) < needed or (needs_own_checksum and not inflater.eof):
        return None
    chunk = b"IDAT" + zlib.compress(rows[:needed], 0)
    pixels = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return b"".join([PNG_START, *before, pixels, *after, _PNG_END])


def _filtered_bytes(png: bytes) -> int | None:
    width, height, depth, colour, interlaced = struct.unpack_from(">IIBB2xB", png, 16)
    native.check_pixels(width, height)
    if colour not in _PNG_CHANNELS or depth > 16:
        return None
    total = 0
    for left, across, top, down in _PASSES if interlaced else [(0, 1, 0, 1)]:
        if bits := len(range(left, width, across)) * depth * _PNG_CHANNELS[colour]:
            total += (1 + -(-bits // 8)) * len(range(top, height, down))
    return total
