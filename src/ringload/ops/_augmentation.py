"""What the ops that randomly edit an image's values have in common."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringload._native.image import Image
from ringload._native.runs import Draw
from ringload._native.samples import FieldStep
from ringload._op import Step
from ringload.ops._field import Edit, FieldOp, as_image

_UINT8 = np.dtype(np.uint8)


@dataclass(frozen=True)
class Augmentation(FieldOp):
    """Edits an image with probability `p`. Several keys are all images, and share one draw."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_probability(self._name(), vars(self)["p"])

    def _open(self, value: Any) -> Image:
        """The field as an image. It is checked whatever the draw, so that no error is rare."""
        image = as_image(value)
        if image.dtype != _UINT8:
            raise TypeError(
                f"{self._name()} needs uint8 pixels, and these are {image.dtype}. "
                "Put it before Normalize, or convert the image first."
            )
        self._check(image)
        return image

    def _check(self, image: Image) -> None:
        if image.channels not in (1, 3):
            raise ValueError(
                f"{self._name()} needs a grey or RGB image, and this one has {image.channels} "
                'channels. Use Decode("RGB"), or drop the other channels first.'
            )

    def _augment(self, image: Image, draw: Draw) -> None:
        raise NotImplementedError

    def _editor(self, shared: bool) -> Edit:
        open_image, augment, p = self._open, self._augment, vars(self)["p"]

        def edit(value: Any, draw: Draw) -> Image:
            image = open_image(value)
            if p == 1 or draw.chance(p):
                augment(image, draw)
            return image

        return edit

    def _step(self, shared: bool) -> Step:
        steps = [FieldStep(self._editor(shared), *field) for field in self._fields()]

        def each(sample: Any, draw: Draw) -> Any:
            key = draw.bits()
            for step in steps:
                sample = step(sample, Draw(key))
            return sample

        return steps[0] if len(steps) == 1 else each


def check_probability(owner: str, p: Any) -> None:
    if not (isinstance(p, numbers.Real) and 0 <= float(p) <= 1):
        raise ValueError(f"p of {owner} must be between 0 and 1, not {p!r}.")


def as_numbers(given: Any) -> tuple[float, ...]:
    """A finite number or a sequence of them as a tuple, and anything else as an empty one."""
    values = tuple(given) if np.iterable(given) else (given,)
    if all(isinstance(value, numbers.Real) and math.isfinite(value) for value in values):
        return tuple(map(float, values))
    return ()


def as_bounds(name: str, given: Any, low: float, high: float) -> tuple[float, float]:
    values = as_numbers(given)
    if len(values) != 2 or not low <= values[0] <= values[1] <= high:
        raise ValueError(
            f"{name} must be bounds (low, high) between {low:g} and {high:g}, not {given!r}."
        )
    return values[0], values[1]


def check_per_channel(name: str, values: tuple[float, ...], image: Image) -> None:
    if len(values) not in (1, image.channels):
        raise ValueError(
            f"{name} has {len(values)} values, but the image has {image.channels} channels. "
            "Give one value for each, or one for all."
        )
