"""What the outer layer of a container says about the file's size.

Decoders take the end of a file for the end of its content, so most would not notice a cut.
"""

from collections.abc import Iterator
from typing import BinaryIO, Literal

_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"free", b"skip", b"wide", b"styp", b"sidx", b"moof")
_MATROSKA = b"\x1a\x45\xdf\xa3"
_MAX_CHUNKS = 100_000
_UNKNOWN_BYTES = 0x7F000000  # Programs that write to a pipe put about 2 or 4 GiB into the header.
_HEADER_BYTES = 64  # Some count a WAV's header as part of its data.
_OGG_HEADER_BYTES, _OGG_PAGE_BYTES = 27, 65_307
_ID3_HEADER_BYTES, _XING_HAS_FRAMES, _XING_HAS_BYTES = 10, 1, 2


def _read(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def _after_tag(file: BinaryIO) -> int:
    """An ID3 tag gives its size in four groups of seven bits."""
    head = _read(file, 0, _ID3_HEADER_BYTES)
    size = sum(byte << 7 * place for place, byte in enumerate(head[:5:-1]))
    return _ID3_HEADER_BYTES + size if head.startswith(b"ID3") else 0


def container_of(file: BinaryIO) -> str:
    """ "mp4", "matroska", "avi", "wav", "aiff", "flac", "ogg", "mp3", or "" for any other."""
    head = _read(file, _after_tag(file), 12)
    if head[4:8] in _MP4_BOXES:
        return "mp4"
    if head[:4] in (b"RIFF", b"RF64", b"FORM"):
        return {b"AVI ": "avi", b"WAVE": "wav", b"AIFF": "aiff", b"AIFC": "aiff"}.get(head[8:], "")
    known = {_MATROSKA: "matroska", b"fLaC": "flac", b"OggS": "ogg"}
    return known.get(head[:4], "mp3" if head[:2] >= b"\xff\xe0" else "")


def promised_bytes(file: BinaryIO, container: str, size: int) -> int:
    """The least size that the file must have, as far as that can be told."""
    if container == "mp4":
        return max((end for _, end in mp4_boxes(file, size)), default=0)
    if container == "matroska":
        return _end_of_segment(file)
    if container == "avi":  # Past 1 GB, more such chunks follow.
        return _end_of_chunk(file, 0, size, b"RIFF", "little")
    if container == "wav" and _read(file, 0, 4) == b"RF64":
        return int.from_bytes(_read(file, 28, 8), "little")
    if container == "wav":
        return _end_of_chunk(file, 12, size, b"data", "little") - _HEADER_BYTES
    if container == "aiff":
        return _end_of_chunk(file, 12, size, b"SSND", "big") - _HEADER_BYTES
    if container == "ogg":
        return _end_of_last_page(file, size)
    return _end_of_mp3(file) if container == "mp3" else 0


def mp4_boxes(file: BinaryIO, size: int) -> Iterator[tuple[bytes, int]]:
    """The type and the end of each known box at the top. Cameras append other things."""
    start = 0
    for _ in range(_MAX_CHUNKS):
        if start + 8 > size:
            return
        head = _read(file, start, 16)
        length = int.from_bytes(head[8:] if head[:4] == b"\0\0\0\1" else head[:4], "big")
        if length < 8:
            return
        start += length
        if head[4:8] in _MP4_BOXES:
            yield head[4:8], start


def _end_of_chunk(
    file: BinaryIO, start: int, size: int, name: bytes, order: Literal["little", "big"]
) -> int:
    end = 0
    for _ in range(_MAX_CHUNKS):
        if start + 8 > size:
            break
        head = _read(file, start, 8)
        length = int.from_bytes(head[4:], order)
        if length >= _UNKNOWN_BYTES or (end and head[:4] != name):
            break
        if head[:4] == name:
            end = start + 8 + length
        start += 8 + length + length % 2
    return end


def _end_of_segment(file: BinaryIO) -> int:
    """The header, then the segment. Each has a name of four bytes, and then its length.

    A length's leading zeros say how many more bytes it takes. All ones mean that it is unknown.
    """
    end = 0
    for _ in range(2):
        head = _read(file, end + 4, 8)
        if not head or not head[0]:
            return 0
        nbytes = 9 - head[0].bit_length()
        ones = (1 << 7 * nbytes) - 1
        if (length := int.from_bytes(head[:nbytes], "big") & ones) == ones:
            return 0
        end += 4 + nbytes + length
    return end


def _end_of_last_page(file: BinaryIO, size: int) -> int:
    """A page's header ends in a count of the lengths that follow it."""
    start = max(size - _OGG_PAGE_BYTES, 0)
    tail = _read(file, start, _OGG_PAGE_BYTES)
    if (page := tail.rfind(b"OggS\0")) < 0:
        return 0
    table = page + _OGG_HEADER_BYTES
    count = sum(tail[table - 1 : table])
    return start + table + count + sum(tail[table : table + count])


def _end_of_mp3(file: BinaryIO) -> int:
    """Most encoders begin with a Xing frame. Some of them count the tags in its size."""
    frame = _read(file, start := _after_tag(file), 64)
    if (at := max(frame.find(b"Xing"), frame.find(b"Info"))) < 0:
        return 0
    flags = int.from_bytes(frame[at + 4 : at + 8], "big")
    at += 12 if flags & _XING_HAS_FRAMES else 8
    nbytes = int.from_bytes(frame[at : at + 4], "big") if flags & _XING_HAS_BYTES else 0
    return nbytes - nbytes // 100 - 128 if nbytes > start else 0
