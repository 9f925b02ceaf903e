"""Remote data on a local disk, for later epochs, other ranks and later runs.

The folder `remote-1`, whose number is the format's version, has a file for each range that was
read: `_HEADER`, the object's version, and the bytes. A file is written in place, and counts only if
its checksum is right. So a writer may die at any point. The file `used` has `_LEDGER`. Space is
booked there, under a lock that ends with its process, before a file takes it. Whoever fetches a
range locks one byte of the empty file `fetching`, so that the others wait and do not fetch it too.
"""

import contextlib
import fcntl
import hashlib
import os
import struct
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from isal.isal_zlib import crc32

from ringload._core._config import at_least
from ringload._native.files import read_file
from ringload.sources.io._services import Stamp

_FOLDER = "remote-1"
_HEADER = struct.Struct("<IIQ")  # The checksum of all that follows, the version's length, the size.
_LEDGER = struct.Struct("<qq")  # The bytes in use; a time before which no entry was last checked.
_CHECKSUM_BYTES, _DISK_BLOCK_BYTES = 4, 4096
_FREED_SHARE = 4  # Finding the oldest entries is slow, so many go at once.
_LOCK_WAIT_S, _LOCK_RETRY_S, _PAUSE_S = 2, 0.001, 10
_FETCH_WAIT_S, _FETCH_RETRY_S = 5, 0.02
_FLOCK = struct.Struct("hhqqi4x")  # The kind, the origin, the start, the length, and no process.

_thread_locks: dict[int, threading.Lock] = {}


class _Entry(NamedTuple):
    stamp: Stamp
    content: bytes
    is_checked: bool
    """The server has given this version since the cache was made."""


def _on_disk(nbytes: int) -> int:
    return nbytes + -nbytes % _DISK_BLOCK_BYTES


class FileCache:
    """A folder on a local disk that keeps what a source reads from URLs.

    Pass it as a source's `cache`. Processes that name the same folder share it. A new `FileCache`
    asks the server once whether an object has changed, and then reads it without any request.

    Entries of earlier runs make room for new entries, and this run's entries stay. So a cache of
    half the data serves half of every epoch. If the disk is full, the rest is read from the server.

    Args:
        folder: Where the entries are kept. It is created if it is missing.
        max_bytes: The most that the entries may take together.
    """

    def __init__(self, folder: str | os.PathLike[str], max_bytes: int) -> None:
        whole = int(max_bytes) if isinstance(max_bytes, float) else max_bytes
        self.max_bytes = at_least(1, "max_bytes", whole)
        self.folder = os.path.abspath(os.path.expanduser(folder))
        self._entries = os.path.join(self.folder, _FOLDER)
        os.makedirs(self._entries, 0o700, exist_ok=True)
        self._since_ns, self._paused_until = time.time_ns(), 0.0
        self._had_room = True

    def __repr__(self) -> str:
        return f"FileCache({self.folder!r}, {self.max_bytes})"

    def _path(self, key: str) -> str:
        name = hashlib.sha256(os.fsencode(key)).hexdigest()
        return f"{self._entries}/{name[:2]}/{name[2:32]}"

    def _load(self, key: str) -> _Entry | None:
        with contextlib.suppress(OSError, ValueError, struct.error):
            checked_ns = os.stat(path := self._path(key)).st_mtime_ns
            stored = read_file(os.fsencode(path))
            checksum, length, size = _HEADER.unpack_from(stored)
            if checksum == crc32(memoryview(stored)[_CHECKSUM_BYTES:]):
                stamp = Stamp(size, os.fsdecode(stored[_HEADER.size : _HEADER.size + length]))
                return _Entry(stamp, stored[_HEADER.size + length :], checked_ns >= self._since_ns)
        return None

    @contextlib.contextmanager
    def _fetching(self, key: str) -> Iterator[None]:
        """Wait a while for any other thread or process that is in this block with the same key."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                file = stack.enter_context(open(f"{self._entries}/fetching", "ab", buffering=0))
                byte = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, crc32(os.fsencode(key)), 1, 0)
                deadline = time.monotonic() + _FETCH_WAIT_S * self._had_room
                while not _got(fcntl.fcntl, file, fcntl.F_OFD_SETLK, byte):
                    if time.monotonic() > deadline:
                        break
                    time.sleep(_FETCH_RETRY_S)
            yield

    def _mark_checked(self, key: str) -> None:
        with contextlib.suppress(OSError):  # The kernel's own time for files may lag behind ours.
            os.utime(self._path(key), ns=(time.time_ns(),) * 2)

    def _keep(self, key: str, stamp: Stamp, content: bytes) -> bool:
        """False if there is no room."""
        self._had_room = self._store(key, stamp, content)
        return self._had_room

    def _store(self, key: str, stamp: Stamp, content: bytes) -> bool:
        version = os.fsencode(stamp.version)
        head = _HEADER.pack(0, len(version), stamp.size)[_CHECKSUM_BYTES:] + version
        head = crc32(content, crc32(head)).to_bytes(_CHECKSUM_BYTES, "little") + head
        if time.monotonic() < self._paused_until:
            return False
        try:
            if not self._reserve(path := self._path(key), len(head) + len(content)):
                return False
            with open(path, "r+b") as file:
                file.write(head)
                file.write(content)
        except OSError:
            self._paused_until = time.monotonic() + _PAUSE_S
            return False
        self._mark_checked(key)
        return True

    def _reserve(self, path: str, nbytes: int) -> bool:
        """Make a file of that size, which later counts of the folder will see."""
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with self._locked() as ledger:
            stored = os.pread(ledger, _LEDGER.size, 0)
            used, oldest_ns = _LEDGER.unpack(stored) if len(stored) == _LEDGER.size else (-1, 0)
            needed = _on_disk(nbytes)
            if used < 0 or (
                used + needed > self.max_bytes >= needed and oldest_ns < self._since_ns
            ):
                used, oldest_ns = self._sweep(needed)
            before = _on_disk(os.path.getsize(path)) if os.path.exists(path) else 0
            fits = used + needed - before <= self.max_bytes
            used += max(needed - before, 0) * fits
            os.pwrite(ledger, _LEDGER.pack(used, oldest_ns), 0)
            if fits:
                with open(path, "ab") as file:
                    file.truncate(nbytes)
            return bool(fits)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[int]:
        """Raises OSError if the holder takes long, since it may have been stopped."""
        with _thread_locks.setdefault(os.getpid(), threading.Lock()):
            deadline = time.monotonic() + _LOCK_WAIT_S * (time.monotonic() > self._paused_until)
            ledger = os.open(f"{self._entries}/used", os.O_RDWR | os.O_CREAT, 0o666)
            try:
                while not _got(fcntl.lockf, ledger, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    if time.monotonic() > deadline:
                        self._paused_until = time.monotonic() + _PAUSE_S
                        raise TimeoutError
                    time.sleep(_LOCK_RETRY_S)
                yield ledger
            finally:
                os.close(ledger)

    def _sweep(self, needed: int) -> tuple[int, int]:
        """Count the entries, and remove the oldest if room is short. Returns the ledger."""
        found = sorted(self._listed(), reverse=True)
        used = sum(nbytes for _, nbytes, _ in found)
        if used + needed > self.max_bytes:
            goal = self.max_bytes - max(needed, self.max_bytes // _FREED_SHARE)
            while found and used > goal and found[-1][0] < self._since_ns:
                _, nbytes, path = found.pop()
                os.unlink(path)
                used -= nbytes
        return used, found[-1][0] if found else time.time_ns()

    def _listed(self) -> Iterator[tuple[int, int, str]]:
        for folder, _, names in os.walk(self._entries):
            for path in (os.path.join(folder, name) for name in names if folder != self._entries):
                status = os.stat(path)
                yield status.st_mtime_ns, _on_disk(status.st_size), path


def _got(lock: Callable[..., object], *arguments: Any) -> bool:
    try:
        lock(*arguments)
    except (BlockingIOError, PermissionError):
        return False
    return True
