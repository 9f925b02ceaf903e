"""Ops that move pixels. Their parameters and draws follow torchvision's."""

import copy
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ringload._core._field_op import Keys, as_tuple
from ringload._core._op import Step
from ringload._native import moves
from ringload._native.edits import Change
from ringload.ops._arguments import (
    as_angles,
    as_bounds,
    as_numbers,
    as_sizes,
    check_probability,
    filter_name,
    height_width,
)
from ringload.ops._following import FILL_KINDS, following_step
from ringload.ops._kernel_op import KernelOp
from ringload.ops._scene import named_fill

RESIZE_FILTERS = ("nearest", "bilinear", "bicubic")
_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


@dataclass(frozen=True)
class Geometric(KernelOp):
    """The fields that `Targets` or the source has named move with the image.

    The op may name fields itself too. Of several keys, the first is the image and the others are
    masks. `boxes` names fields of (N, 4) xyxy pixel coordinates.
    """

    _: KW_ONLY
    boxes: Keys = None

    _wants_upstream = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_probability(self._name_in_stats(), getattr(self, "p", 1))
        if getattr(self, "antialias", True) is False:
            raise ValueError(
                f"{self._name_in_stats()} always antialiases. Leave out antialias=False."
            )
        if getattr(self, "padding_mode", "constant") not in _PADDING_MODES:
            raise ValueError(f"padding_mode must be one of {_PADDING_MODES}.")
        if isinstance(self.boxes, list):
            self._set_argument("boxes", tuple(self.boxes))
        if (fill := getattr(self, "fill", 0)) is None:
            self._set_argument("fill", 0)
        elif isinstance(fill, Mapping):
            fill = {getattr(key, "__name__", key): level for key, level in fill.items()}
            keys = ["image" if key is None else key for key in as_tuple(self.key)]
            unknown = [key for key in fill if key not in (*keys, *FILL_KINDS)]
            if unknown and len(keys) > 1:
                raise ValueError(f"fill names {unknown[0]!r}, which is not among the keys {keys}.")
            self._set_argument(
                "fill", {key: 0 if level is None else level for key, level in fill.items()}
            )
        if (given := getattr(self, "center", None)) is not None:
            if len(center := as_numbers(given)) != 2:
                raise ValueError(f"center must be (x, y), not {given!r}.")
            self._set_argument("center", center)

    def _set_filter(self, *choices: str) -> None:
        self._set_argument("interpolation", filter_name(vars(self)["interpolation"], *choices))

    def _move(self) -> Change:
        raise NotImplementedError

    def make_edit(self) -> Change:
        move = self._move()
        move.p = getattr(self, "p", 1)
        return move

    def _moved_by_name(self) -> tuple[Any, ...]:
        in_place = [key for key, out in self._key_pairs() if out in (None, key)]
        return *in_place, *(() if self.boxes is None else as_tuple(self.boxes))

    def _plain_step(self) -> Step | None:
        """For an image without targets, unless the op names further fields."""
        if len(self._key_pairs()) > 1 or self.boxes is not None:
            return None
        if not isinstance(fill := getattr(self, "fill", 0), Mapping):
            return super().make_step()
        if not fill.keys() <= {*FILL_KINDS}:
            return None
        twin = copy.copy(self)
        twin._set_argument("fill", named_fill(fill, ("Image",), 0))
        return twin._plain_step()

    def make_step(self) -> Step:
        return following_step(self, self.make_edit().apply, self._plain_step())


@dataclass(frozen=True)
class Resize(Geometric):
    """Resizes an image, with antialiasing.

    Args:
        size: The `(height, width)` of the result. One number is the length of the short side, and
            keeps the aspect ratio.
        interpolation: "bilinear", "bicubic" or "nearest".
        max_size: A limit for the long side, if `size` is one number.
        antialias: Accepted for code written for torchvision. False is refused.
        key: The field of the image. Any further fields are masks, which move with it.
        out: The field to write. By default the result replaces the input.
        boxes: Fields of (N, 4) xyxy boxes that move with the image.
    """

    size: Any
    interpolation: Any = "bilinear"
    max_size: int | None = None
    antialias: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_filter(*RESIZE_FILTERS)
        sizes = as_sizes("size", self.size, (1, 2))
        self._set_argument("size", sizes[0] if len(sizes) == 1 else sizes)
        if self.max_size is not None and (len(sizes) == 2 or self.max_size <= sizes[0]):
            raise ValueError("max_size goes with a single size, and must be greater than it.")

    def _move(self) -> Change:
        if isinstance(self.size, tuple):
            return moves.Resize(self.size, self.interpolation)
        return moves.ResizeShortSide(self.size, self.max_size or math.inf, self.interpolation)


@dataclass(frozen=True)
class CenterCrop(Geometric):
    """Crops the centre of an image. An image that is too small is padded.

    Args:
        size: The `(height, width)` of the result, or one number for a square.
        fill: The padding's colour: a number, or one for each channel.
        key: The field of the image. Any further fields are masks, which move with it.
        out: The field to write. By default the result replaces the input.
        boxes: Fields of (N, 4) xyxy boxes that move with the image.
    """

    size: Any
    _: KW_ONLY
    fill: Any = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_argument("size", height_width(self.size))

    def _move(self) -> Change:
        return moves.CenterCrop(self.size, self.fill)


@dataclass(frozen=True)
class RandomCrop(Geometric):
    """Crops an image at a random place, after any padding.

    Args:
        size: The `(height, width)` of the result, or one number for a square.
        padding: The pixels to add first: one number for all sides,
            `(left and right, top and bottom)`, or `(left, top, right, bottom)`.
        pad_if_needed: Pad an image that is smaller than `size`. Otherwise it is a bad sample.
        fill: The colour of "constant" padding: a number, or one for each channel.
        padding_mode: "constant", "edge", "reflect" or "symmetric".
        p: The probability that the op is applied to a sample.
        key: The field of the image. Any further fields are masks, which move with it.
        out: The field to write. By default the result replaces the input.
        boxes: Fields of (N, 4) xyxy boxes that move with the image.
    """

    size: Any
    padding: Any = None
    pad_if_needed: bool = False
    fill: Any = 0
    padding_mode: str = "constant"
    _: KW_ONLY
    p: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_argument("size", height_width(self.size))
        padding = as_sizes("padding", 0 if self.padding is None else self.padding, (1, 2, 4), 0)
        self._set_argument("padding", (padding * 4)[:4])

    def _move(self) -> Change:
        return moves.RandomCrop(
            self.size, self.padding, self.pad_if_needed, self.fill, self.padding_mode
        )


@dataclass(frozen=True)
class RandomResizedCrop(Geometric):
    """Crops a random part of an image, and resizes that part to `size`.

    Args:
        size: The `(height, width)` of the result, or one number for a square.
        scale: The range of the crop's area, as a share of the image's area.
        ratio: The range of the crop's width divided by its height.
        interpolation: "bilinear", "bicubic" or "nearest".
        antialias: Accepted for code written for torchvision. False is refused.
        p: The probability that the op is applied to a sample.
        key: The field of the image. Any further fields are masks, which move with it.
        out: The field to write. By default the result replaces the input.
        boxes: Fields of (N, 4) xyxy boxes that move with the image.
    """

    size: Any
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool = True
    _: KW_ONLY
    p: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_argument("size", height_width(self.size))
        self._set_filter(*RESIZE_FILTERS)
        self._set_argument("scale", as_bounds("scale", self.scale, 0, 1e6))
        self._set_argument("ratio", as_bounds("ratio", self.ratio, 1e-6, 1e6))

    def _move(self) -> Change:
        return moves.RandomResizedCrop(self.size, self.scale, self.ratio, self.interpolation)


@dataclass(frozen=True)
class RandomHorizontalFlip(Geometric):
    """Randomly flips an image left to right.

    Args:
        p: The probability of a flip.
        key: The field of the image. Any further fields are masks, which move with it.
        out: The field to write. By default the result replaces the input.
        boxes: Fields of (N, 4) xyxy boxes that move with the image.
    """

    p: float = 0.5

    def _move(self) -> Change:
        return moves.Flip(True)


@dataclass(frozen=True)
class RandomVerticalFlip(Geometric):
    """Randomly flips an image top to bottom.

    Args:
        p: The probability of a flip.
        key: The field of the image. Any further fields are masks, which move with it.
        out: The field to write. By default the result replaces the input.
        boxes: Fields of (N, 4) xyxy boxes that move with the image.
    """

    p: float = 0.5

    def _move(self) -> Change:
        return moves.Flip(False)


@dataclass(frozen=True)
class RandomRotation(Geometric):
    """Rotates an image by a random angle.

    Args:
        degrees: The range `(low, high)` of the anticlockwise angle. A single number x means from -x
            to x.
        interpolation: "nearest" or "bilinear".
        expand: Enlarge the result so that it holds the whole image.
        center: The `(x, y)` to rotate about, in pixels. The default is the image's centre.
        fill: The colour of the uncovered corners: a number, or one for each channel.
        padding_mode: What fills the corners: "constant" for `fill`, "edge", "reflect" or
            "symmetric".
        p: The probability that the op is applied to a sample.
        key: The field of the image. Any further fields are masks, which move with it.
        out: The field to write. By default the result replaces the input.
        boxes: Fields of (N, 4) xyxy boxes that move with the image.
    """

    degrees: Any
    interpolation: Any = "nearest"
    expand: bool = False
    center: Any = None
    fill: Any = 0
    _: KW_ONLY
    padding_mode: str = "constant"
    p: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_filter("nearest", "bilinear")
        self._set_argument("degrees", as_angles("degrees", self.degrees))

    def _move(self) -> Change:
        return moves.RandomRotation(
            self.degrees, self.interpolation, self.expand, self.center, self.fill, self.padding_mode
        )


@dataclass(frozen=True)
class RandomAffine(Geometric):
    """Randomly rotates, shifts, scales and shears an image. The image keeps its size.

    Args:
        degrees: The range `(low, high)` of the angle, which is clockwise as in torchvision. A
            single number x means from -x to x.
        translate: The greatest horizontal and vertical shift, as shares of the width and height.
        scale: The range of the scale factor.
        shear: The limit or range of the shear along x, in degrees. Four numbers are a range along x
            and a range along y.
        interpolation: "nearest" or "bilinear".
        fill: The colour of the uncovered area: a number, or one for each channel.
        center: The `(x, y)` to transform about, in pixels. The default is the image's centre.
        p: The probability that the op is applied to a sample.
        key: The field of the image. Any further fields are masks, which move with it.
        out: The field to write. By default the result replaces the input.
        boxes: Fields of (N, 4) xyxy boxes that move with the image.
    """

    degrees: Any
    translate: Any = None
    scale: Any = None
    shear: Any = None
    interpolation: Any = "nearest"
    fill: Any = 0
    center: Any = None
    _: KW_ONLY
    p: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_filter("nearest", "bilinear")
        self._set_argument("degrees", as_angles("degrees", self.degrees))
        shifts = (0.0, 0.0) if self.translate is None else as_numbers(self.translate)
        if len(shifts) != 2 or not 0 <= min(shifts) <= max(shifts) <= 1:
            raise ValueError(f"translate must be two shares from 0 to 1, not {self.translate!r}.")
        self._set_argument("translate", shifts)
        scale = (1, 1) if self.scale is None else self.scale
        self._set_argument("scale", as_bounds("scale", scale, 1e-6, 1e6))
        shear: Any = 0 if self.shear is None else self.shear
        parts = (shear[:2], shear[2:]) if len(as_numbers(shear)) == 4 else (shear, 0)
        self._set_argument("shear", as_angles("shear", parts[0]) + as_angles("shear", parts[1]))

    def _move(self) -> Change:
        ranges = self.degrees, self.translate, self.scale, self.shear
        return moves.RandomAffine(*ranges, self.interpolation, self.fill, self.center)
