"""Native versions of the functions that would ask a lazy image for its pixels.

Pillow and torchvision offer no way for an image to take these over. So they are wrapped, once a
process has made a lazy image. For any other image, a wrapper only calls the original. All random
draws stay torchvision's own.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import ImageEnhance, ImageOps

from ringload._native.augments import adjust
from ringload._native.effects import Blurred
from ringload._native.leaves import Array
from ringload.integrations._lazy_image import LazyImage, is_lazy

_ENHANCERS = {
    "Brightness": "brightness",
    "Color": "saturation",
    "Contrast": "contrast",
    "Sharpness": "sharpness",
}
_FLOAT32, _ORIENTATION = np.dtype(np.float32), 0x0112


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
    return None if options or image.getexif().get(_ORIENTATION, 1) != 1 else image.copy()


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
    _wrap(ImageOps, "exif_transpose", _upright)


def _hue(image: LazyImage, hue_factor: float) -> Any:
    # On a Pillow image, torchvision turns by whole 255ths.
    return _adjusted(image, "hue", int(hue_factor * 255) / 255) if abs(hue_factor) <= 0.5 else None


def _grey(image: LazyImage, num_output_channels: int) -> Any:
    return _adjusted(image, "saturation") if num_output_channels == 3 else None


def _blur(image: LazyImage, kernel_size: Any, sigma: Any = None) -> Any:
    if np.shape(kernel_size) != (2,) or np.shape(sigma) != (2,) or sigma[0] != sigma[1]:
        return None
    if any(size // 2 >= side for size, side in zip(kernel_size, image.size, strict=True)):
        return None
    return image.with_effect(
        lambda pixels: Blurred(pixels, kernel_size[0], kernel_size[1], sigma[0])
    )


@functools.lru_cache(16)
def _affine(mean: tuple[float, ...], std: tuple[float, ...]) -> Array:
    return np.array([1 / (255 * np.array(std)), -np.array(mean) / std], np.float32)


def _to_tensor(image: LazyImage, mean: Any = (0, 0, 0), std: Any = (1, 1, 1)) -> Any:
    if torch.get_default_dtype() is not torch.float32:
        return None
    plan = image.plan()
    plan.rescale_values(_affine(mean, std), _FLOAT32)
    plan.to_planar()
    return torch.from_numpy(plan.render())


def _hook_compose(v1: Any) -> None:
    """`ToTensor` and a `Normalize` after it become one pass."""
    original = v1.Compose.__call__

    def call(self: Any, img: Any) -> Any:
        if not is_lazy(img) or [*map(type, self.transforms[-2:])] != [v1.ToTensor, v1.Normalize]:
            return original(self, img)
        *first, to_tensor, normalize = self.transforms
        for transform in first:
            img = transform(img)
        mean, std = (tuple(np.ravel(each).tolist()) for each in (normalize.mean, normalize.std))
        fits = is_lazy(img) and len(mean) == len(std) == 3 and all(std)
        tensor = _to_tensor(img, mean, std) if fits else None
        return normalize(to_tensor(img)) if tensor is None else tensor

    v1.Compose.__call__ = call


@functools.cache
def _hook_v1() -> None:
    v1 = sys.modules["torchvision.transforms"]
    _wrap(v1.functional.F_pil, "adjust_hue", _hue)
    _wrap(v1.functional.F_pil, "to_grayscale", _grey)
    _wrap(v1.functional, "to_tensor", _to_tensor)
    _hook_compose(v1)

    def blur(self: Any, img: Any) -> Any:  # TorchScript must still find its own `forward`.
        if not is_lazy(img):
            return torch.nn.Module.__call__(self, img)
        sigma = [self.get_params(*self.sigma)] * 2
        return _either(_blur, v1.functional.gaussian_blur)(img, self.kernel_size, sigma)

    v1.GaussianBlur.__call__ = blur


@functools.cache
def _hook_v2() -> None:
    functional = sys.modules["torchvision.transforms.v2.functional"]
    kernels = getattr(getattr(functional, "_utils", None), "_KERNEL_REGISTRY", {})
    for name, native in ("adjust_hue", _hue), ("gaussian_blur", _blur):
        by_type = kernels.get(getattr(functional, name), {})
        if original := by_type.get(LazyImage.__base__):
            by_type[LazyImage] = _either(native, original)


def install_hooks() -> None:
    """For the libraries that are loaded by now."""
    _hook_pillow()
    if "torchvision.transforms" in sys.modules:
        _hook_v1()
    if "torchvision.transforms.v2" in sys.modules:
        _hook_v2()
