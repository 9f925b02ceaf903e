"""What the core needs from an indexed source, and how foreign datasets are adapted to that."""

import bisect
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ringload._core._errors import Origin
from ringload._native.leaves import Array, pickled

SAME_FIELDS = "Give all samples the same fields, or pass a collate_fn."

# For the packages whose tables are indexed by column.
_AS_COLUMNS = {
    "pandas": "{name: table[name] for name in table.columns}",
    "polars": "table.to_dict()",
    "pyarrow": "table.to_pydict()",
}


def _identify(key: Any) -> bytes:
    return b"%d" % key if type(key) is int else pickled(key)


@dataclass(frozen=True)
class Reader:
    """A source as a worker uses it.

    With `shared`, a sample's arrays are the source's own and must not be written. `gather`, if
    set, fills one column for each leaf of a sample with many rows at once. `identify` gives
    bytes that belong to a key's sample alone, for as long as the loader lives.
    """

    fetch: Callable[[Any], Any]
    origin: Callable[[Any], Origin]
    runs_user_code: bool = False
    shared: bool = False
    gather: Callable[[Array, list[Array]], None] | None = None
    read_ahead: Callable[[Any], None] | None = None
    identify: Callable[[Any], bytes] = _identify
    fields_remedy: str = SAME_FIELDS

    def origin_of(self, key: Any) -> Origin:
        try:
            return replace(self.origin(key), identity=self.identify(key))
        except Exception:  # The key itself may be what is wrong.
            return Origin(key, identity=_identify(key))


class Source:
    """A built-in indexed source."""

    _state_remedy = ""
    """What may help if a saved state is for other data."""

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError

    def _reader(self) -> Reader:
        raise NotImplementedError

    def _identity(self) -> Iterator[Any]:
        """Buffers for `fingerprint_of`. Saved states depend on them."""
        raise NotImplementedError

    def _content(self) -> Any:
        """For `content_of`: plain values that tell this data from other data, wherever it lies."""
        raise NotImplementedError

    def _some_files(self) -> list[str]:
        return []


def package_defining(method: str, source: Any) -> str:
    """The package of the class that defines it. A decorator may have changed the method's own."""
    owner = next((cls for cls in type(source).__mro__ if method in vars(cls)), object)
    return owner.__module__.partition(".")[0]


def wrapped_datasets(source: Any) -> list[Any]:
    """What a torch `Subset` or `ConcatDataset` is made of."""
    data = sys.modules.get("torch.utils.data")
    if data and isinstance(source, data.Subset):
        return [source.dataset]
    return list(source.datasets) if data and isinstance(source, data.ConcatDataset) else []


def refuse_columns(source: Any, sampled: bool) -> None:
    """Raise for what has `__getitem__` and `__len__`, but is not indexed by rows."""
    package, name = package_defining("__getitem__", source), type(source).__name__
    for part in wrapped_datasets(source) if package == "torch" else ():
        refuse_columns(part, sampled=True)
    if package in _AS_COLUMNS and hasattr(type(source), "columns"):
        raise TypeError(
            f"A {name} is indexed by column, so it is not a source. "
            f"Pass ringload.Arrays({_AS_COLUMNS[package]})."
        )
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


def reader_of(source: Any) -> Reader:
    getitem = type(source).__getitem__
    if isinstance(source, Source):
        reader = source._reader()
        if package_defining("__getitem__", source) == "ringload":
            return reader
        return Reader(source.__getitem__, reader.origin, runs_user_code=True, shared=True)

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
