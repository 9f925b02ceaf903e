"""The geometric ops of detection recipes."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ringload._core._op import Step
from ringload._native import moves
from ringload._native.edits import Change
from ringload.ops._arguments import as_bounds, as_numbers, as_sizes, height_width
from ringload.ops._following import following_step
from ringload.ops._geometry import RESIZE_FILTERS, Geometric


@dataclass(frozen=True)
class ScaleJitter(Geometric):
    """Resizes an image by a random factor, for large-scale jitter.

    The image is scaled to fit `target_size`, times a factor drawn from `scale_range`.

    Args:
        target_size: The size to fit. As in torchvision, it is in effect `(width, height)`.
        scale_range: The least and the greatest factor.
        interpolation: "bilinear", "bicubic" or "nearest".
        antialias: Accepted for code written for torchvision. False is refused.
        p: The probability that the op is applied to a sample.
        key: The field of the image. Any further fields are masks, which move with it.
        out: The field to write. By default the result replaces the input.
        boxes: Fields of (N, 4) xyxy boxes that move with the image.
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
        self._set_filter(*RESIZE_FILTERS)

    def _move(self) -> Change:
        return moves.ScaleJitter(self.target_size, self.scale_range, self.interpolation)


@dataclass(frozen=True)
class RandomShortestSize(Geometric):
    """Resizes an image so that its short side has a randomly chosen length.

    Args:
        min_size: The lengths to choose from, or a single length.
        max_size: A limit for the long side. An image that would exceed it is made smaller.
        interpolation: "bilinear", "bicubic" or "nearest".
        antialias: Accepted for code written for torchvision. False is refused.
        p: The probability that the op is applied to a sample.
        key: The field of the image. Any further fields are masks, which move with it.
        out: The field to write. By default the result replaces the input.
        boxes: Fields of (N, 4) xyxy boxes that move with the image.
    """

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
        self._set_filter(*RESIZE_FILTERS)

    def _move(self) -> Change:
        longest = self.max_size or math.inf
        return moves.RandomShortestSize(self.min_size, longest, self.interpolation)


@dataclass(frozen=True)
class RandomZoomOut(Geometric):
    """Puts an image at a random place on a larger canvas.

    Args:
        fill: The canvas's colour: a number, or one for each channel.
        side_range: The least and the greatest ratio of the canvas's sides to the image's.
        p: The probability that the op is applied to a sample.
        key: The field of the image. Any further fields are masks, which move with it.
        out: The field to write. By default the result replaces the input.
        boxes: Fields of (N, 4) xyxy boxes that move with the image.
    """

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
    """Takes SSD's random crop, which must overlap one of the sample's boxes.

    A box whose centre is cropped away becomes all zeros, so put `SanitizeBoundingBoxes` after this
    op. An image without boxes stays whole.

    Args:
        min_scale: The least length of the crop's sides, as a share of the image's sides.
        max_scale: The greatest such share.
        min_aspect_ratio: The least ratio of the crop's width to its height.
        max_aspect_ratio: The greatest such ratio.
        sampler_options: Thresholds, of which one is drawn. The crop's IoU with some box must reach
            it, and 1 means no crop. The default is 0, 0.1, 0.3, 0.5, 0.7, 0.9 and 1.
        trials: How many crops are tried before another threshold is drawn.
        p: The probability that the op is applied to a sample.
        key: The field of the image. Any further fields are masks, which move with it.
        out: The field to write. By default the result replaces the input.
        boxes: Fields of (N, 4) xyxy boxes that move with the image.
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
    """Scales an image to fit a size without distortion, and pads it evenly to that size.

    Args:
        size: The `(height, width)` of the result, or one number for a square.
        fill: The padding's colour: a number, or one for each channel.
        scale_up: With False, a smaller image is only padded.
        interpolation: "bilinear", "bicubic" or "nearest".
        key: The field of the image. Any further fields are masks, which move with it.
        out: The field to write. By default the result replaces the input.
        boxes: Fields of (N, 4) xyxy boxes that move with the image.
    """

    size: Any
    _: KW_ONLY
    fill: Any = 114
    scale_up: bool = True
    interpolation: Any = "bilinear"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_argument("size", height_width(self.size))
        self._set_filter(*RESIZE_FILTERS)

    def _move(self) -> Change:
        most = math.inf if self.scale_up else 1
        return moves.Letterbox(self.size, most, self.interpolation, self.fill)
