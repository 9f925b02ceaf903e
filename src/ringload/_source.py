"""What the core needs from an indexed source, and how foreign datasets are adapted to that."""

import bisect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ringload._errors import Origin
from ringload._leaves import Array


@dataclass(frozen=True)
class Reader:
    """A source as a worker uses it.

    With `shared`, a sample's arrays are the source's own and must not be written. `gather`, if
    set, fills one column for each leaf of a sample with many rows at once.
    """

    fetch: Callable[[Any], Any]
    origin: Callable[[Any], Origin]
    runs_user_code: bool = False
    shared: bool = False
    gather: Callable[[Array, list[Array]], None] | None = None


class Source:
    """A built-in indexed source."""

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError

    def _reader(self) -> Reader:
        raise NotImplementedError


def reader_of(source: Any) -> Reader:
    getitem = type(source).__getitem__
    if isinstance(source, Source):
        reader = source._reader()
        if getitem.__module__.startswith("ringload."):
            return reader
        return Reader(source.__getitem__, reader.origin, runs_user_code=True)

    data = sys.modules.get("torch.utils.data")
    if data and getitem is data.Subset.__getitem__:
        return _through([source.dataset], lambda index: (0, source.indices[index]))
    if data and getitem is data.ConcatDataset.__getitem__:
        starts = [0, *source.cumulative_sizes[:-1]]

        def locate(index: int) -> tuple[int, int]:
            index += len(source) if index < 0 else 0
            part = bisect.bisect_right(starts, index) - 1
            return part, index - starts[part]

        return _through(source.datasets, locate)

    plain = type(source) in (list, tuple, range, dict) or hasattr(source, "__array_interface__")
    return Reader(
        source.__getitem__,
        lambda index: Origin(index, _listed_path(source, index)),
        runs_user_code=not plain,
        shared=True,
    )


def _through(parts: list[Any], locate: Callable[[int], tuple[int, Any]]) -> Reader:
    readers = [reader_of(part) for part in parts]

    def fetch(index: int) -> Any:
        part, row = locate(index)
        return readers[part].fetch(row)

    def origin(index: int) -> Origin:
        part, row = locate(index)
        inner = readers[part].origin(row)
        return Origin(index, inner.path, inner.place)

    return Reader(
        fetch,
        origin,
        runs_user_code=any(reader.runs_user_code for reader in readers),
        shared=any(reader.shared for reader in readers),
    )


def _listed_path(source: Any, index: Any) -> str | None:
    """The file of a sample in one of torchvision's folder datasets."""
    folder = sys.modules.get("torchvision.datasets.folder")
    if folder and isinstance(source, folder.DatasetFolder):
        return str(source.samples[index][0])
    return None
