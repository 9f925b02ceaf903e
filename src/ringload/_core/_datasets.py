"""Anything with `__getitem__` as an `IndexedSource`: lists, arrays, and PyTorch's datasets."""

import bisect
import sys
from collections.abc import Callable, Mapping
from typing import Any

from ringload._core._errors import Origin
from ringload._core._indexed import IndexedSource, Reader
from ringload._native.blobs import BlobStore

_TABLE_PACKAGES = ("pandas", "polars", "pyarrow")


def _class_defining(source: Any, *methods: str) -> type:
    """The most derived class that defines one of them."""
    return next((cls for cls in type(source).__mro__ if vars(cls).keys() & methods), object)


def as_indexed(source: Any) -> IndexedSource:
    if isinstance(source, IndexedSource):
        overridden = "open_reader" not in vars(
            _class_defining(source, "open_reader", "__getitem__")
        )
        return _Dataset(source) if overridden else source

    data, getitem = sys.modules.get("torch.utils.data"), type(source).__getitem__
    if data and getitem is data.Subset.__getitem__:

        def inner(index: Any) -> tuple[int, Any]:
            rows = source.indices
            return 0, [rows[each] for each in index] if isinstance(index, list) else rows[index]

        return _Wrapper([source.dataset], inner)
    if data and getitem is data.ConcatDataset.__getitem__:
        starts = [0, *source.cumulative_sizes[:-1]]

        def locate(index: int) -> tuple[int, int]:
            index += len(source) if index < 0 else 0
            part = bisect.bisect_right(starts, index) - 1
            return part, index - starts[part]

        return _Wrapper(source.datasets, locate)
    return _Dataset(source)


class _Dataset(IndexedSource):
    """Read through its `__getitem__`, of which nothing is known unless it is a plain container."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        plain = type(dataset) in (list, tuple, range, dict) or (
            hasattr(dataset, "__array_interface__") and not isinstance(dataset, IndexedSource)
        )
        self.pure, self._is_pytorch_style = plain, not plain
        if isinstance(dataset, IndexedSource):
            self._ragged = dataset._ragged if dataset._targets else ()

    def open_reader(self) -> Reader:
        return Reader(self._dataset.__getitem__, shared=True)

    def sample_origin(self, index: int) -> Origin:
        if isinstance(self._dataset, IndexedSource):
            return self._dataset.sample_origin(index)
        folder = sys.modules.get("torchvision.datasets.folder")
        if folder and isinstance(self._dataset, folder.DatasetFolder):
            return Origin(index, str(self._dataset.samples[index][0]))
        return Origin(index)


class _Wrapper(IndexedSource):
    """A `Subset` or `ConcatDataset`. `locate(index)` gives the number of a part, and its row."""

    def __init__(self, parts: list[Any], locate: Callable[[int], tuple[int, Any]]) -> None:
        self._parts, self._locate = [as_indexed(part) for part in parts], locate
        self.pure = all(part.pure for part in self._parts)
        self._is_pytorch_style = any(part._is_pytorch_style for part in self._parts)
        self._ragged = tuple(field for part in self._parts for field in part._ragged)
        self._targets = next(filter(None, (part._targets for part in self._parts)), None)
        self._numeric = tuple(field for part in self._parts for field in part._numeric)

    def _how_it_is_read(self) -> str | None:
        return next(filter(None, (part._how_it_is_read() for part in self._parts)), None)

    def _blob_store_bytes(self) -> int:
        return max((part._blob_store_bytes() for part in self._parts), default=0)

    def open_reader(self) -> Reader:
        return self._open_with(None)

    def _open_with(self, store: BlobStore | None) -> Reader:
        readers, locate = [part._open_with(store) for part in self._parts], self._locate

        def read(index: int) -> Any:
            part, row = locate(index)
            return readers[part].read(row)

        return Reader(
            read,
            thread_safe=all(each.thread_safe for each in readers),
            shared=any(each.shared for each in readers),
        )

    def sample_origin(self, index: int) -> Origin:
        part, row = self._locate(index)
        inner = self._parts[part].sample_origin(row)
        return Origin(index, inner.path, inner.place)


def wrapped_datasets(source: Any) -> list[Any]:
    """What a torch `Subset` or `ConcatDataset` is made of."""
    data = sys.modules.get("torch.utils.data")
    if data and isinstance(source, data.Subset):
        return [source.dataset]
    return list(source.datasets) if data and isinstance(source, data.ConcatDataset) else []


def _indexing_package(source: Any) -> str:
    return _class_defining(source, "__getitem__").__module__.partition(".")[0]


def is_table(source: Any) -> bool:
    """A DataFrame or an Arrow table, which is indexed by column."""
    return _indexing_package(source) in _TABLE_PACKAGES and hasattr(type(source), "columns")


def refuse_columns(source: Any, sampled: bool) -> None:
    """Raise for what has `__getitem__` and `__len__`, but is not indexed by rows."""
    package, name = _indexing_package(source), type(source).__name__
    for part in wrapped_datasets(source) if package == "torch" else ():
        refuse_columns(part, sampled=True)
    if is_table(source):
        raise TypeError(f"A {name} is indexed by column. Pass ringload.Arrow(table).")
    if sampled:  # The sampler may know the keys.
        return
    if package == "pandas" and not source.index.isin(range(len(source))).all():
        raise TypeError(f"This {name} is indexed by labels. Pass its .to_numpy() or .tolist().")
    keyed = package in ("builtins", "collections", "datasets", "h5py", "numpy")
    if keyed and isinstance(source, Mapping) and isinstance(key := next(iter(source), 0), str):
        raise TypeError(
            f"This {name} is indexed by names such as {key!r}, not by rows. If it holds columns, "
            "pass ringload.Arrays(columns). If it holds splits, pass one of them. If it holds "
            "samples, pass sampler=list(samples) as well."
        )
