"""Telling streams from indexed sources."""

import sys
from typing import Any

from ringload._core._datasets import as_indexed, refuse_columns
from ringload._core._hub_streams import HubStream
from ringload._core._indexed import IndexedSource
from ringload._core._iterables import IterableSource
from ringload._core._sharded import ShardedSource


def as_stream(
    source: Any, sampled: bool, splits_iterables: bool, shuffle: bool
) -> ShardedSource | None:
    """The source as a stream, or None if it is indexed."""
    if isinstance(source, ShardedSource):
        overridden = type(source).__iter__ is not ShardedSource.__iter__
        return IterableSource(source) if overridden else source  # It may filter or change samples.
    if isinstance(source, getattr(sys.modules.get("datasets"), "IterableDataset", ())):
        return HubStream(source, splits_iterables, shuffle)
    data = sys.modules.get("torch.utils.data")
    indexed = hasattr(source, "__getitem__") and (sampled or hasattr(source, "__len__"))
    if not isinstance(source, str | bytes | type):
        if indexed and not (data and isinstance(source, data.IterableDataset)):
            refuse_columns(source, sampled)
            has_choice = isinstance(source, IndexedSource) and not sampled
            return as_indexed(source).as_stream() if has_choice else None
        if hasattr(source, "__iter__") or callable(source):
            return IterableSource(source)
    raise TypeError(
        f"A {type(source).__name__} is not a source. Pass a built-in one such as "
        "ImageFolder(path) or JsonLines(path), an object with __len__ and __getitem__, an "
        "iterable, or a generator function."
    )
