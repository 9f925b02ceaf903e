"""The bytes of a shard, from a file or a URL, inflated if need be."""

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

from ringload._core._extras import require
from ringload._core._sharded import Block
from ringload._native.meter import Stage
from ringload.sources.io import _remote

MAX_RECORD_BYTES = 1 << 30

_STEP = 256 << 10  # What is inflated at once stays in the processor's cache.
_PLAIN_STEP = 32 << 10  # Anything larger is read straight into its block.

# ISA-L fails on a gzip header that comes in parts. Its extra field alone may have 64 KiB.
_HEADER_BYTES = 80 << 10

# The commands that unpack them. Without -m, lz4 makes a file only when run from a terminal.
_NOT_READ = {b"\x28\xb5\x2f\xfd": "zstd -d", b"\x04\x22\x4d\x18": "lz4 -d -m"}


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


def _inflater(head: bytes) -> Callable[[], Any] | None:
    gzip = head[:3] == b"\x1f\x8b\x08"
    if gzip or (len(head) > 1 and head[0] & 0x8F == 8 and (head[0] << 8 | head[1]) % 31 == 0):
        isal = require("isal.igzip_lib", "A compressed shard")
        flag = isal.DECOMP_GZIP if gzip else isal.DECOMP_ZLIB
        return functools.partial(isal.IgzipDecompressor, flag=flag)
    if head[:3] == b"BZh":
        return lambda: _standard_codec("bz2", "bzip2").BZ2Decompressor()
    if head[:6] == b"\xfd7zXZ\0":
        return lambda: _standard_codec("lzma", "xz").LZMADecompressor()
    command = _NOT_READ.get(head[:4])
    return functools.partial(_refuse, command) if command else None


def _refuse(command: str) -> None:
    raise Damage(f"it is compressed with {command.split()[0]}", f"Unpack it with `{command}`.")


def _inflated(chunks: Iterator[bytes], data: bytes, make: Callable[[], Any]) -> Iterator[bytes]:
    while data:  # One member each time round.
        inflater = make()
        while len(data) < _HEADER_BYTES and (more := next(chunks, b"")):
            data += more
        while not inflater.eof:
            ended = not data and inflater.needs_input and not (data := next(chunks, b""))
            try:
                with Stage("inflate"):
                    out, data = inflater.decompress(data, _STEP), b""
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


class ShardBytes:
    """A shard's content, front to back. `is_plain(head)` says that it needs no inflating."""

    def __init__(self, path: str, options: Any, is_plain: Callable[[bytes], bool]) -> None:
        self.path = path
        self.reopened = functools.partial(ShardBytes, path, options, is_plain)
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
        self._plain = None if make else self._file
        self._chunks = _inflated(chunks, head, make) if make else chunks
        self._rest = memoryview(b"" if make else head)

    def peek(self) -> memoryview:
        """The bytes at hand, which are none only at the end."""
        if not self._rest:
            chunk = self._plain.read(_PLAIN_STEP) if self._plain else next(self._chunks, b"")
            self._rest = memoryview(chunk)
        return self._rest

    def take(self, count: int) -> memoryview:
        """Up to `count` of the bytes at hand."""
        taken, self._rest = self.peek()[:count], self._rest[count:]
        return taken

    def read(self, count: int) -> bytes:
        """Fewer than `count` bytes only if the shard ends first."""
        if count <= len(rest := self._rest):
            self._rest = rest[count:]
            return rest[:count].tobytes()
        parts = []
        while count and (part := self.take(count)):
            parts.append(part)
            count -= len(part)
        return b"".join(parts)

    def append_to(self, block: Block, count: int) -> bool:
        """False if the shard ends first. Memory is taken only as the content arrives."""
        end = block._used + count
        while (before := block._used) < end:
            if self._plain and not self._rest and end - before >= _PLAIN_STEP:
                block._used += self._plain.readinto(block.space(min(end - before, 1 << 20))) or 0
            else:
                block._append(self.take(end - before))
            if block._used == before:
                return False
        return True

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._chunks = iter(())
