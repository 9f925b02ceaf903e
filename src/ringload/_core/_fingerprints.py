"""How a saved state recognises its data, wherever that now lies.

A state has up to three marks of it. `fingerprint_of` is in every state, so its value must never
change. `content_of` sees more. `files_of` is looser, because users replace damaged files.
"""

import contextlib
import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ringload._core._datasets import wrapped_datasets
from ringload._core._indexed import IndexedSource
from ringload._core._sharded import ShardedSource
from ringload._native.leaves import Kind, classify, from_tensor

_ROWS, _VALUES, _DEPTH = 16, 4096, 4


def digest_of(buffers: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()[:16]


def spread(size: int) -> range:
    """A few evenly spaced rows."""
    return range(0, size, size // _ROWS + 1)


def some_rows(rows: Any) -> Iterator[bytes]:
    """The content of a few rows, as far as it is numbers and text."""
    for index in spread(len(rows)):
        row = rows[index]
        for value in row.values() if type(row) is dict else row if type(row) is tuple else [row]:
            if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
                yield value.flat[:_VALUES].tobytes()
            elif isinstance(value, int | float | str | bytes):
                yield ascii(value[:_VALUES] if isinstance(value, str | bytes) else value).encode()


def identity_of(source: Any) -> Iterator[Any]:
    data = sys.modules.get("torch.utils.data")
    if isinstance(source, IndexedSource):
        yield from source._state_identity()
    elif data and isinstance(source, data.Subset):
        keys = np.asarray(source.indices)
        yield (keys.astype("<i8") if keys.dtype.kind in "iu" else keys.astype(str)).tobytes()
        yield from identity_of(source.dataset)
    elif data and isinstance(source, data.ConcatDataset):
        for part in source.datasets:
            yield from identity_of(part)
    elif isinstance(source, list | tuple | range | np.ndarray):
        yield from some_rows(source)


def fingerprint_of(source: Any) -> str:
    """Of the user's own dataset only the length is known: reading a sample may have effects."""
    size = "samples"
    with contextlib.suppress(TypeError, NotImplementedError):
        size = f"{len(source):,} samples"
    return f"{size} with the digest {digest_of(identity_of(source))}"


def described(value: Any, depth: int = _DEPTH) -> Any:
    """Part of a value, in types whose `ascii` is the same in every run and keeps items apart."""
    kind = classify(type(value))
    if kind is Kind.TENSOR:
        with contextlib.suppress(TypeError, RuntimeError):
            if isinstance(array := from_tensor(value), np.ndarray):
                return described(array, depth)
    elif isinstance(value, str):
        return str(value[:_VALUES])
    elif isinstance(value, bytes):
        return len(value), digest_of([value[:_VALUES], value[-_VALUES:]])
    elif kind in (Kind.ARRAY, Kind.SCALAR):
        array = np.asarray(value)
        items = array.flat[:: array.size // _VALUES + 1]
        if array.dtype.kind in "biufcmM":
            return array.shape, array.dtype.str, digest_of([items.tobytes()])
        return array.shape, described(items.tolist(), depth)
    elif kind is Kind.NUMBER:
        return value
    elif isinstance(value, Mapping) and depth:
        return described(sorted(value.items(), key=lambda item: ascii(described(item[0]))), depth)
    elif isinstance(value, list | tuple | range) and depth:
        return len(value), [described(value[index], depth - 1) for index in spread(len(value))]
    return None


def checked_fingerprint(source: IndexedSource | ShardedSource) -> str | None:
    if not isinstance(text := source.data_fingerprint(), str | None):
        raise TypeError(
            f"{type(source).__name__}.data_fingerprint must return a str or None, not {text!r}."
        )
    return text


class _Verbatim(str):
    """`ascii` adds no quotes to it, as it added none to the lists in released states."""

    __repr__ = str.__str__


def content_described(source: Any) -> Any:
    data = sys.modules.get("torch.utils.data")
    folder = sys.modules.get("torchvision.datasets.folder")
    if isinstance(source, IndexedSource):
        return _Verbatim(checked_fingerprint(source))
    if parts := wrapped_datasets(source):
        return getattr(source, "cumulative_sizes", None), [*map(content_described, parts)]
    if data and isinstance(source, data.TensorDataset):
        return described(source.tensors)
    if folder and isinstance(source, folder.DatasetFolder):
        rows = (source.samples[index] for index in spread(len(source.samples)))
        return [(str(row[0]).rpartition("/")[2], described(row[1])) for row in rows]
    # A subclass may compute its rows.
    plain = type(source) in (list, tuple, range, np.ndarray, np.memmap)
    return described(source) if plain or classify(type(source)) is Kind.TENSOR else None


def content_of(source: Any) -> str:
    return digest_of([ascii(content_described(source)).encode()])


def files_of(source: Any) -> list[str | None]:
    """The digests of a few samples' files, with None for those that cannot be read."""
    if isinstance(source, IndexedSource):
        return source._some_digests()
    return [digest for part in wrapped_datasets(source)[:_ROWS] for digest in files_of(part)]


def file_digest(path: str) -> str | None:
    """Of its first and last bytes."""
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        head = file.read(_VALUES)
        file.seek(max(file.seek(0, 2) - _VALUES, 0))
        return _ends_digest(head, file.read(_VALUES))
    return None


def content_digest(content: bytes) -> str:
    """`file_digest` of a file with this content."""
    return _ends_digest(content[:_VALUES], content[-_VALUES:])


def _ends_digest(head: bytes, tail: bytes) -> str:
    return digest_of([head, tail])[:8]
