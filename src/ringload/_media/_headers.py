"""What the outer layer of a container says about the file's size.

Decoders take the end of a file for the end of its content, so most would not notice a cut.
"""

import struct
from collections.abc import Iterator
from typing import BinaryIO, Literal, NamedTuple

_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"free", b"skip", b"wide", b"styp", b"sidx", b"moof")
_MATROSKA = b"\x1a\x45\xdf\xa3"
_MAX_CHUNKS = 100_000
# Programs that write to a pipe put about 2 or 4 GiB into the header.
_UNKNOWN_LENGTHS = range(0x7F000000, 0x80001000), range(0xFF000000, 1 << 32)
_TS_PACKET_BYTES, _TS_SYNC = 188, b"G"
_HEADER_BYTES = 64  # Some count a WAV's header as part of its data.
_OGG_HEADER_BYTES, _OGG_PAGE_BYTES = 27, 65_307
_ID3_HEADER_BYTES, _ID3_V1_BYTES = 10, 128
_XING_HAS_FRAMES, _XING_HAS_BYTES = 1, 2


def _read(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def _after_tag(file: BinaryIO) -> int:
    """An ID3 tag gives its size in four groups of seven bits."""
    head = _read(file, 0, _ID3_HEADER_BYTES)
    size = sum(byte << 7 * place for place, byte in enumerate(head[:5:-1]))
    return _ID3_HEADER_BYTES + size if head.startswith(b"ID3") else 0


def container_of(file: BinaryIO) -> str:
    """Returns "mp4", "matroska", "avi", "ts", "wav", "aiff", "flac", "ogg", "mp3" or nothing."""
    head = _read(file, _after_tag(file), 12)
    if head[4:8] in _MP4_BOXES:
        return "mp4"
    if head[:4] in (b"RIFF", b"RF64", b"FORM"):
        return {b"AVI ": "avi", b"WAVE": "wav", b"AIFF": "aiff", b"AIFC": "aiff"}.get(head[8:], "")
    if (
        head[:1] == _TS_SYNC
        and _read(file, 0, 3 * _TS_PACKET_BYTES)[::_TS_PACKET_BYTES] == _TS_SYNC * 3
    ):
        return "ts"
    known = {_MATROSKA: "matroska", b"fLaC": "flac", b"OggS": "ogg"}
    return known.get(head[:4], "mp3" if head[:2] >= b"\xff\xe0" else "")


def promised_bytes(file: BinaryIO, container: str, size: int) -> int:
    """The least size that the file must have, as far as that can be told."""
    if container == "mp4":
        return max((end for _, end in mp4_boxes(file, size)), default=0)
    if container == "matroska":
        return _end_of_segment(file, size)
    if container == "avi":  # Past 1 GB, more such chunks follow.
        return _end_of_chunk(file, 0, size, b"RIFF", "little")
    if container == "wav" and _read(file, 0, 4) == b"RF64":
        return int.from_bytes(_read(file, 28, 8), "little")
    if container == "wav":
        return _end_of_chunk(file, 12, size, b"data", "little") - _HEADER_BYTES
    if container == "aiff":
        return _end_of_chunk(file, 12, size, b"SSND", "big") - _HEADER_BYTES
    if container == "ts":
        return size + -size % _TS_PACKET_BYTES
    if container == "ogg":
        return _end_of_last_page(file, size)
    return _end_of_mp3(file, size) if container == "mp3" else 0


def ends_in_a_hole(file: BinaryIO, container: str, size: int) -> bool:
    """Whether zeros stand where the container goes on, as in a download that is not finished."""
    if container not in ("avi", "mp4") or _read(file, max(size - 16, 0), 16) != bytes(16):
        return False
    if container == "mp4":  # Only in fragments does the index not lie in one piece.
        boxes = list(mp4_boxes(file, size))
        return any(kind == b"moof" for kind, _ in boxes) and boxes[-1][1] < size
    start, end = 12, _end_of_chunk(file, 0, size, b"RIFF", "little")
    for _ in range(_MAX_CHUNKS):
        if start + 8 > end or (head := _read(file, start, 8)) == bytes(8):
            break
        length = int.from_bytes(head[4:], "little")
        start += 12 if head[:4] == b"RIFF" else 8 + length + length % 2
    return start + 8 <= end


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
        if any(length in each for each in _UNKNOWN_LENGTHS) or (end and head[:4] != name):
            break
        if head[:4] == name:
            end = start + 8 + length
        start += 8 + length + length % 2
    return end


def _end_of_segment(file: BinaryIO, size: int) -> int:
    """The header, then the segment. Each has a name of four bytes, and then its length.

    A length's leading zeros say how many more bytes it takes. All ones mean that it is unknown.
    """
    end = 0
    for _ in range(2):
        if end > size:
            break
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


class Xing(NamedTuple):
    """What the first frame of most MP3s says of all. A figure that it lacks is 0."""

    frames: int = 0
    nbytes: int = 0


def xing_of(file: BinaryIO) -> Xing:
    frame = _read(file, _after_tag(file), 64)
    if (at := max(frame.find(b"Xing"), frame.find(b"Info"))) < 0 or len(frame) < at + 16:
        return Xing()
    flags, first, second = struct.unpack_from(">III", frame, at + 4)
    frames, nbytes = (first, second) if flags & _XING_HAS_FRAMES else (0, first)
    return Xing(frames, nbytes if flags & _XING_HAS_BYTES else 0)


def _end_of_mp3(file: BinaryIO, size: int) -> int:
    """Some encoders count the tags in the size, or are a little off."""
    nbytes = xing_of(file).nbytes
    slack = nbytes // 100 + _ID3_V1_BYTES
    return _after_tag(file) + nbytes - slack if nbytes and abs(nbytes - size) > slack else 0
