"""Copying the objects in a source's sample, before user code changes them in place."""

import copy
import dataclasses
import sys
from collections import deque
from collections.abc import MutableMapping
from types import SimpleNamespace
from typing import Any

from ringload._native.leaves import Kind, classify

_DEPTH = 4  # Objects may refer to each other.


def private_copy(value: Any, depth: int = _DEPTH) -> Any:
    """A copy of a container, a PIL image, or an object that holds only data. Others stay."""
    kind = classify(type(value))
    if kind is Kind.ARRAY:
        return value.copy()
    if kind is Kind.TENSOR:
        return value.clone()
    if not depth or isinstance(value, str | bytes | int | float):
        return value
    if type(value) in (list, tuple):
        return type(value)(private_copy(item, depth - 1) for item in value)
    if type(value) is dict:
        return {key: private_copy(item, depth - 1) for key, item in value.items()}
    if isinstance(value, bytearray | set | deque | MutableMapping):
        return copy.copy(value)
    pillow = sys.modules.get("PIL.Image")
    if pillow and isinstance(value, pillow.Image):
        return _copy_of_image(value)
    if not (fields := _data_fields(value)):
        return value
    twin = copy.copy(value)
    for name, item in fields.items():
        object.__setattr__(twin, name, private_copy(item, depth - 1))
    return twin


def _copy_of_image(image: Any) -> Any:
    attributes = vars(image)
    if attributes.get("tile") or attributes.get("_im", attributes.get("im")) is None:
        return image  # It has not been loaded yet.
    twin = object.__new__(type(image))  # `copy()` would lose its class and format.
    vars(twin).update(attributes, info=dict(image.info))
    twin.im = image.im.copy()
    return twin


def _data_fields(value: Any) -> dict[str, Any]:
    """Nothing for an object such as a reader with an open file, which must stay the only one."""
    if callable(value) or hasattr(type(value), "__del__"):
        return {}
    if dataclasses.is_dataclass(type(value)):
        names = (field.name for field in dataclasses.fields(value))
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    fields: dict[str, Any] = getattr(value, "__dict__", {})
    if isinstance(value, SimpleNamespace):
        return fields
    kinds = {
        classify(type(item)) for item in fields.values() if not isinstance(item, str | bytes | None)
    }
    return fields if kinds & {Kind.ARRAY, Kind.TENSOR} and Kind.OBJECT not in kinds else {}
