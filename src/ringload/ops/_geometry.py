"""Ops that move pixels. Their parameters and draws follow torchvision's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ringload._core._field_op import Keys, as_tuple
from ringload._core._op import Step
from ringload._native import moves
from ringload._native.edits import Change
from ringload._native.image import as_array, as_image
from ringload._native.rows import Rng
from ringload._native.samples import get_field, set_field
from ringload.ops._arguments import as_bounds, as_numbers, as_sizes, check_probability, filter_name
from ringload.ops._kernel_op import KernelOp
from ringload.ops._targets import ImageWithTargets

Size = int | Sequence[int]

_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


@dataclass(frozen=True)
class _Geometric(KernelOp):
    """With several keys there is one draw: the first is the image, and the others are masks.

    `boxes` names fields of (N, 4) xyxy pixel coordinates that move along, clipped to the image.
    """

    _: KW_ONLY
    boxes: Keys = None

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
            keys = ["image" if key is None else key for key in as_tuple(self.key)]
            if unknown := [key for key in fill if key not in keys]:
                raise ValueError(f"fill names {unknown[0]!r}, which is not among the keys {keys}.")
            self._set_argument(
                "fill", {key: 0 if level is None else level for key, level in fill.items()}
            )

    def _set_filter(self, *choices: str) -> None:
        self._set_argument("interpolation", filter_name(vars(self)["interpolation"], *choices))

    def _move(self) -> Change:
        raise NotImplementedError

    def make_edit(self) -> Change:
        move = self._move()
        move.p = getattr(self, "p", 1)
        return move

    def make_step(self) -> Step:
        fields = self._key_pairs()
        box_keys = () if self.boxes is None else as_tuple(self.boxes)
        if len(fields) == 1 and not box_keys and not isinstance(getattr(self, "fill", 0), Mapping):
            return super().make_step()
        move = _Geometric.make_edit(self)

        def step(sample: Any, rng: Rng) -> Any:
            targets = ImageWithTargets(
                {key: as_image(get_field(sample, key)).copy() for key, _ in fields},
                {key: as_array(get_field(sample, key)) for key in box_keys},
            )
            move.apply(targets, rng)
            for key, out in fields:
                sample = set_field(sample, key if out is None else out, targets.images[key])
            for key, boxes in targets.boxes.items():
                sample = set_field(sample, key, boxes)
            return sample

        return step


def _height_width(size: Size) -> tuple[int, int]:
    values = as_sizes("size", size, (1, 2))
    return values[0], values[-1]


@dataclass(frozen=True)
class Resize(_Geometric):
    """Resizes to `(height, width)`, or so that the short side is `size` and the long one at most
    `max_size`. `interpolation` is "bilinear", "bicubic" or "nearest"."""

    size: Any
    interpolation: Any = "bilinear"
    max_size: int | None = None
    antialias: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_filter("nearest", "bilinear", "bicubic")
        sizes = as_sizes("size", self.size, (1, 2))
        self._set_argument("size", sizes[0] if len(sizes) == 1 else sizes)
        if self.max_size is not None and (len(sizes) == 2 or self.max_size <= sizes[0]):
            raise ValueError("max_size goes with a single size, and must be greater than it.")

    def _move(self) -> Change:
        if isinstance(self.size, tuple):
            return moves.Resize(self.size, self.interpolation)
        return moves.ResizeShortSide(self.size, self.max_size or math.inf, self.interpolation)


@dataclass(frozen=True)
class CenterCrop(_Geometric):
    """Keeps the central `size` or `(height, width)`. A smaller image is padded with `fill`."""

    size: Any
    _: KW_ONLY
    fill: Any = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_argument("size", _height_width(self.size))

    def _move(self) -> Change:
        return moves.CenterCrop(self.size, self.fill)


@dataclass(frozen=True)
class RandomCrop(_Geometric):
    """Keeps a random `size` or `(height, width)`, after padding.

    `padding` is one number, (sides, top and bottom), or (left, top, right, bottom).
    `padding_mode` is "constant", which uses `fill`, "edge", "reflect" or "symmetric".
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
        self._set_argument("size", _height_width(self.size))
        padding = as_sizes("padding", 0 if self.padding is None else self.padding, (1, 2, 4), 0)
        self._set_argument("padding", (padding * 4)[:4])

    def _move(self) -> Change:
        return moves.RandomCrop(
            self.size, self.padding, self.pad_if_needed, self.fill, self.padding_mode
        )


@dataclass(frozen=True)
class RandomResizedCrop(_Geometric):
    """Crops a random share `scale` of the area, with an aspect in `ratio`, and resizes it."""

    size: Any
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool = True
    _: KW_ONLY
    p: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_argument("size", _height_width(self.size))
        self._set_filter("nearest", "bilinear", "bicubic")
        self._set_argument("scale", as_bounds("scale", self.scale, 0, 1e6))
        self._set_argument("ratio", as_bounds("ratio", self.ratio, 1e-6, 1e6))

    def _move(self) -> Change:
        return moves.RandomResizedCrop(self.size, self.scale, self.ratio, self.interpolation)


@dataclass(frozen=True)
class RandomHorizontalFlip(_Geometric):
    """Swaps left and right with probability `p`."""

    p: float = 0.5

    def _move(self) -> Change:
        return moves.Flip(True)


@dataclass(frozen=True)
class RandomVerticalFlip(_Geometric):
    """Swaps top and bottom with probability `p`."""

    p: float = 0.5

    def _move(self) -> Change:
        return moves.Flip(False)


@dataclass(frozen=True)
class RandomRotation(_Geometric):
    """Turns the first two axes anticlockwise by an angle within `degrees`, a limit or a range.

    `interpolation` is "nearest" or "bilinear". `expand` enlarges the result to hold all of the
    image. `center` is (x, y). `padding_mode` decides what fills the corners, as in `RandomCrop`.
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
        given = self.degrees
        if len(bounds := as_numbers(given)) == 1:
            bounds = -bounds[0], bounds[0]
        if len(bounds) != 2 or not bounds[0] <= bounds[1]:
            raise ValueError(f"degrees must be a positive limit or (low, high), not {given!r}.")
        self._set_argument("degrees", bounds)
        if self.center is not None:
            if len(center := as_numbers(self.center)) != 2:
                raise ValueError(f"center must be (x, y), not {self.center!r}.")
            self._set_argument("center", center)

    def _move(self) -> Change:
        return moves.RandomRotation(
            self.degrees, self.interpolation, self.expand, self.center, self.fill, self.padding_mode
        )
