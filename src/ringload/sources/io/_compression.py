"""Telling how a shard is compressed from its first bytes, and inflating it."""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ringload._core._extras import require
from ringload._native.meter import Stage

STEP = 256 << 10  # What is inflated at once stays in the processor's cache.

# ISA-L fails on a gzip header that comes in parts. Its extra field alone may have 64 KiB.
_HEADER_BYTES = 80 << 10

_LZ4, _ZSTD, _ZSTD_SKIPPABLE = b"\x04\x22\x4d\x18", b"\x28\xb5\x2f\xfd", b"\x2a\x4d\x18"
_ZSTD_WINDOW_LOG = 31  # The most that `zstd --long` writes.
_ZSTD_SINGLE_SEGMENT = 0x20


class Damage(Exception):
    """What is wrong with a shard. The reader adds where."""

    def __init__(
        self, problem: str, remedy: str = "Fetch or write the file again, or leave it out."
    ) -> None:
        super().__init__(problem)
        self.remedy = remedy


def _standard_codec(module: str, program: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise Damage(
            f"it is compressed with {program}, and this Python was built without {module}",
            f"Unpack it with `{program} -d`, or use another Python.",
        ) from None


def inflater_for(head: bytes) -> Callable[[], Any] | None:
    gzip = head[:3] == b"\x1f\x8b\x08"
    if gzip or (len(head) > 1 and head[0] & 0x8F == 8 and (head[0] << 8 | head[1]) % 31 == 0):
        isal = require("isal.igzip_lib", "A compressed shard")
        flag = isal.DECOMP_GZIP if gzip else isal.DECOMP_ZLIB
        return functools.partial(isal.IgzipDecompressor, flag=flag)
    if head[:3] == b"BZh":
        return lambda: _standard_codec("bz2", "bzip2").BZ2Decompressor()
    if head[:6] == b"\xfd7zXZ\0":
        return lambda: _standard_codec("lzma", "xz").LZMADecompressor()
    if head[:4] == _ZSTD or (head[1:4] == _ZSTD_SKIPPABLE and head[0] >> 4 == 5):
        zstd = _zstd()
        options = {zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_LOG}
        return functools.partial(zstd.ZstdDecompressor, options=options)
    return _refuse_lz4 if head[:4] == _LZ4 else None


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        return _standard_codec("compression.zstd", "zstd")
    return require("backports.zstd", "A shard compressed with zstd", "zstd")


def _refuse_lz4() -> None:
    # Without -m, lz4 makes a file only when run from a terminal.
    raise Damage("it is compressed with lz4", "Unpack it with `lz4 -d -m`.")


def window_bytes(head: bytes) -> int:
    """How much of its output the first frame of a zstd file may refer back to. Else 0."""
    if head[:4] != _ZSTD or len(head) < 14:
        return 0
    if not head[4] & _ZSTD_SINGLE_SEGMENT:
        return 1 << 10 + (head[5] >> 3)
    start = 5 + (0, 1, 2, 4)[head[4] & 3]  # Behind the dictionary's id lies the content's size.
    return int.from_bytes(head[start : start + (1 << (head[4] >> 6))], "little")


def inflated(chunks: Iterator[bytes], data: bytes, make: Callable[[], Any]) -> Iterator[bytes]:
    while data:  # One member each time round.
        inflater = make()
        while len(data) < _HEADER_BYTES and (more := next(chunks, b"")):
            data += more
        while not inflater.eof:
            ended = not data and inflater.needs_input and not (data := next(chunks, b""))
            try:
                with Stage("inflate"):
                    out, data = inflater.decompress(data, STEP), b""
            except MemoryError:
                raise
            except Exception as error:
                raise Damage(f"its compressed data is invalid ({error})") from None
            if out:
                yield out
            elif ended and not inflater.eof:
                raise Damage("its compressed data is cut off")
        data = inflater.unused_data.lstrip(b"\0")
        while not data and (more := next(chunks, b"")):
            data = more.lstrip(b"\0")
