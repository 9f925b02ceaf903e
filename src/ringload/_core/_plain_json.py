"""Python values as JSON and back, for saved states. Nothing in a state is ever unpickled."""

import base64
import functools
import sys
import types
import typing
from typing import Any, TypeVar

import numpy as np

from ringload._native.leaves import from_tensor, is_number_type, to_tensor

_Record = TypeVar("_Record")
_hints = functools.cache(typing.get_type_hints)


def record_to_json(value: Any) -> Any:
    """Named tuples, tuples and ranges become lists."""
    if isinstance(value, range):
        return [value.start, value.stop, value.step]
    if isinstance(value, tuple | list):
        return [record_to_json(item) for item in value]
    return {k: record_to_json(item) for k, item in value.items()} if type(value) is dict else value


def record_from_json(cls: type[_Record], saved: Any) -> _Record:
    """The reverse, by a named tuple's annotations. Raises ValueError or TypeError for a misfit."""
    record: _Record = _converted(cls, saved)
    return record


def _converted(kind: Any, saved: Any) -> Any:
    if kind is Any:
        return saved
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if saved is None else _converted(arguments[0], saved)
    if origin is tuple:
        return tuple(_converted(arguments[0], item) for item in saved)
    if kind is range:
        return range(*(_converted(int, number) for number in saved))
    if issubclass(kind, tuple):
        fields = zip(_hints(kind).values(), saved, strict=True)
        return kind(*(_converted(*field) for field in fields))
    if type(saved) is not kind or (kind is int and not 0 <= saved < 2**63):
        raise ValueError(saved)
    return saved


def value_to_json(value: Any) -> Any:
    """Containers, numbers, text, bytes and arrays, each of which keeps its type.

    Raises TypeError for anything else.
    """
    cls, torch = type(value), sys.modules.get("torch")
    if value is None or cls in (bool, int, str) or (cls is float and np.isfinite(value)):
        return value
    if cls is list:
        return [*map(value_to_json, value)]
    if cls is dict and all(type(key) is str and key != "" for key in value):
        return {key: value_to_json(item) for key, item in value.items()}
    if cls is dict:
        return {"": ["dict", [[*map(value_to_json, item)] for item in value.items()]]}
    if cls in (tuple, set):
        return {"": [cls.__name__, [*map(value_to_json, value)]]}
    if cls is float:
        return {"": ["float", repr(value)]}
    if cls is bytes:
        return {"": ["bytes", base64.b64encode(value).decode()]}
    if torch and cls is torch.Tensor:
        return {"": ["tensor", value_to_json(from_tensor(value))]}
    if isinstance(value, np.ndarray | np.generic) and is_number_type(value.dtype):
        content = [value.dtype.str, list(value.shape), value_to_json(value.tobytes())]
        return {"": ["array" if isinstance(value, np.ndarray) else "scalar", content]}
    raise TypeError(f"JSON cannot hold a {cls.__name__}")


def value_from_json(saved: Any) -> Any:
    if isinstance(saved, list):
        return [*map(value_from_json, saved)]
    if not isinstance(saved, dict):
        return saved
    if "" not in saved:
        return {key: value_from_json(item) for key, item in saved.items()}
    kind, content = saved[""][0], value_from_json(saved[""][1])
    if kind in ("array", "scalar"):
        array = np.frombuffer(content[2], content[0]).reshape(content[1]).copy()
        return array if kind == "array" else array[()]
    makers: dict[str, Any] = {"dict": dict, "tuple": tuple, "set": set, "float": float}
    return {**makers, "bytes": base64.b64decode, "tensor": to_tensor}[kind](content)
