"""What the core needs from an indexed source, and how foreign datasets are adapted to that."""

import bisect
import contextlib
import hashlib
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringload._batch._leaves import Array
from ringload._errors import Origin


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
    read_ahead: Callable[[Any], None] | None = None

    def origin_of(self, key: Any) -> Origin:
        try:
            return self.origin(key)
        except Exception:  # The key itself may be what is wrong.
            return Origin(key)


class Source:
    """A built-in indexed source."""

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError

    def _reader(self) -> Reader:
        raise NotImplementedError

    def _identity(self) -> Iterator[Any]:
        """Buffers that tell this data from other data, wherever it lies."""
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

        def inner(index: Any) -> tuple[int, Any]:
            rows = source.indices
            return 0, [rows[each] for each in index] if isinstance(index, list) else rows[index]

        return _through([source.dataset], inner)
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

    def read_ahead(index: int) -> None:
        part, row = locate(index)
        if hint := readers[part].read_ahead:
            hint(row)

    return Reader(
        fetch,
        origin,
        read_ahead=read_ahead,
        runs_user_code=any(reader.runs_user_code for reader in readers),
        shared=any(reader.shared for reader in readers),
    )


def _listed_path(source: Any, index: Any) -> str | None:
    """The file of a sample in one of torchvision's folder datasets."""
    folder = sys.modules.get("torchvision.datasets.folder")
    if folder and isinstance(source, folder.DatasetFolder):
        return str(source.samples[index][0])
    return None


def digest_of(buffers: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()[:16]


def some_rows(rows: Any) -> Iterator[bytes]:
    """The content of evenly spaced rows, as far as it is numbers and text."""
    for index in range(0, len(rows), len(rows) // 16 + 1):
        row = rows[index]
        for value in row.values() if type(row) is dict else row if type(row) is tuple else [row]:
            if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
                yield value.flat[:4096].tobytes()
            elif isinstance(value, int | float | str | bytes):
                yield ascii(value[:4096] if isinstance(value, str | bytes) else value).encode()


def _identity_of(source: Any) -> Iterator[Any]:
    data = sys.modules.get("torch.utils.data")
    if isinstance(source, Source):
        yield from source._identity()
    elif data and isinstance(source, data.Subset):
        keys = np.asarray(source.indices)
        yield (keys.astype("<i8") if keys.dtype.kind in "iu" else keys.astype(str)).tobytes()
        yield from _identity_of(source.dataset)
    elif data and isinstance(source, data.ConcatDataset):
        for part in source.datasets:
            yield from _identity_of(part)
    elif isinstance(source, list | tuple | range | np.ndarray):
        yield from some_rows(source)


def fingerprint_of(source: Any) -> str:
    """Of the user's own dataset only the length is known: reading a sample may have effects."""
    size = "samples"
    with contextlib.suppress(TypeError, NotImplementedError):
        size = f"{len(source):,} samples"
    return f"{size} with the digest {digest_of(_identity_of(source))}"
