"""Videos and sounds in a folder for each class."""

import os
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import numpy as np

from ringload._core._errors import printable
from ringload._media._audio import duration_of
from ringload._media._file import MediaError
from ringload._native.leaves import Array
from ringload.sources._folder import ClassFolders
from ringload.sources.io._remote_files import RemoteFiles, RemoteFolder
from ringload.sources.io._remote_parts import read_if_small

VIDEO_EXTENSIONS = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")
AUDIO_EXTENSIONS = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aif", ".aiff")

_AHEAD_BYTES = 256 << 10
_THREADS, _THREAD_FILES = 8, 16


def _local_path(path: bytes, index: int) -> str:
    """Opening it here lets the loader's read-ahead hide the latency of a network file system."""
    name = os.fsdecode(path)
    fd = os.open(name, os.O_RDONLY | os.O_NONBLOCK)
    try:
        if os.fstat(fd).st_size:
            os.posix_fadvise(fd, 0, _AHEAD_BYTES, os.POSIX_FADV_WILLNEED)
    finally:
        os.close(fd)
    return name


class _MediaFolders(ClassFolders):
    def _read(self) -> Callable[[bytes, int], Any]:
        return super()._read() or _local_path


class VideoFolder(_MediaFolders):
    """A source of the videos in a folder that has a subfolder for each class.

    A sample is `{"video": path, "label": int}`, for `ops.DecodeVideo`. A file in an archive or at a
    URL is read whole, and its bytes take the place of the path. A remote file of more than 16 MiB
    comes as an object instead, whose `open()` fetches only what is read.

    The rules, and the attributes `paths`, `labels` and `classes`, are those of `ImageFolder`.

    Args:
        root: A folder, its fsspec URL, a zip or an uncompressed tar.
        classes: The class names in the order of their labels.
        allow_empty: Count a subfolder without videos as a class, instead of raising.
        extensions: The endings to take. The default is .mp4, .m4v, .mov, .mkv, .webm and .avi.
        storage_options: Passed to fsspec for URLs, such as credentials.
        cache: A `FileCache` that keeps what is read from URLs on a local disk.
    """

    _field, _plural, _extensions = "video", "videos", VIDEO_EXTENSIONS

    def _read(self) -> Callable[[bytes, int], Any]:
        if not isinstance(self._files, RemoteFiles):
            return super()._read()
        folder = cast(RemoteFolder, self._files.root)
        return lambda name, _: read_if_small(folder, os.fsdecode(name))


class AudioFolder(_MediaFolders):
    """A source of the audio files in a folder that has a subfolder for each class.

    A sample is `{"audio": path, "label": int}`, for `ops.DecodeAudio`. A file in an archive or at a
    URL is read whole, and its bytes take the place of the path.

    The rules, and the attributes `paths`, `labels` and `classes`, are those of `ImageFolder`.

    Args:
        root: A folder, its fsspec URL, a zip or an uncompressed tar.
        classes: The class names in the order of their labels.
        allow_empty: Count a subfolder without audio files as a class, instead of raising.
        extensions: The endings to take. The default is .wav, .flac, .mp3, .ogg, .oga, .opus, .m4a,
            .aif and .aiff.
        storage_options: Passed to fsspec for URLs, such as credentials.
        cache: A `FileCache` that keeps what is read from URLs on a local disk.
    """

    _field, _plural, _extensions = "audio", "audio files", AUDIO_EXTENSIONS

    def durations(self) -> Array:
        """Return each file's duration in seconds as a float64 array, for `LengthBuckets`.

        The durations come from the files' headers. A file that cannot be read gets 0, and a warning
        names the first such file.
        """
        samples, seconds = self._samples(), np.zeros(len(self))

        def measure(start: int) -> list[tuple[int, Exception]]:
            failures: list[tuple[int, Exception]] = []
            for index in range(len(self))[start : start + _THREAD_FILES]:
                try:
                    seconds[index] = duration_of(samples(index)["audio"])
                except (MediaError, FileNotFoundError) as error:
                    failures.append((index, error.with_traceback(None)))
            return failures

        pool = ThreadPoolExecutor(_THREADS)
        try:
            parts = pool.map(measure, range(0, len(self), _THREAD_FILES))
            bad = [failure for part in parts for failure in part]
        finally:
            pool.shutdown(cancel_futures=True)
        if bad:
            index, error = bad[0]
            warnings.warn(
                f"{len(bad):,} of the files cannot be read, and get a duration of 0. The first is "
                f"{self.sample_origin(index)}: {printable(str(error))}",
                stacklevel=2,
            )
        return seconds
