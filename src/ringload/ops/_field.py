"""What the ops that work on fields of a sample have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringload._batch._leaves import Array, Kind, classify, from_tensor
from ringload._native.effects import Effect
from ringload._native.image import Image, open_array
from ringload._native.runs import Draw
from ringload._native.samples import FieldStep
from ringload._op import Op, Step

Key = str | int | None
Keys = Key | tuple[Key, ...] | list[Any]
Edit = Callable[[Any, Draw], Any]


@dataclass(frozen=True, kw_only=True)
class FieldOp(Op):
    key: Keys = None
    out: Keys = None

    def __post_init__(self) -> None:
        for name in ("key", "out"):
            if isinstance(getattr(self, name), list):
                self._set(name, tuple(getattr(self, name)))
        if not as_tuple(self.key) or (
            self.out is not None and len(as_tuple(self.out)) != len(as_tuple(self.key))
        ):
            raise ValueError(f"{self._name()} needs at least one key, and one out= for each.")

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _fields(self) -> list[tuple[Key, Key]]:
        """Each key with its `out`, which is None if the result replaces the input."""
        keys = as_tuple(self.key)
        outs = (None,) * len(keys) if self.out is None else as_tuple(self.out)
        return list(zip(keys, outs, strict=True))

    def _editor(self, shared: bool) -> Edit:
        """The function from a field's value to its new one."""
        raise NotImplementedError

    def _step(self, shared: bool) -> Step:
        return self._on_fields(self._editor(shared))

    def _on_fields(self, edit: Edit) -> Step:
        steps: list[Step] = [FieldStep(edit, *field) for field in self._fields()]

        def each(sample: Any, draw: Draw) -> Any:
            for step in steps:
                sample = step(sample, draw)
            return sample

        return steps[0] if len(steps) == 1 else each


def as_tuple(keys: Any) -> tuple[Any, ...]:
    return keys if isinstance(keys, tuple) else (keys,)


def as_array(value: Any) -> Array:
    if type(value) is np.ndarray:
        return value
    if isinstance(value, Image | Effect):
        return value.render()
    if isinstance(value, bytes | str):
        raise TypeError(
            f"The field holds {type(value).__name__}, not pixels. Put ops.Decode() before this op."
        )
    return np.asarray(from_tensor(value) if classify(type(value)) is Kind.TENSOR else value)


def seems_planar(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] in (1, 3) and min(shape[1:]) > 4


def as_image(value: Any) -> Image:
    if type(value) is Image:
        return value
    pixels = value if isinstance(value, Effect) else as_array(value)
    if seems_planar(pixels.shape):
        raise ValueError(
            f"An image of shape {pixels.shape} seems to be CHW, and built-in ops take HWC. "
            "Put them before the step that moves the channels."
        )
    return open_array(pixels)
