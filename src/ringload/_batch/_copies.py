"""Copying the objects in a source's sample, before user code changes them in place."""

import copy
import dataclasses
import sys
from collections import deque
from collections.abc import MutableMapping
from types import SimpleNamespace
from typing import Any

from ringload._batch._leaves import Kind, classify


def private_copy(value: Any) -> Any:
    """A copy of a container, a PIL image, a record or an object with arrays. Others stay."""
    if isinstance(value, bytearray | set | deque | MutableMapping):
        return copy.copy(value)
    attributes = getattr(value, "__dict__", {})
    pillow = sys.modules.get("PIL.Image")
    if pillow and isinstance(value, pillow.Image):
        if attributes.get("tile") or attributes.get("_im", attributes.get("im")) is None:
            return value  # It has not been loaded yet.
        twin = object.__new__(type(value))  # `copy()` would lose its class and format.
        vars(twin).update(attributes, info=dict(value.info))
        twin.im = value.im.copy()
        return twin
    record = isinstance(value, SimpleNamespace) or dataclasses.is_dataclass(type(value))
    if record and not attributes:  # It has slots.
        names = getattr(value, "__slots__", ())
        attributes = {name: getattr(value, name) for name in names if hasattr(value, name)}
    copies = {
        name: copy.copy(item) if kind is not Kind.TENSOR else item.clone()
        for name, item in attributes.items()
        if (kind := classify(type(item))) in (Kind.ARRAY, Kind.TENSOR)
        or (record and type(item) in (list, dict))
    }
    if not (record or copies) or callable(value):
        return value
    twin = copy.copy(value)
    for name, item in copies.items():
        object.__setattr__(twin, name, item)
    return twin
