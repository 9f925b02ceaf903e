"""The records of a `JoinOp`: workers write its samples, and the trainer writes its rows.

A sample's record is the size of its head, the head, and then its arrays, so that a piece of a long
sample is read without the rest. The head is a pickle of each array's name, type and further axes.
A row's record is a table of int64 with the key, the start and the stop of each piece.
"""

import functools
import math
import pickle
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from ringload._core._errors import Failure
from ringload._core._indexed import Reader
from ringload._core._join_op import JoinOp
from ringload._native.blocks import Records
from ringload._native.leaves import Array
from ringload._native.memory import Ring
from ringload._native.meter import enter
from ringload._shards._outputs import Outputs
from ringload._shards._summary import WORD_BYTES, Remarks, Summary

_SIZES = struct.Struct("qq")  # The head's bytes, and the sample's size.
_PIECE = struct.Struct("qqq")
PIECE_BYTES = _PIECE.size

Field = tuple[str, np.dtype[Any], tuple[int, ...]]


def _aligned(nbytes: int) -> int:
    return nbytes + -nbytes % WORD_BYTES


@functools.lru_cache(256)
def _head_of(fields: tuple[Field, ...]) -> bytes:
    for name, dtype, _ in fields:
        if dtype.kind in "OSUT" or dtype.hasobject:
            raise TypeError(f"Field {name!r} is {dtype}, and only numbers can be joined.")
    head = pickle.dumps(fields)
    return head.ljust(_aligned(len(head)), b"\0")


@functools.lru_cache(256)
def _fields_in(head: bytes) -> list[tuple[str, np.dtype[Any], tuple[int, ...], int]]:
    """Each with the bytes of one step along its first axis."""
    fields: tuple[Field, ...] = pickle.loads(head)
    return [(name, dtype, axes, dtype.itemsize * math.prod(axes)) for name, dtype, axes in fields]


class JoinInputs(Outputs):
    """Collects what `fields_of` has kept of one chunk's samples. A bad sample has the size 0."""

    def __init__(self, ring: Ring, request: Summary, length: int) -> None:
        super().__init__(ring, request)
        self._length = length
        self._sizes: list[int] = []

    def samples(self) -> float:
        return sum(self._sizes) / self._length

    def add(self, row: int, sample: Mapping[str, Array]) -> None:
        if len(sizes := {len(array) for array in sample.values()}) != 1:
            raise ValueError(f"fields_of must return arrays of one length, not of {sorted(sizes)}.")
        super().add(row, sample)
        self._sizes += sizes

    def add_failure(self, row: int, failure: Failure) -> None:
        self._bad.append((len(self._rows), failure))
        super().add(row, {})
        self._sizes.append(0)

    def _write(self, sample: Mapping[str, Array]) -> None:
        head = _head_of(tuple([(name, x.dtype, x.shape[1:]) for name, x in sample.items()]))
        at = _SIZES.size + len(head)
        memory = self._block.space(at + sum([_aligned(x.nbytes) for x in sample.values()]))
        memory[_SIZES.size : at] = head
        for array in sample.values():
            _SIZES.pack_into(memory, 0, len(head), len(array))
            np.ndarray(array.shape, array.dtype, memory, at)[...] = array
            at += _aligned(array.nbytes)
        self._block._used += at

    def _remarks(self) -> Remarks:
        return super()._remarks()._replace(sizes=np.array(self._sizes, np.int64).tobytes())


def row_reader(op: JoinOp, stage: int, record: Records) -> Reader:
    """Reads a row by its key. That counts as work of the op, whose `stage` it is."""

    def piece(key: int, start: int, stop: int) -> dict[str, Array]:
        memory, arrays = record(key), {}
        head_bytes, size = _SIZES.unpack_from(memory)
        at = _SIZES.size + head_bytes
        for name, dtype, axes, step in _fields_in(bytes(memory[_SIZES.size : at])):
            arrays[name] = np.ndarray((stop - start, *axes), dtype, memory, at + start * step)
            at += _aligned(size * step)
        return arrays

    def read(key: int) -> Any:
        enter(stage, 0)
        return op.join([piece(*each) for each in _PIECE.iter_unpack(record(key))])

    return Reader(read, shared=True)
