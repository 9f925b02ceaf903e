"""What the sources with a file for each sample have in common."""

from collections.abc import Iterator
from typing import Protocol

from ringload._core._errors import Origin
from ringload._core._fingerprints import file_digest, spread
from ringload._core._indexed import IndexedSource
from ringload._native.leaves import Array
from ringload.sources.io import _remote
from ringload.sources.io._paths import Paths
from ringload.sources.io._remote_files import ReadFile


class Files(Protocol):
    """Files that are not simply on a local disk."""

    def open(self) -> ReadFile:
        """Called in each process. Any thread may call the result."""

    def digest(self, index: int) -> str | None:
        """As `file_digest`."""


class LabelledFiles(IndexedSource):
    paths: Paths
    labels: Array | None
    _files: Files | None = None

    pure = True

    def __len__(self) -> int:
        return len(self.paths)

    def sample_origin(self, index: int) -> Origin:
        return Origin(index, _remote.shown(self.paths[index]))

    def data_fingerprint(self) -> str:
        return ascii(self.paths.content(self.labels))

    def _state_identity(self) -> Iterator[bytes]:
        return self.paths.identity()

    def _some_digests(self) -> list[str | None]:
        files, rows = self._files, spread(len(self))
        return [files.digest(row) if files else file_digest(self.paths[row]) for row in rows]
