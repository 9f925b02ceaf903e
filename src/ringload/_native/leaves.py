"""What each Python type is to a batch: a container, an array, a number or just an object."""

import contextlib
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


def raw_dtype(name: str, itemsize: int) -> np.dtype[Any]:
    """Carries the bits of the torch type of this name, which NumPy lacks."""
    return np.dtype([(f"torch.{name}", f"u{itemsize}")])


RAW_BFLOAT16 = raw_dtype("bfloat16", 2)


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


is_deferred: Callable[[type], bool] = functools.cache(lambda cls: hasattr(cls, "_render_into"))


def _tv_kind(cls: type) -> str:
    """Which of torchvision's tv_tensors a type is, such as "Mask". Empty for any other."""
    tv = sys.modules.get("torchvision.tv_tensors")
    names = ("Image", "Mask", "BoundingBoxes", "KeyPoints")
    return next((name for name in names if issubclass(cls, getattr(tv, name, ()))), "")


tv_kind: Callable[[type], str] = functools.cache(_tv_kind)


def marks_targets(cls: type) -> bool:
    """Whether a field of this type says that its sample has fields that follow the image."""
    return tv_kind(cls) not in ("", "Image") or hasattr(cls, "_marks_targets")


@functools.cache
def _extra_dtype(name: str, itemsize: int) -> np.dtype[Any]:
    """The type that ml_dtypes adds to NumPy, if it is installed and has that one."""
    with contextlib.suppress(ImportError):
        import ml_dtypes

        if "float" in name and hasattr(ml_dtypes, name):
            dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
            return dtype
    return raw_dtype(name, itemsize)


def bfloat16() -> np.dtype[Any]:
    return _extra_dtype("bfloat16", 2)


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "V" and (dtype.name == "bfloat16" or dtype == RAW_BFLOAT16)


def is_number_type(dtype: np.dtype[Any]) -> bool:
    """One of NumPy's own."""
    return dtype.kind in "biufc" and dtype.isbuiltin != 2


def extra_type_name(dtype: np.dtype[Any]) -> str | None:
    """torch's name for a type of numbers that is not NumPy's own."""
    if dtype.names:
        return dtype.names[0][6:] if dtype.names[0].startswith("torch.") else None
    return dtype.name if dtype.isbuiltin == 2 else None


def from_tensor(tensor: Any) -> Any:
    """A CPU tensor as an array over the same memory. Sparse and quantized ones stay objects."""
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        raise TypeError(
            f"A tensor is on {tensor.device}, and workers handle only CPU tensors. "
            "Keep the data on the CPU, and move batches with the loader's device=."
        )
    if tensor.layout is not torch.strided or tensor.is_quantized:
        return tensor
    if (dtype := _dtype_numpy_lacks(tensor.dtype)) is None:
        return tensor.numpy(force=True)
    plain = tensor.detach().resolve_conj().resolve_neg()
    return plain.view(getattr(torch, f"int{8 * dtype.itemsize}")).numpy().view(dtype)


@functools.cache
def _dtype_numpy_lacks(dtype: Any) -> np.dtype[Any] | None:
    name = str(dtype).removeprefix("torch.")
    known = name == "bool" or np.dtype(getattr(np, name, object)).name == name
    return None if known else _extra_dtype(name, dtype.itemsize)


def to_tensor(array: Array) -> Any:
    """The reverse of `from_tensor`. Dates and records stay arrays."""
    torch = sys.modules["torch"]
    if is_number_type(array.dtype):
        return torch.from_numpy(array)
    if (name := extra_type_name(array.dtype)) is None or not hasattr(torch, name):
        return array
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, name))


def as_column_value(value: Any) -> Array | None:
    """A leaf as an array that can be stacked in shared memory, or None if it is an object."""
    if isinstance(value, int | float | complex):
        value = np.asarray(value)
    if not isinstance(value, np.ndarray) or value.dtype.kind in "OSUT" or value.dtype.hasobject:
        return None
    return value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))


def memory_order(tensor: Any) -> list[int] | None:
    """The order of the axes in memory, for a tensor such as a channels-last one."""
    if tensor.layout is not sys.modules["torch"].strided or tensor.is_contiguous():
        return None
    order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    return order if tensor.permute(order).is_contiguous() else None


def _permuted(tensor: Any, order: list[int]) -> Any:
    return tensor.permute(order)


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
    if order := memory_order(tensor):
        return _permuted, (tensor.permute(order), np.argsort(order).tolist())
    return (to_tensor, (array,)) if (array := from_tensor(tensor)) is not tensor else NotImplemented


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
