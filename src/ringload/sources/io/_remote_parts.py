"""A large file in a remote folder, of which only the blocks are fetched that a decoder reads."""

import collections
from dataclasses import dataclass, field
from typing import BinaryIO, cast

from ringload._media._file import LazyFile
from ringload.sources.io._objects import RemoteObject
from ringload.sources.io._ranges import RemoteFile
from ringload.sources.io._remote_files import RemoteFolder
from ringload.sources.io._services import Stamp

_BLOCK_BYTES, _HELD_BLOCKS = 1 << 20, 8
_HEAD_BYTES, _WHOLE_BYTES = 4 * _BLOCK_BYTES, 16 * _BLOCK_BYTES


def read_if_small(folder: RemoteFolder, name: str) -> bytes | LazyFile:
    """A small file comes whole, while the loader reads ahead, so that no worker waits for it."""
    remote = folder.object(name)
    head = remote.read(0, _HEAD_BYTES)
    assert remote.stamp
    if len(head) >= (size := remote.stamp.size):
        return head
    if size <= _WHOLE_BYTES:
        return head + remote.read(len(head), size)
    return _LargeFile(folder, name, remote.stamp, head)


@dataclass(frozen=True)
class _LargeFile(LazyFile):
    folder: RemoteFolder = field(repr=False)
    name: str
    stamp: Stamp
    head: bytes = field(repr=False)

    def open(self) -> BinaryIO:
        remote = self.folder.object(self.name)
        remote.stamp = self.stamp
        return cast(BinaryIO, _Blocks(remote, self.stamp.size, self.head))

    def version(self) -> bytes:
        return ascii((self.folder.root, self.name, self.stamp)).encode()


class _Blocks(RemoteFile):
    """Blocks start at the same offsets for every clip, so that a `FileCache` serves them again."""

    def __init__(self, remote: RemoteObject, size: int, head: bytes) -> None:
        super().__init__(remote, size)
        self._head = head
        self._held: collections.OrderedDict[int, bytes] = collections.OrderedDict()

    def _between(self, start: int, end: int) -> bytes:
        parts = []
        while start < end:
            first = 0 if start < len(self._head) else start - start % _BLOCK_BYTES
            block = self._head if start < len(self._head) else self._block(first)
            parts.append(block[start - first : end - first])
            start = first + len(block)
        return b"".join(parts)

    def _block(self, first: int) -> bytes:
        if first not in self._held:
            self._held[first] = self._remote.read(first, min(first + _BLOCK_BYTES, self._size))
            if len(self._held) > _HELD_BLOCKS:
                self._held.popitem(last=False)
        return self._held[first]
