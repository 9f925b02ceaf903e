"""The bytes of a shard, from a file or a URL, inflated if need be."""

import bz2
import functools
import lzma
from collections.abc import Callable, Iterator
from typing import Any

from ringload._native.meter import Stage, enter
from ringload.sources import _remote

MAX_RECORD_BYTES = 1 << 30

_STEP = 256 << 10  # What is inflated at once stays in the processor's cache.


class Damage(Exception):
    """What is wrong with a shard. The reader adds where."""


def _inflater(head: bytes) -> Callable[[], Any] | None:
    from isal import igzip_lib

    if head[:3] == b"\x1f\x8b\x08":
        return functools.partial(igzip_lib.IgzipDecompressor, flag=igzip_lib.DECOMP_GZIP)
    if len(head) > 1 and head[0] & 0x8F == 8 and (head[0] << 8 | head[1]) % 31 == 0:
        return functools.partial(igzip_lib.IgzipDecompressor, flag=igzip_lib.DECOMP_ZLIB)
    if head[:3] == b"BZh":
        return bz2.BZ2Decompressor
    return lzma.LZMADecompressor if head[:6] == b"\xfd7zXZ\0" else None


def _inflated(chunks: Iterator[bytes], data: bytes, make: Callable[[], Any]) -> Iterator[bytes]:
    while data:  # One member each time round.
        inflater = make()
        while not inflater.eof:
            ended = not data and inflater.needs_input and not (data := next(chunks, b""))
            caller = enter(Stage.INFLATE)
            try:
                out, data = inflater.decompress(data, _STEP), b""
            except Exception as error:
                raise Damage(f"its compressed data is invalid ({error})") from None
            finally:
                enter(caller, 0)
            if out:
                yield out
            elif ended and not inflater.eof:
                raise Damage("its compressed data is cut off")
        data = inflater.unused_data.lstrip(b"\0")
        while not data and (more := next(chunks, b"")):
            data = more.lstrip(b"\0")


class ShardBytes:
    """A shard's content, front to back. `is_plain(head)` says that it needs no inflating."""

    def __init__(self, path: str, options: Any, is_plain: Callable[[bytes], bool]) -> None:
        self._file = None if _remote.is_url(path) else open(path, "rb", buffering=0)  # noqa: SIM115
        chunks = (
            iter(functools.partial(self._file.read, _STEP), b"")
            if self._file
            else _remote.chunks(path, options)
        )
        head = b""
        while len(head) < 512 and (more := next(chunks, b"")):
            head += more
        make = None if is_plain(head) else _inflater(head)
        self.compressed = make is not None
        self._chunks = _inflated(chunks, head, make) if make else chunks
        self._rest = memoryview(b"" if make else head)

    def read_into(self, memory: memoryview) -> int:
        """Fill the start of `memory`. Returns how much, which is 0 only at the end."""
        if not self._rest:
            if self._file and not self.compressed and len(memory) >= 16 << 10:
                return self._file.readinto(memory) or 0
            small = self._file and not self.compressed  # A header, which a large member may follow.
            self._rest = memoryview(
                self._file.read(16 << 10) if self._file and small else next(self._chunks, b"")
            )
        count = min(len(memory), len(self._rest))
        memory[:count], self._rest = self._rest[:count], self._rest[count:]
        return count

    def fill(self, memory: memoryview) -> int:
        """Fill all of `memory`, unless the shard ends first."""
        have = 0
        while have < len(memory) and (count := self.read_into(memory[have:])):
            have += count
        return have

    def read(self, count: int) -> bytes:
        if count <= len(self._rest):
            content, self._rest = self._rest[:count], self._rest[count:]
            return bytes(content)
        memory = memoryview(bytearray(count))
        return bytes(memory[: self.fill(memory)])

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._chunks = iter(())
