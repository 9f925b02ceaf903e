"""Checks of the arguments that several ops take."""

import math
import numbers
import operator
from typing import Any

import numpy as np

_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic", "nearest-exact": "nearest"}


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


def filter_name(given: Any, *choices: str) -> str:
    """Our name for an interpolation as we, torchvision or Pillow call it."""
    name = getattr(given, "value", given)
    name = _PILLOW_FILTERS.get(name, name)
    if name not in choices:
        raise ValueError(f"interpolation must be one of {choices}, not {given!r}.")
    return str(name)


def as_sizes(name: str, given: Any, lengths: tuple[int, ...], low: int = 1) -> tuple[int, ...]:
    values = tuple(given) if np.iterable(given) else (given,)
    if len(values) not in lengths or not all(
        hasattr(value, "__index__") and low <= value < 1 << 24 for value in values
    ):
        counts = " or ".join(map(str, lengths))
        raise ValueError(f"{name} must be {counts} integers of at least {low}, not {given!r}.")
    return tuple(map(operator.index, values))


def height_width(size: Any) -> tuple[int, int]:
    values = as_sizes("size", size, (1, 2))
    return values[0], values[-1]


def as_angles(name: str, given: Any) -> tuple[float, float]:
    if len(bounds := as_numbers(given)) == 1:
        bounds = -bounds[0], bounds[0]
    if len(bounds) != 2 or not bounds[0] <= bounds[1]:
        raise ValueError(f"{name} must be a positive limit or (low, high), not {given!r}.")
    return bounds[0], bounds[1]


def as_count(name: str, given: Any, low: int = 1) -> int:
    if not (isinstance(given, numbers.Integral) and low <= int(given) < 1 << 31):
        raise ValueError(f"{name} must be an integer of at least {low}, not {given!r}.")
    return int(given)
