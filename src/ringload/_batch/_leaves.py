"""What each Python type is to a batch: a container, an array, a number or just an object."""

import enum
import functools
import io
import pickle
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Carries bfloat16 bits to torch where ml_dtypes, which gives NumPy that type, is not installed.
RAW_BFLOAT16 = np.dtype([("bfloat16", np.uint16)])


class Kind(enum.IntEnum):
    OBJECT = 0
    NUMBER = 1
    ARRAY = 2
    DEFERRED = 3
    TENSOR = 4
    SCALAR = 5
    DICT = 6
    TUPLE = 7
    LIST = 8


def classify(cls: type) -> Kind:
    torch = sys.modules.get("torch")
    if issubclass(cls, str | bytes):
        return Kind.OBJECT
    if is_deferred(cls):
        return Kind.DEFERRED
    if torch and issubclass(cls, torch.Tensor):
        return Kind.TENSOR
    bases: list[tuple[Any, Kind]] = [
        (np.ndarray, Kind.ARRAY),
        (np.generic, Kind.SCALAR),
        (int | float | complex, Kind.NUMBER),
        (Mapping, Kind.DICT),
        (tuple, Kind.TUPLE),
        (list, Kind.LIST),
    ]
    return next((kind for base, kind in bases if issubclass(cls, base)), Kind.OBJECT)


is_deferred: Callable[[type], bool] = functools.cache(lambda cls: hasattr(cls, "render_into"))


@functools.cache
def bfloat16() -> np.dtype[Any]:
    try:
        import ml_dtypes
    except ImportError:
        return RAW_BFLOAT16
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "V" and (dtype.name == "bfloat16" or dtype == RAW_BFLOAT16)


def from_tensor(tensor: Any) -> Any:
    """A CPU tensor as an array over the same memory. Sparse tensors stay objects."""
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        raise TypeError(
            f"A tensor is on {tensor.device}, and workers handle only CPU tensors. "
            "Keep the data on the CPU, and move batches with the loader's device=."
        )
    if tensor.layout is not torch.strided:
        return tensor
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(bfloat16())
    return tensor.numpy(force=True)


def as_column_value(value: Any) -> Array | None:
    """A leaf as an array that can be stacked in shared memory, or None if it is an object."""
    if isinstance(value, int | float | complex):
        value = np.asarray(value)
    if not isinstance(value, np.ndarray) or value.dtype.kind in "OSUT" or value.dtype.hasobject:
        return None
    return value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))


def reduce_tensor(tensor: Any) -> Any:
    """For `pickle`: a tensor by way of an array, which is many times quicker than torch's way.

    A subclass gets its type and attributes back. NotImplemented for anything more special.
    """
    torch, cls = sys.modules["torch"], type(tensor)
    usual = cls.__reduce_ex__ is torch.Tensor.__reduce_ex__ and not hasattr(cls, "__slots__")
    if not usual or tensor.requires_grad or tensor.is_nested or not tensor.is_cpu:
        return NotImplemented
    if cls is not torch.Tensor:
        if cls.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return NotImplemented
        return _as_subclass, (tensor.as_subclass(torch.Tensor), cls, vars(tensor))
    try:
        return torch.from_numpy, (tensor.numpy(),)
    except (TypeError, RuntimeError):
        return NotImplemented


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return (
            reduce_tensor(value)
            if isinstance(value, sys.modules["torch"].Tensor)
            else NotImplemented
        )


def pickled(sample: Any, buffer_callback: Any = None) -> bytes:
    """Unlike `pickle.dumps`, it does not store all of a tensor for the sake of one row."""
    if "torch" not in sys.modules:
        return pickle.dumps(sample, 5, buffer_callback=buffer_callback)
    file = io.BytesIO()
    _Pickler(file, 5, buffer_callback=buffer_callback).dump(sample)
    return file.getvalue()


def _as_subclass(tensor: Any, cls: type, attributes: dict[str, Any]) -> Any:
    tensor = tensor.as_subclass(cls)
    vars(tensor).update(attributes)
    return tensor
