"""How a finished slot tells the trainer what it holds.

A description is a pickle of a failure, or of a table of the slot's arrays and a *skeleton*. That
is the batch pickled with references to the table in place of its arrays, so any object can be a
batch. If it holds nothing but arrays, its signature serves, which is quicker to fill in.
"""

import io
import pickle
from typing import Any, NamedTuple

import numpy as np

from ringload._errors import Failure
from ringload._leaves import Kind, as_column_value, classify, from_tensor
from ringload._native.samples import unflatten


class Field(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int


class Description(NamedTuple):
    fields: list[Field]
    skeleton: bytes | list[Any]
    mended: Any = None
    """What `on_error` did to the batch, if anything."""

    def assemble(self, arrays: list[Any]) -> Any:
        """The batch, with `arrays[i]` standing for field i."""
        if isinstance(self.skeleton, list):
            return unflatten(self.skeleton, arrays)
        reader = _Reader(io.BytesIO(self.skeleton))
        reader.arrays = arrays
        return reader.load()


class _Reader(pickle.Unpickler):
    arrays: list[Any]

    def persistent_load(self, number: int) -> Any:
        return self.arrays[number]


class _Writer(pickle.Pickler):
    claim: Any
    fields: list[Field]

    def persistent_id(self, value: Any) -> int | None:
        if type(value) in (str, int, float, bytes):
            return None
        if type(value) is not np.ndarray:
            kind = classify(type(value))
            if kind not in (Kind.ARRAY, Kind.TENSOR) or isinstance(value, np.ma.MaskedArray):
                return None
            value = from_tensor(value) if kind is Kind.TENSOR else np.asarray(value)
        if (array := as_column_value(value)) is None:
            return None
        offset = self.claim.offset_of(array) if array.size else 0
        if offset is None:
            inside = self.claim.allocate(array.shape, array.dtype)
            inside[...] = array
            offset = self.claim.offset_of(inside)
        self.fields.append(Field(array.shape, array.dtype, offset))
        return len(self.fields) - 1


def describe_fields(signature: list[Any], fields: list[Field]) -> bytes:
    return pickle.dumps(Description(fields, signature))


def describe_batch(batch: Any, claim: Any, mended: Any) -> bytes:
    """Describe any object, first copying into the slot those of its arrays that lie elsewhere."""
    skeleton = io.BytesIO()
    writer = _Writer(skeleton, pickle.HIGHEST_PROTOCOL)
    writer.claim, writer.fields = claim, []
    writer.dump(batch)
    return pickle.dumps(Description(writer.fields, skeleton.getvalue(), mended))


def describe_failure(failure: Failure) -> bytes:
    return pickle.dumps(failure)


def parse(description: bytes) -> Description | Failure:
    parsed: Description | Failure = pickle.loads(description)
    return parsed
