"""How a finished slot tells the trainer what it holds.

A description is a pickle of a failure, or of a table of the slot's arrays and a *skeleton*. That
is the batch pickled with references to the table in place of its arrays, so any object can be a
batch. If it holds nothing but arrays, its signature serves, which is quicker to fill in. Long
lists of texts lie in the slot too, since a pickle would encode them.
"""

import contextlib
import functools
import io
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ringload._collate._repairs import Repairs
from ringload._core._columns import Allocate
from ringload._core._errors import Failure
from ringload._native.claims import Claim
from ringload._native.leaves import (
    Array,
    Kind,
    as_column_value,
    classify,
    from_tensor,
    is_number_type,
    memory_order,
    reduce_tensor,
)
from ringload._native.packing import pack, packed_bytes, unpack
from ringload._native.samples import unflatten

_LONG_TEXTS_BYTES = 16 << 10
# Batches come in few shapes, and pickling a dtype is slow. So short descriptions are remembered.
_REMEMBERED, _SHORT_BYTES = 256, 1024


Field = tuple[tuple[int, ...], np.dtype[Any], int]
"""An array's shape, type and offset. A named tuple would take far longer to pickle."""


class SkeletonReader(pickle.Unpickler):
    """Rebuilds a batch from its skeleton, in the trainer."""

    arrays: list[Any]
    texts: Sequence[list[Any]]

    def persistent_load(self, number: int | tuple[int]) -> Any:
        if isinstance(number, tuple):
            return self.texts[number[0]]
        return self.arrays[number] if number >= 0 else self.as_numpy(~number)

    def as_numpy(self, number: int) -> Any:
        """A field that is a NumPy array in a batch of tensors."""
        return self.arrays[number].numpy()


class Description(NamedTuple):
    fields: list[Field]
    skeleton: bytes | list[Any]
    has_only_numbers: bool = False
    """All fields have NumPy's own types of numbers."""
    repairs: Repairs | None = None
    """What `on_error` did to the batch, if anything."""
    texts_offset: int | None = None
    texts: Sequence[list[Any]] = ()

    def with_texts(self, slot: Any) -> "Description":
        """Call it for each batch, if there is a `texts_offset`."""
        return self._replace(texts=unpack(memoryview(slot)[self.texts_offset :]))

    def assemble(
        self, arrays: list[Any], new_reader: Callable[[Any], SkeletonReader] = SkeletonReader
    ) -> Any:
        """The batch, with `arrays[i]` standing for field i."""
        if isinstance(self.skeleton, list):
            return unflatten(self.skeleton, arrays)
        reader = new_reader(io.BytesIO(self.skeleton))
        reader.arrays, reader.texts = arrays, self.texts
        return reader.load()


class _Writer(pickle.Pickler):
    claim: Claim
    fields: list[Field]
    texts: list[list[Any]]

    def persistent_id(self, value: Any) -> int | tuple[int] | None:
        is_texts = type(value) is list and value and type(value[0]) in (str, bytes)
        if is_texts and packed_bytes(value) >= _LONG_TEXTS_BYTES:
            self.texts.append(value)
            return (len(self.texts) - 1,)
        if type(value) in (str, int, float, bytes):
            return None
        if type(value) is not np.ndarray:
            kind = classify(type(value))
            if kind not in (Kind.ARRAY, Kind.TENSOR) or isinstance(value, np.ma.MaskedArray):
                return None
            value = from_tensor(value) if kind is Kind.TENSOR else np.asarray(value)
        return None if (array := as_column_value(value)) is None else self.place(array)

    def place(self, array: Array) -> int:
        offset = self.claim.offset_of(array) if array.size else 0
        if offset is None:
            inside = self.claim.allocate(array.shape, array.dtype)
            inside[...] = array
            offset = self.claim.offset_of(inside)
            assert offset is not None
        self.fields.append((array.shape, array.dtype, offset))
        return len(self.fields) - 1


class VerbatimCollate:
    """A `collate_fn` whose samples and batch keep their exact types, for a torch output.

    It may build the batch in arrays from `allocate`, which lie in the slot.
    """

    def __call__(self, samples: list[Any], allocate: Allocate | None = None) -> Any:
        raise NotImplementedError


class _VerbatimWriter(_Writer):
    """A negative reference asks for the array back."""

    def persistent_id(self, value: Any) -> int | None:
        cls = type(value)
        if cls is np.ndarray and is_number_type(value.dtype) and value.dtype.isnative:
            return ~self.place(value)
        if cls is sys.modules["torch"].Tensor and not (value.requires_grad or value.is_nested):
            with contextlib.suppress(TypeError, RuntimeError):
                if not memory_order(value) and type(array := from_tensor(value)) is np.ndarray:
                    return self.place(array)
        return None

    def reducer_override(self, value: Any) -> Any:
        is_tensor = isinstance(value, sys.modules["torch"].Tensor)
        return reduce_tensor(value) if is_tensor else NotImplemented


def _are_numbers(fields: list[Field]) -> bool:
    return all(is_number_type(dtype) for _, dtype, _ in fields)


def _is_plain(dtype: np.dtype[Any]) -> bool:
    """It has no metadata, which a comparison would miss."""
    return dtype.isbuiltin == 1 and is_number_type(dtype)


def _are_plain(batch: dict[Any, Any]) -> bool:
    return all(
        type(key) is str and type(value) is np.ndarray and _is_plain(value.dtype)
        for key, value in batch.items()
    )


def describe_fields(signature: list[Any], fields: list[Field]) -> bytes:
    return pickle.dumps(Description(fields, signature, _are_numbers(fields)))


@functools.lru_cache(4)
def _describe_dict(names: tuple[str, ...], fields: tuple[Field, ...]) -> bytes:
    """For a wide table, pickling would take as long as gathering a thousand rows."""
    return describe_fields([dict, names, *[None] * len(names)], list(fields))


@functools.lru_cache(_REMEMBERED)
def _describe_numbers(skeleton: bytes, fields: tuple[Field, ...]) -> bytes:
    return pickle.dumps(Description(list(fields), skeleton, True))


def describe_batch(batch: Any, claim: Claim, repairs: Repairs | None, verbatim: bool) -> bytes:
    """Describe any object, first copying into the slot those of its arrays that lie elsewhere."""
    skeleton = io.BytesIO()
    writer = (_VerbatimWriter if verbatim else _Writer)(skeleton, pickle.HIGHEST_PROTOCOL)
    writer.claim, writer.fields, writer.texts = claim, [], []
    if not (verbatim or repairs) and type(batch) is dict and _are_plain(batch):
        for array in batch.values():
            writer.place(array)
        return _describe_dict(tuple(batch), tuple(writer.fields))
    writer.dump(batch)
    offset = None
    if writer.texts:
        pack(inside := claim.allocate((packed_bytes(writer.texts),), np.dtype("u1")), writer.texts)
        offset = claim.offset_of(inside)
    fields, pickled = writer.fields, skeleton.getvalue()
    is_short = not (repairs or writer.texts) and len(pickled) < _SHORT_BYTES
    if is_short and all(_is_plain(dtype) for _, dtype, _ in fields):
        return _describe_numbers(pickled, tuple(fields))
    return pickle.dumps(Description(fields, pickled, _are_numbers(fields), repairs, offset))


def describe_failure(failure: Failure) -> bytes:
    return pickle.dumps(failure)


def new_parser() -> Callable[[bytes], Description | Failure]:
    """One for each loader, since a description may name a class that is defined anew later."""
    short = functools.lru_cache(_REMEMBERED)(pickle.loads)
    return lambda raw: short(raw) if len(raw) < _SHORT_BYTES else pickle.loads(raw)
