"""Ops that change the colours or the focus of a uint8 image, with torchvision's parameters."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from ringload._core._field_op import Edit
from ringload._native.augments import Augment, Blur, Distort, Grey, Jitter, Solarize
from ringload._native.image import Image
from ringload.ops._arguments import as_bounds, as_numbers
from ringload.ops._augmentation import Augmentation

# For each adjustment: the amount that changes nothing, the least and the greatest.
_JITTERS = {
    "brightness": (1, 0, 1e6),
    "contrast": (1, 0, 1e6),
    "saturation": (1, 0, 1e6),
    "hue": (0, -0.5, 0.5),
}


@dataclass(frozen=True)
class ColorJitter(Augmentation):
    """Randomly changes the brightness, contrast, saturation and hue of a uint8 RGB or grey image.

    The changes are made in random order. An argument of None leaves that property alone.

    Args:
        brightness, contrast, saturation: The range `(low, high)` of a factor. A single number x
            means from 1 - x to 1 + x.
        hue: The range of a shift, in turns from -0.5 to 0.5. A single number x means from -x to x.
        p: The probability that the op is applied to a sample.
        key: The field to read. The default is the image.
        out: The field to write. By default the result replaces the input.
    """

    brightness: Any = None
    contrast: Any = None
    saturation: Any = None
    hue: Any = None
    _: KW_ONLY
    p: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, (neutral, low, high) in _JITTERS.items():
            if (given := getattr(self, name)) is None:
                continue
            if len(values := as_numbers(given)) == 1:
                if not 0 <= values[0] <= high - neutral:
                    raise ValueError(f"{name} must be between 0 and {high:g}, not {given!r}.")
                given = max(low, neutral - values[0]), neutral + values[0]
            bounds = as_bounds(name, given, low, high)
            self._set_argument(name, None if bounds == (neutral, neutral) else bounds)

    def _augment(self) -> Augment:
        given = vars(self)
        return Jitter([(name, given[name][0], given[name][1]) for name in _JITTERS if given[name]])


@dataclass(frozen=True)
class RandomGrayscale(Augmentation):
    """Randomly turns a uint8 RGB image grey. The image keeps its three channels.

    Args:
        p: The probability that the op is applied to a sample.
        key: The field to read. The default is the image.
        out: The field to write. By default the result replaces the input.
    """

    p: float = 0.1

    def _augment(self) -> Augment:
        return Grey()


@dataclass(frozen=True)
class RandomPhotometricDistort(Augmentation):
    """Makes SSD's random colour changes to a uint8 RGB or grey image.

    Args:
        brightness, contrast, saturation: The range `(low, high)` of a factor.
        hue: The range of a shift, in turns from -0.5 to 0.5.
        p: The probability of each of the four changes, and of a shuffle of the channels.
        key: The field to read. The default is the image.
        out: The field to write. By default the result replaces the input.
    """

    brightness: Any = (0.875, 1.125)
    contrast: Any = (0.5, 1.5)
    saturation: Any = (0.5, 1.5)
    hue: Any = (-0.05, 0.05)
    p: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, (_, low, high) in _JITTERS.items():
            self._set_argument(name, as_bounds(name, getattr(self, name), low, high))

    def make_edit(self) -> Edit:
        distort = Distort({name: getattr(self, name) for name in _JITTERS}, self.p)
        distort.p, distort.check = 1, self._check
        return distort


@dataclass(frozen=True)
class RandomSolarize(Augmentation):
    """Randomly inverts the bright values of a uint8 RGB or grey image.

    Args:
        threshold: Values from this level up are inverted. It is at most 255.
        p: The probability that the op is applied to a sample.
        key: The field to read. The default is the image.
        out: The field to write. By default the result replaces the input.
    """

    threshold: float
    p: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(levels := as_numbers(self.threshold)) != 1 or not 0 <= levels[0] <= 255:
            raise ValueError(f"threshold must be a level from 0 to 255, not {self.threshold!r}.")

    def _augment(self) -> Augment:
        return Solarize(self.threshold)


@dataclass(frozen=True)
class GaussianBlur(Augmentation):
    """Blurs a uint8 image with a Gaussian kernel, reflecting the image at its border.

    Args:
        kernel_size: An odd number of pixels, or `(width, height)`.
        sigma: The standard deviation, or a range from which one is drawn for both axes.
        p: The probability that the op is applied to a sample.
        key: The field to read. The default is the image.
        out: The field to write. By default the result replaces the input.
    """

    kernel_size: Any
    sigma: Any = (0.1, 2.0)
    _: KW_ONLY
    p: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = as_numbers(self.kernel_size)
        if len(sizes) not in (1, 2) or not all(0 < n < 1 << 24 and n % 2 == 1 for n in sizes):
            raise ValueError(
                f"kernel_size must be 1 or 2 odd positive integers, not {self.kernel_size!r}."
            )
        self._set_argument("kernel_size", (int(sizes[0]), int(sizes[-1])))
        sigmas = as_numbers(self.sigma)
        if len(sigmas) not in (1, 2) or not 0 < sigmas[0] <= sigmas[-1]:
            raise ValueError(f"sigma must be positive, or such (low, high), not {self.sigma!r}.")
        self._set_argument("sigma", (sigmas[0], sigmas[-1]))

    def _check_channels(self, image: Image) -> None:
        """It takes any number."""

    def _augment(self) -> Augment:
        return Blur(self.kernel_size, self.sigma)
