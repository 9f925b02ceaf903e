"""How a finished slot tells the trainer what it holds.

A description is a pickle of a failure, or of a table of the slot's arrays and a *skeleton*: the
batch pickled with references to that table in place of its arrays. Any object can be a batch.
"""

import io
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ringload._errors import Failure
from ringload._leaves import Array, Kind, as_column_value, classify, from_tensor
from ringload._native.samples import unflatten


class Field(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int


class Description(NamedTuple):
    fields: list[Field]
    skeleton: bytes

    def assemble(self, arrays: list[Any]) -> Any:
        """The batch, with `arrays[i]` standing for field i."""
        reader = _Reader(io.BytesIO(self.skeleton))
        reader.arrays = arrays
        return reader.load()


class _Reader(pickle.Unpickler):
    arrays: list[Any]

    def persistent_load(self, number: int) -> Any:
        return self.arrays[number]


def _describe(batch: Any, locate: Callable[[Any], Field | None]) -> bytes:
    fields: list[Field] = []

    class Writer(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            field = None if type(value) in _ATOMS else locate(value)
            if field is None:
                return None
            fields.append(field)
            return len(fields) - 1

    skeleton = io.BytesIO()
    Writer(skeleton, pickle.HIGHEST_PROTOCOL).dump(batch)
    return pickle.dumps(Description(fields, skeleton.getvalue()))


_ATOMS = frozenset({str, bytes, int, float, bool, type(None), list, dict, tuple})


def describe_fields(signature: list[Any], fields: list[Field]) -> bytes:
    return _describe(unflatten(signature, fields), lambda x: x if type(x) is Field else None)


def describe_batch(batch: Any, claim: Any) -> bytes:
    """Describe any object, first copying into the slot those of its arrays that lie elsewhere."""

    def locate(value: Any) -> Field | None:
        if type(value) is not np.ndarray:
            kind = classify(type(value))
            if kind not in (Kind.ARRAY, Kind.TENSOR) or isinstance(value, np.ma.MaskedArray):
                return None
            value = from_tensor(value) if kind is Kind.TENSOR else np.asarray(value)
        array: Array | None = as_column_value(value)
        if array is None:
            return None
        offset = claim.offset_of(array) if array.size else 0
        if offset is None:
            inside = claim.allocate(array.shape, array.dtype)
            inside[...] = array
            offset = claim.offset_of(inside)
        return Field(array.shape, array.dtype, offset)

    return _describe(batch, locate)


def describe_failure(failure: Failure) -> bytes:
    return pickle.dumps(failure)


def parse(description: bytes) -> Description | Failure:
    parsed: Description | Failure = pickle.loads(description)
    return parsed
