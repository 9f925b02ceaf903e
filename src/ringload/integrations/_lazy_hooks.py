"""Native versions of the functions that would ask a lazy image for its pixels.

Pillow and torchvision offer no way for an image to take these over. So they are wrapped, once a
process has made a lazy image. For any other image, a wrapper only calls the original.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from PIL import ExifTags, ImageEnhance, ImageOps

from ringload._native.augments import adjust
from ringload.integrations._lazy_compose import run_composed, scaled_tensor, turn_hue
from ringload.integrations._lazy_image import LazyImage, is_colour, is_lazy

_ENHANCERS = {
    "Brightness": "brightness",
    "Color": "saturation",
    "Contrast": "contrast",
    "Sharpness": "sharpness",
}


def _adjusted(image: LazyImage, kind: str, amount: float = 0) -> LazyImage:
    return image.edited(lambda plan: adjust(plan, kind, amount))


def _either(native: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    """`native` may return None, and so leave the call to the original."""

    @functools.wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        is_ours = arguments and is_lazy(arguments[0])
        result = native(*arguments, **options) if is_ours else None
        return original(*arguments, **options) if result is None else result

    return wrapper


def _wrap(module: Any, name: str, native: Callable[..., Any]) -> None:
    setattr(module, name, _either(native, getattr(module, name)))


def _whole(kind: str) -> Callable[..., Any]:
    """For a function whose further arguments we lack."""
    return lambda image, *more, **options: None if more or options else _adjusted(image, kind)


def _upright(image: LazyImage, **options: Any) -> Any:
    return (
        None if options or image.getexif().get(ExifTags.Base.Orientation, 1) != 1 else image.copy()
    )


def _expanded(image: LazyImage, border: Any = 0, fill: Any = 0) -> Any:
    sides = border if isinstance(border, tuple) else (border, border)
    sides = sides * 2 if len(sides) == 2 else sides
    if len(sides) != 4 or min(sides) < 0 or not is_colour(fill):
        return None
    left, top, right, bottom = sides
    width, height = left + image.width + right, top + image.height + bottom
    return image.edited(lambda plan: plan.crop(-left, -top, width, height, fill or 0))


def _enhancer(original: Any, kind: str) -> type:
    def start(self: Any, image: Any) -> None:
        if is_lazy(image):
            self.image = image.copy()
        else:
            original.__init__(self, image)

    def enhance(self: Any, factor: float) -> Any:
        if hasattr(self, "degenerate"):
            return original.enhance(self, factor)
        return _adjusted(self.image, kind, factor)

    members = {"__init__": start, "enhance": enhance, "__module__": original.__module__}
    return type(original.__name__, (original,), members)


@functools.cache
def _hook_pillow() -> None:
    for name, kind in _ENHANCERS.items():
        setattr(ImageEnhance, name, _enhancer(getattr(ImageEnhance, name), kind))
    _wrap(ImageOps, "autocontrast", _whole("autocontrast"))
    _wrap(ImageOps, "equalize", _whole("equalize"))
    _wrap(ImageOps, "expand", _expanded)
    _wrap(ImageOps, "exif_transpose", _upright)


def _hue(image: LazyImage, hue_factor: float) -> Any:
    is_valid = abs(hue_factor) <= 0.5
    return image.edited(lambda plan: turn_hue(plan, hue_factor)) if is_valid else None


def _grey(image: LazyImage, num_output_channels: int) -> Any:
    return _adjusted(image, "saturation") if num_output_channels == 3 else None


def _to_tensor(image: LazyImage) -> Any:
    return scaled_tensor(image.plan()) if torch.get_default_dtype() is torch.float32 else None


@functools.cache
def _hook_functions() -> None:
    functional = sys.modules["torchvision.transforms.functional"]
    _wrap(functional.F_pil, "adjust_hue", _hue)
    _wrap(functional.F_pil, "to_grayscale", _grey)
    _wrap(functional, "to_tensor", _to_tensor)


@functools.cache
def _hook_compose(module: str) -> None:
    compose = sys.modules[module].Compose
    original = compose.__call__

    def call(self: Any, *inputs: Any, **named: Any) -> Any:
        if type(self) is compose and len(inputs) == 1 and is_lazy(inputs[0]):
            return run_composed(self.transforms, inputs[0])
        return original(self, *inputs, **named)

    compose.__call__ = call


def install_hooks() -> None:
    """For the libraries that are loaded by now."""
    _hook_pillow()
    for module in ("torchvision.transforms", "torchvision.transforms.v2"):
        if module in sys.modules:
            _hook_functions()
            _hook_compose(module)
