"""Painting over a random box of an image."""

import functools
import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringload._native.augments import Augment, Erase
from ringload._native.effects import NOISE_LEVELS
from ringload._native.image import Image, rescaled
from ringload._native.leaves import Array, is_bfloat16
from ringload.ops._arguments import as_bounds, as_numbers
from ringload.ops._augmentation import Augmentation, check_per_channel


@dataclass(frozen=True)
class RandomErasing(Augmentation):
    """Paints over a random rectangle of an image.

    It may come before or after `Normalize` and `ToCHW`.

    Args:
        p: The probability that the op is applied to a sample.
        scale: The range of the rectangle's area, as a share of the image's area.
        ratio: The range of the rectangle's height divided by its width.
        value: A number, or one for each channel, in the units that the image has at this point.
            "random" gives standard normal noise for floats and uniform noise for integers.
        inplace: Accepted for code written for torchvision. It has no effect.
        key: The field to read. The default is the image.
        out: The field to write. By default the result replaces the input.
    """

    p: float = 0.5
    scale: tuple[float, float] = (0.02, 0.33)
    ratio: tuple[float, float] = (0.3, 3.3)
    value: Any = 0.0
    inplace: bool = False

    _noise = "pixel"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_argument("scale", as_bounds("scale", self.scale, 0, 1))
        self._set_argument("ratio", as_bounds("ratio", self.ratio, 1e-6, 1e6))
        if not (isinstance(self.value, str) and self.value == "random"):
            if not (values := as_numbers(self.value)):
                raise ValueError(
                    f'value must be a number, one for each channel or "random", not {self.value!r}.'
                )
            self._set_argument("value", values)

    def _check(self, image: Image) -> None:
        if self.value != "random":
            check_per_channel("value", self.value, image)
            if image.dtype.kind in "biu":
                low, high = _range_of(image.dtype)
                if not all(low <= level <= high and level % 1 == 0 for level in self.value):
                    raise ValueError(
                        f"value {self.value} does not fit {image.dtype} pixels. Give integers "
                        f"from {low} to {high}, or put RandomErasing after Normalize."
                    )

    def _augment(self) -> Augment:
        noise = self.value == "random"
        paint = _noise_levels if noise else functools.partial(_pixel, self.value)
        return Erase(self.scale, self.ratio, paint, self._noise * noise)


@functools.lru_cache(64)
def _pixel(value: tuple[float, ...], channels: int, dtype: np.dtype[Any]) -> Array:
    return _cast(np.full((1, 1, channels), value), dtype)


@functools.cache
def _noise_levels(channels: int, dtype: np.dtype[Any]) -> Array:
    """Evenly spaced quantiles of the noise, which all channels share."""
    shares = (np.arange(NOISE_LEVELS) + 0.5) / NOISE_LEVELS
    if dtype.kind in "biu":
        low, high = _range_of(dtype)
        levels = np.floor(float(low) + shares * float(high - low + 1))
    else:
        levels = np.array(list(map(statistics.NormalDist().inv_cdf, shares.tolist())))
    return _cast(levels.reshape(1, -1, 1), dtype)


def _cast(pixels: Array, dtype: np.dtype[Any]) -> Array:
    if not is_bfloat16(dtype):
        return pixels.astype(dtype)
    # NumPy can cast to this type only with ml_dtypes.
    return rescaled(pixels, np.array([[1], [0]], np.float32).repeat(pixels.shape[2], 1), dtype)


def _range_of(dtype: np.dtype[Any]) -> tuple[int, int]:
    if dtype.kind == "b":
        return 0, 1
    values = 1 << 8 * dtype.itemsize
    return (0, values - 1) if dtype.kind == "u" else (-values // 2, values // 2 - 1)
