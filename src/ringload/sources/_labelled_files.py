"""What the sources with a file for each sample have in common."""

from collections.abc import Iterator

from ringload._core._errors import Origin
from ringload._core._fingerprints import file_digest
from ringload._core._indexed import IndexedSource
from ringload._native.leaves import Array
from ringload.sources.io._paths import Paths


class LabelledFiles(IndexedSource):
    paths: Paths
    labels: Array | None

    pure = True

    def __len__(self) -> int:
        return len(self.paths)

    def sample_origin(self, index: int) -> Origin:
        return Origin(index, self.paths[index])

    def data_fingerprint(self) -> str:
        return ascii(self.paths.content(self.labels))

    def _state_identity(self) -> Iterator[bytes]:
        return self.paths.identity()

    def _some_digests(self) -> list[str | None]:
        return [*map(file_digest, self.paths.some())]
