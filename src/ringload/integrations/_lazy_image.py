"""A Pillow image whose pixels are a plan, for code that is written against Pillow."""

import functools
import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np
from PIL import Image, ImageFilter

from ringload._native import image as native
from ringload._native.effects import MAX_BOX_SIGMA, BoxBlurred, Mapped
from ringload._native.leaves import Array

Edit = Callable[[native.Image], object]

_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}
_LEFT_RIGHT, _TOP_BOTTOM, _AFFINE = 0, 1, 0


class _Pixels:
    """A plan, which is computed once as soon as a second image is made from it."""

    def __init__(self, plan: native.Image) -> None:
        self._plan, self.uses, self.computes_at = plan, 0, 2
        self.size = plan.size()

    def plan(self) -> native.Image:
        self.uses += 1
        if self.uses == self.computes_at:
            self._plan = native.open_array(self._plan.interleaved())
        return self._plan.copy()


class FilePixels(_Pixels):
    """If the last file gave several views, this one is decoded whole, and not one crop first."""

    _last_uses = 0

    def __init__(self, plan: native.Image) -> None:
        super().__init__(plan)
        self.computes_at = 1 if FilePixels._last_uses > 1 else 2

    def plan(self) -> native.Image:
        FilePixels._last_uses = self.uses + 1
        return super().plan()


def _or_pillow(method: Callable[..., Any]) -> Callable[..., Any]:
    """The method may return None, or lack an argument, and so leave the call to Pillow."""

    @functools.wraps(method)
    def either(self: "LazyImage", *arguments: Any, **options: Any) -> Any:
        code = method.__code__
        names = code.co_varnames[1 : code.co_argcount]
        is_known = len(arguments) <= len(names) and all(name in names for name in options)
        result = method(self, *arguments, **options) if is_known and is_lazy(self) else None
        if result is None:
            return getattr(Image.Image, method.__name__)(self, *arguments, **options)
        return result

    return either


class _PassesForPillows(type):
    """torchvision looks up an image's fill by its exact class."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is Image.Image

    def __hash__(cls) -> int:
        return hash(Image.Image)


class LazyImage(Image.Image, metaclass=_PassesForPillows):
    """An RGB image that crops, resizes, flips, warps and blurs on ringload's kernels.

    Any other use computes the pixels, and it is an ordinary image from then on. One of mode "L"
    has a plan only so that `convert("RGB")` can be lazy.
    """

    _pixels: _Pixels | None = None

    def __init__(self, pixels: _Pixels, mode: str = "RGB", info: Any = ()) -> None:
        super().__init__()
        self._pixels, self._size, self._mode, self.info = pixels, pixels.size, mode, dict(info)

    # Pillow 10 has plain attributes for these two, and later versions have properties.
    @property
    def mode(self) -> str:
        return self._mode

    @mode.setter
    def mode(self, mode: str) -> None:
        self._mode = mode

    @property
    def im(self) -> Any:
        if self._pixels:
            warn_of_fallback("im")
            self.im = self._ordinary().im
        return vars(self).get("_im")

    @im.setter
    def im(self, core: Any) -> None:
        self._pixels, self._im = None, core

    def load(self) -> Any:
        self.im  # noqa: B018
        return super().load()

    def close(self) -> None:
        """It holds no file."""

    def plan(self) -> native.Image:
        """A new one, for the caller to edit."""
        assert self._pixels
        return self._pixels.plan()

    def with_plan(self, plan: native.Image) -> "LazyImage":
        return LazyImage(_Pixels(plan), "RGB", self.info)

    def edited(self, edit: Edit) -> "LazyImage":
        edit(plan := self.plan())
        return self.with_plan(plan)

    def with_effect(self, effect: Callable[[Array], Any]) -> "LazyImage":
        return self.edited(lambda plan: plan.start_from(effect(plan.interleaved())))

    def _array(self) -> Array:
        pixels = self.plan().interleaved()
        return pixels if self.mode == "RGB" else pixels[..., 0].copy()

    def _ordinary(self) -> Image.Image:
        if not self._pixels:
            return Image.Image.copy(self)
        image = Image.frombytes(self.mode, self.size, self._array().data)
        image.info = dict(self.info)
        return image

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Image.Image, (), self._ordinary().__getstate__()

    @property
    def __array_interface__(self) -> Any:
        if not self._pixels:
            return super().__array_interface__
        pixels = self._array()
        return {
            "version": 3,
            "shape": pixels.shape,
            "typestr": "|u1",
            "data": pixels.data.toreadonly(),
        }

    def convert(self, mode: str | None = None, *arguments: Any, **options: Any) -> Any:
        if self._pixels and mode == "RGB" and not (arguments or options):
            return LazyImage(self._pixels, "RGB", self.info)
        return super().convert(mode, *arguments, **options)

    @_or_pillow
    def copy(self) -> Any:
        return self.convert("RGB")

    __copy__ = copy

    @_or_pillow
    def histogram(self) -> Any:
        return self._ordinary().histogram()

    @_or_pillow
    def crop(self, box: Any = None) -> Any:
        left, top, right, bottom = map(round, (0, 0, *self.size) if box is None else box)
        if not (left < right and top < bottom):
            return None
        return self.edited(lambda plan: plan.crop(left, top, right - left, bottom - top, 0))

    @_or_pillow
    def resize(self, size: Any, resample: Any = None) -> Any:
        name, (width, height) = _FILTERS.get(3 if resample is None else resample), size
        if name is None or min(size) < 1:
            return None
        return self.edited(lambda plan: plan.resize(width, height, name))

    @_or_pillow
    def transpose(self, method: Any) -> Any:
        if method not in (_LEFT_RIGHT, _TOP_BOTTOM):
            return None
        return self.edited(lambda plan: plan.flip(method == _LEFT_RIGHT))

    @_or_pillow
    def transform(
        self,
        size: Any,
        method: Any,
        data: Any = None,
        resample: Any = 0,
        fill: int = 1,
        fillcolor: Any = None,
    ) -> Any:
        if method != _AFFINE or resample not in _FILTERS or data is None or min(size) < 1:
            return None
        if not (fill and is_colour(fillcolor)):
            return None
        warp = tuple(data[:6]), size[0], size[1], _FILTERS[resample], "constant", fillcolor or 0
        return self.edited(lambda plan: plan.warp(*warp))

    @_or_pillow
    def filter(self, filter: Any) -> Any:
        sigma = filter.radius if type(filter) is ImageFilter.GaussianBlur else None
        if not (isinstance(sigma, int | float) and 0 <= sigma <= MAX_BOX_SIGMA):
            return None
        return self.with_effect(lambda pixels: BoxBlurred(pixels, sigma))

    @_or_pillow
    def point(self, lut: Any) -> Any:
        levels = [*map(lut, range(256))] * 3 if callable(lut) else lut
        try:
            table = bytes(levels) if isinstance(levels, list) and len(levels) == 3 * 256 else None
        except (TypeError, ValueError):
            return None
        return table and self.with_effect(lambda pixels: Mapped(pixels, table))


def is_colour(fill: Any) -> bool:
    """Whether the kernels take it as Pillow does: black, or three levels."""
    is_triple = isinstance(fill, tuple) and len(fill) == 3
    return not fill or (is_triple and 0 <= min(fill) <= max(fill) < 256)


def is_lazy(image: object) -> bool:
    return isinstance(image, LazyImage) and image._pixels is not None and image._mode == "RGB"


def lazy_image(plan: native.Image) -> Image.Image:
    if plan.interleaved_shape()[2:] != (3,) or plan.dtype != np.uint8:
        return Image.fromarray(plan.interleaved())
    return LazyImage(FilePixels(plan))


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def warn_of_fallback(call: str) -> None:
    """It names the outermost call into Pillow, and the transform or function that made it."""
    frame, level = sys._getframe(1), 2
    while frame.f_back and _module_of(frame).startswith(("PIL.", __package__)):
        call = frame.f_code.co_name if _module_of(frame).startswith("PIL.") else call
        frame, level = frame.f_back, level + 1
    while (
        frame.f_back
        and "self" not in frame.f_locals
        and _module_of(frame).startswith(("torchvision.", "timm."))
    ):
        frame = frame.f_back
    names = frame.f_locals
    owner = type(names["self"]).__name__ if "self" in names else frame.f_code.co_name
    warnings.warn(
        f"{owner} uses Pillow's {call}(), for which ringload has no kernel. So that and the "
        "transforms after it run at Pillow's speed.",
        stacklevel=level,
    )
