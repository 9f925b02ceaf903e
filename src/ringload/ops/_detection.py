"""The geometric ops of detection recipes."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ringload._core._op import Step
from ringload._native import moves
from ringload._native.edits import Change
from ringload.ops._arguments import as_bounds, as_numbers, as_sizes, height_width
from ringload.ops._following import following_step
from ringload.ops._geometry import Geometric

_FILTERS = ("nearest", "bilinear", "bicubic")


@dataclass(frozen=True)
class ScaleJitter(Geometric):
    """Scales an image so that it fits `target_size`, and then by a factor from `scale_range`.

    As in torchvision, `target_size` is in effect (width, height).
    """

    target_size: Any
    scale_range: tuple[float, float] = (0.1, 2.0)
    interpolation: Any = "bilinear"
    antialias: bool = True
    _: KW_ONLY
    p: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_argument("target_size", height_width(self.target_size))
        self._set_argument("scale_range", as_bounds("scale_range", self.scale_range, 0, 1e6))
        self._set_filter(*_FILTERS)

    def _move(self) -> Change:
        return moves.ScaleJitter(self.target_size, self.scale_range, self.interpolation)


@dataclass(frozen=True)
class RandomShortestSize(Geometric):
    """Resizes the short side to one of `min_size`, as far as the long one stays in `max_size`."""

    min_size: Any
    max_size: int | None = None
    interpolation: Any = "bilinear"
    antialias: bool = True
    _: KW_ONLY
    p: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        count = len(as_numbers(self.min_size)) or 1
        self._set_argument("min_size", as_sizes("min_size", self.min_size, (count,)))
        if self.max_size is not None:
            as_sizes("max_size", self.max_size, (1,))
        self._set_filter(*_FILTERS)

    def _move(self) -> Change:
        longest = self.max_size or math.inf
        return moves.RandomShortestSize(self.min_size, longest, self.interpolation)


@dataclass(frozen=True)
class RandomZoomOut(Geometric):
    """Puts the image somewhere on a canvas of `fill`, with sides `side_range` times its own."""

    fill: Any = 0
    side_range: tuple[float, float] = (1.0, 4.0)
    p: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_argument("side_range", as_bounds("side_range", self.side_range, 1, 1e3))

    def _move(self) -> Change:
        return moves.RandomZoomOut(self.side_range, self.fill)


@dataclass(frozen=True)
class RandomIoUCrop(Geometric):
    """SSD's crop, whose IoU with some box is at least one of `sampler_options`. 1 means no crop.

    A box whose centre is cropped away becomes all zeros, so let `SanitizeBoundingBoxes` follow. An
    image without boxes stays whole.
    """

    min_scale: float = 0.3
    max_scale: float = 1.0
    min_aspect_ratio: float = 0.5
    max_aspect_ratio: float = 2.0
    sampler_options: Any = None
    trials: int = 40
    _: KW_ONLY
    p: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.sampler_options
        options = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0) if given is None else as_numbers(given)
        if not options:
            raise ValueError(f"sampler_options must be a list of overlaps, not {given!r}.")
        self._set_argument("sampler_options", options)
        as_sizes("trials", self.trials, (1,))
        self._move()

    def _move(self) -> Change:
        scale = as_bounds("min_scale and max_scale", (self.min_scale, self.max_scale), 0, 1)
        ratios = self.min_aspect_ratio, self.max_aspect_ratio
        ratios = as_bounds("min_aspect_ratio and max_aspect_ratio", ratios, 0, 1e6)
        return moves.RandomIoUCrop(scale, ratios, self.sampler_options, self.trials)

    def make_step(self) -> Step:
        return following_step(self, self.make_edit().apply)


@dataclass(frozen=True)
class Letterbox(Geometric):
    """Scales an image to fit `size` or `(height, width)`, and centres it there on `fill`.

    With `scale_up=False`, a smaller image keeps its size.
    """

    size: Any
    _: KW_ONLY
    fill: Any = 114
    scale_up: bool = True
    interpolation: Any = "bilinear"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_argument("size", height_width(self.size))
        self._set_filter(*_FILTERS)

    def _move(self) -> Change:
        most = math.inf if self.scale_up else 1
        return moves.Letterbox(self.size, most, self.interpolation, self.fill)
