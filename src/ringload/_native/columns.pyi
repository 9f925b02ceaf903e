import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from ringload._native.cells import Chunks
from ringload._native.leaves import Array

_Allocate = Callable[[tuple[int, ...], np.dtype[Any]], Array] | None

class Kind(enum.IntEnum):
    FIXED = 0
    RAGGED = 1
    TEXT = 2
    BYTES = 3
    OBJECT = 4

class Field:
    def __init__(
        self,
        kind: Kind,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        fill: bytes | None,
        convert: Callable[[Array], Array] | None,
        finish: Callable[[Any], Any],
    ) -> None: ...

class Layout:
    is_even: bool
    def __init__(
        self,
        fields: list[Field],
        ragged: Callable[[Array, Array], Any],
        texts: Callable[[bytes, int, bool], Any],
    ) -> None: ...
    def row_of(self, chunks: Chunks, row: int) -> list[Any]: ...
    def row_in(self, record: memoryview) -> list[Any]: ...
    def columns_of(self, chunks: Chunks, rows: Array, allocate: _Allocate) -> list[Any]: ...
    def columns_in(self, spans: Array, allocate: _Allocate) -> list[Any]: ...

class Packer:
    bounds: Array
    def __init__(self, layout: Layout, chunks: Chunks) -> None: ...
    def write(self, start: int, stop: int, into: memoryview) -> None: ...
