"""Ops that draw their edits from a list of fourteen, with torchvision's ranges."""

import math
import numbers
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple

from ringload._core._field_op import as_tuple
from ringload._core._op import Step
from ringload._native.augments import Augment, Policy
from ringload._native.image import Image
from ringload._native.rows import Rng
from ringload.ops._arguments import as_numbers, filter_name
from ringload.ops._augmentation import Augmentation, check_per_channel
from ringload.ops._following import following_step
from ringload.ops._scene import Scene


class _Limits(NamedTuple):
    """How far each edit goes at the greatest magnitude."""

    shear: float
    shift_pixels: float
    shift_share: float
    degrees: float
    factor: float
    lost_bits: int


@dataclass(frozen=True)
class _Policy(Augmentation):
    _limits: ClassVar[_Limits]
    _wants_upstream = True

    def __post_init__(self) -> None:
        super().__post_init__()
        given = vars(self)
        if len(as_tuple(self.key)) > 1:
            raise ValueError(
                f"{self._name_in_stats()} takes one image. Give one key, and name the masks "
                "with ops.Targets."
            )
        self._check_count("num_magnitude_bins", 2, math.inf)
        self._set_argument(
            "interpolation", filter_name(given["interpolation"], "nearest", "bilinear")
        )
        fill = as_numbers(0 if given["fill"] is None else given["fill"])
        if not fill or not all(0 <= level <= 255 for level in fill):
            raise ValueError(
                f"fill must be a level from 0 to 255, or one for each channel, not "
                f"{given['fill']!r}."
            )
        self._set_argument("fill", int(fill[0]) if len(fill) == 1 else tuple(map(int, fill)))

    def _check_count(self, name: str, low: int, high: float) -> None:
        value = getattr(self, name)
        if not (isinstance(value, numbers.Integral) and low <= int(value) <= high):
            span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
            raise ValueError(f"{name} must be an integer {span}, not {value!r}.")

    def _check_channels(self, image: Image) -> None:
        super()._check_channels(image)
        if isinstance(fill := vars(self)["fill"], tuple):
            check_per_channel("fill", fill, image)

    def make_step(self) -> Step:
        augment: Any = self.make_edit()

        def apply(scene: Scene, rng: Rng) -> None:
            self._check(scene.picture())
            augment.apply(scene, rng)

        return following_step(self, apply, super().make_step())

    def _policy(self, count: int, magnitude: int) -> Augment:
        given = vars(self)
        bins = given["num_magnitude_bins"]
        return Policy(self._limits, count, magnitude, bins, given["interpolation"], given["fill"])


@dataclass(frozen=True)
class TrivialAugmentWide(_Policy):
    """Makes one random edit, of a random magnitude, to a uint8 RGB or grey image.

    Boxes, masks and keypoints move with the image.

    Args:
        num_magnitude_bins: The number of magnitudes to choose from.
        interpolation: "nearest" or "bilinear".
        fill: The colour of the area that a rotation, shear or shift uncovers. The default is black.
        p: The probability that the op is applied to a sample.
        key: The field to read. The default is the image.
        out: The field to write. By default the result replaces the input.
    """

    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Any = None
    _: KW_ONLY
    p: float = 1.0

    _limits = _Limits(0.99, 32, 0, 135, 0.99, 6)

    def _augment(self) -> Augment:
        return self._policy(1, -1)


@dataclass(frozen=True)
class RandAugment(_Policy):
    """Makes several random edits, of a fixed magnitude, to a uint8 RGB or grey image.

    Boxes, masks and keypoints move with the image.

    Args:
        num_ops: The number of edits.
        magnitude: The strength of the edits, from 0 to `num_magnitude_bins - 1`.
        num_magnitude_bins: The number of steps on the scale of magnitudes.
        interpolation: "nearest" or "bilinear".
        fill: The colour of the area that a rotation, shear or shift uncovers. The default is black.
        p: The probability that the op is applied to a sample.
        key: The field to read. The default is the image.
        out: The field to write. By default the result replaces the input.
    """

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Any = None
    _: KW_ONLY
    p: float = 1.0

    _limits = _Limits(0.3, 0, 150 / 331, 30, 0.9, 4)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_count("num_ops", 0, math.inf)
        self._check_count("magnitude", 0, self.num_magnitude_bins - 1)

    def _augment(self) -> Augment:
        return self._policy(self.num_ops, self.magnitude)
