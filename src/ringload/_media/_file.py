"""A video or audio file, given as a path or as its bytes."""

import contextlib
import io
import os
import stat
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ringload._media._headers import container_of, ends_in_a_hole, promised_bytes

FETCH_AGAIN = "Fetch the file again, or remove it."


class MediaError(ValueError):
    """A file that cannot be decoded. The text reads on from the file's name."""


def damaged(detail: str) -> MediaError:
    return MediaError(f"is damaged: {detail.strip().rstrip('.!')}. {FETCH_AGAIN}")


class LazyFile:
    """What a source gives for a file that is neither on a local disk nor worth reading whole."""

    def open(self) -> BinaryIO:
        raise NotImplementedError

    def version(self) -> bytes:
        """Tells this version of this file from all others."""
        raise NotImplementedError


class MediaFile(NamedTuple):
    stream: BinaryIO
    container: str
    """As `container_of` gives it."""
    identity: bytes | None
    """Tells this version of this file from all others. Bytes have none."""


@contextlib.contextmanager
def open_media(given: Any) -> Iterator[MediaFile]:
    """It refuses a file that is cut short, and puts the file's name into each `MediaError`."""
    if isinstance(given, Mapping) and {"bytes", "path"} <= given.keys():  # As Hugging Face has it.
        given = given["path"] if given["bytes"] is None else given["bytes"]
    name = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    try:
        with _open_path(name) if name is not None else _open_other(given) as stream:
            if not (size := stream.seek(0, os.SEEK_END)):
                raise MediaError(f"is empty. {FETCH_AGAIN}")
            container = container_of(stream)
            if (promised := promised_bytes(stream, container, size)) > size:
                raise MediaError(
                    f"is cut short: it has {size:,} bytes of at least {promised:,}. {FETCH_AGAIN}"
                )
            if ends_in_a_hole(stream, container, size):
                raise damaged("it ends in zeros")
            stream.seek(0)
            yield MediaFile(stream, container, _identity(given, stream))
    except MediaError as error:
        raise MediaError(f"{'The file' if name is None else name} {error}") from None


def _open_path(path: str) -> BinaryIO:
    if "://" in str(path) and not os.path.exists(path):
        raise MediaError(
            "is a URL, and ops open only local paths. Let a source read it, such as ListFile."
        )
    if not stat.S_ISREG(os.stat(path).st_mode):  # Opening a pipe would wait for ever.
        raise MediaError("is not a regular file. Remove it from the data.")
    return open(path, "rb", buffering=0)


def _open_other(given: Any) -> BinaryIO:
    if isinstance(given, LazyFile):
        return given.open()
    is_raw = isinstance(given, np.ndarray) and given.ndim == 1 and given.dtype == np.uint8
    if is_raw or isinstance(given, bytes | bytearray | memoryview):
        return io.BytesIO(given if type(given) is bytes else bytes(given))
    raise TypeError(
        f"The field must hold a path or the bytes of a file, not {type(given).__name__}. "
        "Point the op's key= at the file or, if that is already decoded, leave the op out. "
        "For a Hugging Face data set, use ringload.Arrow(dataset.with_format(None))."
    )


def _identity(given: Any, stream: BinaryIO) -> bytes | None:
    if not isinstance(stream, io.FileIO):
        return given.version() if isinstance(given, LazyFile) else None
    now = os.fstat(stream.fileno())
    return repr((now.st_dev, now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns)).encode()
