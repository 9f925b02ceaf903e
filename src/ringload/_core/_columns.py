"""The columns in which a source hands over a whole batch, without an object for each row."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringload._native.leaves import Array
from ringload._native.packing import split_texts

Allocate = Callable[[tuple[int, ...], np.dtype[Any]], Array]
"""`allocate(shape, dtype)` gives an uninitialised array in the batch's shared memory."""


def dotted(path: tuple[Any, ...]) -> str:
    """A nested field's name, on which a source and the padding must agree."""
    return ".".join(map(str, path))


def _split_rows(values: Any, ends: list[bytes]) -> list[Any]:
    """`values` may by now be a tensor on any device."""
    bounds = [0, *np.frombuffer(ends[0], np.int64).tolist()]
    return [values[start:end] for start, end in itertools.pairwise(bounds)]


@dataclass(frozen=True)
class Ragged:
    """A column of arrays of different lengths, for a `Reader`'s `read_batch` to return.

    Row i is `values[ends[i - 1] : ends[i]]`, and row 0 starts at 0. In the batch, the column is a
    list of arrays, unless the loader pads it.

    Args:
        values: All rows, joined along the first axis.
        ends: An integer array with the end of each row in `values`.
    """

    values: Array
    ends: Array

    def __len__(self) -> int:
        return len(self.ends)

    def __reduce__(self) -> tuple[Any, ...]:
        """It arrives in the trainer as a list. Bytes in a list travel in the slot."""
        return _split_rows, (self.values, [np.asarray(self.ends, np.int64).tobytes()])


@dataclass(frozen=True)
class Texts:
    """A column of strings or bytes, as `split_texts` takes it. It too arrives as a list."""

    content: bytes
    count: int
    is_text: bool

    def __len__(self) -> int:
        return self.count

    def __reduce__(self) -> tuple[Any, ...]:
        return split_texts, ([self.content], self.count, self.is_text)


def listed(column: Ragged | Texts) -> list[Any]:
    make, arguments = column.__reduce__()
    rows: list[Any] = make(*arguments)
    return rows
