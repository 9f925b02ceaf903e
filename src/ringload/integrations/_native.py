"""What `native=True` makes of a dataset."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ringload._core._errors import Origin
from ringload._core._fingerprints import content_described, identity_of
from ringload._core._indexed import IndexedSource, Reader


class Native(NamedTuple):
    source: Any
    steps: list[Any] | None
    """The ops that give the dataset's samples. None if the source is the dataset itself."""
    collates: bool = False
    """The loader's own collation gives what the `collate_fn` would."""
    warning: str = ""
    """What stays slow."""


class StandIn(IndexedSource):
    """Gives the samples of `files`, but passes for the dataset in a saved state.

    So a run may switch `native` on, or come from a release that left such a dataset unchanged.
    """

    pure = True

    def __init__(self, dataset: Any, files: IndexedSource) -> None:
        self._dataset, self._files = dataset, files

    def __len__(self) -> int:
        return len(self._dataset)

    def open_reader(self) -> Reader:
        return self._files.open_reader()

    def sample_origin(self, index: int) -> Origin:
        return self._files.sample_origin(index)

    def data_fingerprint(self) -> str:
        return ascii(content_described(self._dataset))

    def _state_identity(self) -> Iterator[bytes]:
        return identity_of(self._dataset)
