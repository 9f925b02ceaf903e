"""The bytes of a shard, from a file or a URL, inflated if need be."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

from ringload._core._sharded import Block
from ringload.sources.io import _remote
from ringload.sources.io._compression import STEP, Damage, inflated, inflater_for, window_bytes
from ringload.sources.io._downloads import Lane

MAX_RECORD_BYTES = 1 << 30

_PLAIN_STEP = 32 << 10  # Anything larger is read straight into its block.
_HEAD_BYTES = 512


class ShardBytes:
    """A shard's content, front to back. `is_plain(head)` says that it needs no inflating.

    A URL comes through the lane and the `wait` of the `block` that it is read into, if given.
    """

    def __init__(
        self, path: str, options: Any, is_plain: Callable[[bytes], bool], block: Block | None = None
    ) -> None:
        self.path, self._wait = path, (block or Block(0)).wait
        self.reopened = functools.partial(ShardBytes, path, options, is_plain)
        self._file, self._lane = None, None
        if _remote.is_url(path):
            self._lane = (block and block.ahead) or Lane(options)
            self._lane.open(path)
            chunks = self._lane.chunks(0, self._wait)
        else:
            self._file = open(path, "rb", buffering=0)  # noqa: SIM115
            chunks = iter(functools.partial(self._file.read, STEP), b"")
        try:
            head = self._file.read(_HEAD_BYTES) if self._file else next(chunks, b"")
        except BaseException:
            self.close()
            raise
        while len(head) < _HEAD_BYTES and (more := next(chunks, b"")):
            head += more
        make = None if is_plain(head) else inflater_for(head)
        self.compressed = make is not None
        self.window_bytes = window_bytes(head) if make else 0
        """The memory that inflating it takes, if that is much."""
        self._plain = None if make else self._file
        self._size = os.fstat(self._plain.fileno()).st_size if self._plain else 0
        self._chunks: Iterator[bytes] = inflated(chunks, head, make) if make else chunks
        self._rest = memoryview(b"" if make else head)
        self._fetched = len(self._rest)

    @property
    def offset(self) -> int:
        """Of the next byte, in the inflated content."""
        return self._fetched - len(self._rest)

    def plain_file(self) -> tuple[int, int] | None:
        """The descriptor and the size, if it is a local file that is not compressed."""
        return (self._plain.fileno(), self._size) if self._plain and self._size else None

    def seek(self, offset: int) -> None:
        """Go forward. What is compressed is inflated up to there."""
        if self._plain and self._fetched < offset <= self._size:
            self._fetched, self._rest = self._plain.seek(offset), memoryview(b"")
        elif self._fetched < offset and self._lane and not self.compressed:
            self._chunks = self._lane.chunks(offset - 1, self._wait)
            self._fetched, self._rest = offset - 1, memoryview(b"")
        while self.offset < offset:
            if not self.take(offset - self.offset):
                raise Damage(f"it has become shorter than {offset:,} bytes", "Restore the file.")

    def peek(self) -> memoryview:
        """The bytes at hand, which are none only at the end."""
        if not self._rest:
            chunk = self._plain.read(_PLAIN_STEP) if self._plain else next(self._chunks, b"")
            self._rest = memoryview(chunk)
            self._fetched += len(chunk)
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

    def append_some(self, block: Block, limit: int) -> bool:
        """Up to `limit` bytes, straight from a plain file if none are at hand. False at the end."""
        before = block._used
        if self._plain and not self._rest:
            left = self._size - self._fetched  # The size of a pipe or a growing file says nothing.
            left = left or 1 if left >= 0 else _PLAIN_STEP
            block._used += self._plain.readinto(block.space(min(limit, left, 1 << 20))) or 0
            self._fetched += block._used - before
        else:
            block._append(self.take(limit))
        return block._used > before

    def append_to(self, block: Block, count: int) -> bool:
        """False if the shard ends first. Memory is taken only as the content arrives."""
        end = block._used + count
        while (before := block._used) < end:
            if end - before < _PLAIN_STEP:
                self.peek()
            if not self.append_some(block, end - before):
                return False
        return True

    def close(self) -> None:
        if self._file:
            self._file.close()
        if self._lane:
            self._lane.close()
        self._chunks, self._lane = iter(()), None
