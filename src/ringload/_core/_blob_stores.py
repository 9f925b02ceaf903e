"""Blob stores, the files in which ops and sources keep what they have computed."""

import contextlib
import os
import tempfile
import weakref
from multiprocessing import reduction
from pathlib import Path
from typing import Any

from ringload._core._disk_cache import write_whole
from ringload._native.blobs import BlobStore, empty_blob_store
from ringload._native.files import memory_file

_MAX_DISK_BYTES = 1 << 39


class MemoryBlobStore:
    """The trainer makes it, so that it outlives the workers. Each of those opens it."""

    def __init__(self, max_bytes: int, fd: int | None = None) -> None:
        self._max_bytes, self._fd = max_bytes, fd or memory_file(b"ringload-blobs")
        # Unlike __del__, this never runs while the interpreter is taking modules apart.
        self._release = weakref.finalize(self, _release, self._fd, 0 if fd else os.getpid())
        self._release.atexit = False
        if not fd:
            os.write(self._fd, empty_blob_store())

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (self._max_bytes, reduction.DupFd(self._fd))

    def open(self) -> BlobStore | None:
        with contextlib.suppress(OSError, ValueError):  # There is no /proc, or it has been closed.
            return BlobStore(f"/proc/self/fd/{self._fd}", self._max_bytes)
        return None

    def close(self) -> None:
        self._fd = -1
        self._release()


def _release(fd: int, owner: int) -> None:
    if owner == os.getpid():  # Other loaders' workers have inherited the file.
        os.ftruncate(fd, 0)
    os.close(fd)


def _receive(max_bytes: int, duplicate: Any) -> MemoryBlobStore:
    return MemoryBlobStore(max_bytes, duplicate.detach())


def disk_blob_store(path: Path) -> BlobStore:
    """Open it for writing if we may, and begin it anew if it is missing or is no blob store."""
    try:
        return BlobStore(path, _MAX_DISK_BYTES)
    except ValueError:
        write_whole(path, empty_blob_store())
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".") as file:
            file.write(empty_blob_store())
            file.flush()
            os.chmod(file.name, 0o644)
            with contextlib.suppress(FileExistsError):  # Another rank was quicker.
                os.link(file.name, path)
    except OSError:
        return BlobStore(path, 0)
    return BlobStore(path, _MAX_DISK_BYTES)
