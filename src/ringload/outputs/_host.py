"""Batches in host memory: NumPy arrays, and torch tensors over the same bytes."""

import importlib
from typing import Any

import numpy as np

from ringload._description import Description
from ringload._leaves import RAW_BFLOAT16, Array, is_bfloat16

# Smaller fields are copied out of the slot, so that keeping labels does not hold it.
SMALL_FIELD_BYTES = 64 << 10


def require(package: str, purpose: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise ImportError(f"{purpose} needs {package}: pip install {package}") from error


class Output:
    def arrays(self, lease: Any, description: Description, copy: bool) -> list[Any]:
        arrays = lease.arrays(description.fields, lease.nbytes + 1 if copy else SMALL_FIELD_BYTES)
        return [*map(self.convert, arrays)]

    def convert(self, array: Array) -> Any:
        if array.dtype.names and array.dtype == RAW_BFLOAT16:
            require("ml_dtypes", "bfloat16 in NumPy")
        return array


class TorchOutput(Output):
    def __init__(self) -> None:
        self._torch = require("torch", 'output="torch"')

    def __reduce__(self) -> tuple[Any, ...]:
        return TorchOutput, ()

    def convert(self, array: Array) -> Any:
        if array.dtype.kind in "biufc":
            return self._torch.from_numpy(array)
        if is_bfloat16(array.dtype):
            return self._torch.from_numpy(array.view(np.int16)).view(self._torch.bfloat16)
        return array  # Dates and records have no tensor type.


def output_for(name: str) -> Output:
    if name not in ("numpy", "torch"):
        raise ValueError(f'output must be "numpy" or "torch", not {name!r}.')
    return Output() if name == "numpy" else TorchOutput()
