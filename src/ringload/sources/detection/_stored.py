"""Parsed annotations in the cache folder, which all processes of a machine map.

A file of version 1 has the length of a head as 8 bytes, the CRC-32 of all that follows as 4, the
head as JSON, and the arrays of `Annotations` in order. Each starts at a multiple of 64 bytes. The
head has the "stamp" of the annotation file, the "facts", and the type and shape of the "arrays".
"""

import contextlib
import fcntl
import json
import math
import mmap
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ringload._core._disk_cache import cache_folder, write_whole
from ringload._core._fingerprints import digest_of
from ringload.sources.detection._parsing import Annotations, parse
from ringload.sources.io import _remote
from ringload.sources.io._objects import RemoteObject

_FOLDER = "coco-v1"
_START = struct.Struct("<QI")
_ALIGN = 64


def packed(annotations: Annotations, stamp: str) -> bytes:
    facts, *fields = annotations
    arrays = [np.ascontiguousarray(field) for field in fields]
    layout = [(array.dtype.str, array.shape) for array in arrays]
    head = json.dumps({"stamp": stamp, "facts": facts, "arrays": layout}).encode()
    parts: list[Any] = [head]
    end, checksum = _START.size + len(head), 0
    for array in arrays:
        parts += [bytes(-end % _ALIGN), array.reshape(-1).view(np.uint8)]
        end += -end % _ALIGN + array.nbytes
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return b"".join([_START.pack(len(head), checksum), *parts])


def unpacked(content: Any, stamp: str) -> Annotations | None:
    """Views of `content`. None if it is damaged, or for another state of the annotation file."""
    if len(content) < _START.size:
        return None
    (length, checksum), rest = _START.unpack_from(content), memoryview(content)[_START.size :]
    if zlib.crc32(rest) != checksum or length > len(rest):
        return None
    with contextlib.suppress(ValueError):
        if (head := json.loads(bytes(rest[:length])))["stamp"] == stamp:
            arrays, end = [], _START.size + length
            for dtype, shape in head["arrays"]:
                end += -end % _ALIGN
                arrays.append(np.frombuffer(content, dtype, math.prod(shape), end).reshape(shape))
                end += arrays[-1].nbytes
            return Annotations(head["facts"], *arrays)
    return None


def _mapped(path: Path, stamp: str) -> Annotations | None:
    with contextlib.suppress(OSError, ValueError), path.open("rb") as file:
        return unpacked(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), stamp)
    return None


@contextlib.contextmanager
def _alone(path: Path) -> Iterator[None]:
    """Other ranks wait until this one has parsed the file, or has died."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Each then parses it for itself.
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context(path.with_suffix(".lock").open("ab"))
            fcntl.flock(lock, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # A fork may have a copy.
        yield


def annotations_of(file: str, storage: _remote.Storage) -> Annotations:
    """`file` is an absolute path or a URL."""
    read: Callable[[], bytes]
    if _remote.is_url(file):
        remote, name = (
            RemoteObject(file, storage),
            f"{storage.identity} {_remote.object_name(file)}",
        )
        stamp, read = ascii([remote.size(), *(remote.stamp or ())]), remote.read
    else:
        # A copy may keep the size and the time of the last write, but not that of the last change.
        status, name, read = os.stat(file), os.path.realpath(file), Path(file).read_bytes
        stamp = ascii([status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    path = cache_folder() / _FOLDER / digest_of([os.fsencode(name)])
    if found := _mapped(path, stamp):
        return found
    with _alone(path):
        if found := _mapped(path, stamp):
            return found
        content = packed(parse(_remote.shown(file), read()), stamp)
        with contextlib.suppress(OSError):  # Forked workers still share what is in memory.
            write_whole(path, content)
        found = _mapped(path, stamp) or unpacked(content, stamp)
    assert found
    return found
