"""torchvision's `Compose` on a lazy image.

On a small crop, a transform's own Python takes longer than its pixels. So the commonest ones edit
the plan directly. They make the draws that torchvision would, from its generator and in its order.
"""

import functools
import math
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from ringload._native.augments import adjust
from ringload._native.effects import FILTERS, Blurred
from ringload._native.image import Image
from ringload._native.leaves import Array
from ringload.integrations._lazy_image import LazyImage, is_lazy

_JITTERS = ("brightness", "contrast", "saturation", "hue")
_FLOAT32 = np.dtype(np.float32)


class _Draws(threading.local):
    """A new tensor for each would cost more than the draw."""

    def __init__(self) -> None:
        with torch.inference_mode(False):
            self.real = torch.empty(1, dtype=torch.float32, device="cpu")
            self.whole = torch.empty(1, dtype=torch.int64, device="cpu")
        self.real_value = self.real.numpy().data


_draws = _Draws()


def _uniform(low: float = 0.0, high: float = 1.0) -> float:
    _draws.real.uniform_(low, high)
    return float(_draws.real_value[0])


def _below(limit: int) -> int:
    return int(_draws.whole.random_(0, limit).item())


def turn_hue(plan: Image, turns: float) -> None:
    adjust(plan, "hue", int(turns * 255) / 255)  # As torchvision does on a Pillow image.


@functools.lru_cache(64)
def _logarithms(low: float, high: float) -> list[float]:
    return list(torch.log(torch.tensor([low, high], dtype=torch.float32)).tolist())


def _crop_box(crop: Any, width: int, height: int) -> tuple[int, int, int, int]:
    low, high = _logarithms(*crop.ratio)
    for _ in range(10):
        area = width * height * _uniform(*crop.scale)
        ratio = _draws.real.uniform_(low, high).exp_().item()
        wide, tall = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < wide <= width and 0 < tall <= height:
            top = _below(height - tall + 1)
            return _below(width - wide + 1), top, wide, tall
    wide, tall = width, height
    if width / height < min(crop.ratio):
        tall = round(width / min(crop.ratio))
    elif width / height > max(crop.ratio):
        wide = round(height * max(crop.ratio))
    return (width - wide) // 2, (height - tall) // 2, wide, tall


def _filter_of(crop: Any) -> str | None:
    name = getattr(crop.interpolation, "value", crop.interpolation)
    return str(name) if name in FILTERS else None


def _resized_crop(crop: Any, plan: Image) -> None:
    plan.crop(*_crop_box(crop, *plan.size()), 0)
    plan.resize(crop.size[1], crop.size[0], _filter_of(crop) or "")


def _flip(horizontal: bool, flip: Any, plan: Image) -> None:
    if _uniform() < flip.p:
        plan.flip(horizontal)


def _jitter(jitter: Any, plan: Image) -> None:
    order = torch.randperm(4).tolist()
    ranges = jitter.brightness, jitter.contrast, jitter.saturation, jitter.hue
    amounts = [bounds and _uniform(*bounds) for bounds in ranges]
    for kind, amount in ((_JITTERS[number], amounts[number]) for number in order):
        if amount is not None and kind == "hue":
            turn_hue(plan, amount)
        elif amount is not None:
            adjust(plan, kind, amount)


def _grey(grey: Any, plan: Image) -> None:
    if _uniform() < grey.p:
        adjust(plan, "saturation", 0)


def _blur(blur: Any, plan: Image) -> None:
    width, height = blur.kernel_size
    plan.start_from(Blurred(plan.interleaved(), width, height, _uniform(*blur.sigma)))


_EDITS: dict[str, Callable[[Any, Image], None]] = {
    "ColorJitter": _jitter,
    "GaussianBlur": _blur,
    "RandomGrayscale": _grey,
    "RandomHorizontalFlip": functools.partial(_flip, True),
    "RandomResizedCrop": _resized_crop,
    "RandomVerticalFlip": functools.partial(_flip, False),
}


def torchvision_name(cls: type) -> str:
    return cls.__name__ if cls.__module__.startswith("torchvision.transforms") else ""


_name: Callable[[type], str] = functools.cache(torchvision_name)


def _drawn(transforms: Any) -> Iterator[Any]:
    """The transforms to run, in turn. It draws for a `RandomApply` when it gets there."""
    for transform in transforms:
        name = _name(type(transform))
        if name not in ("Compose", "RandomApply"):
            yield transform
        elif name == "Compose" or _uniform() < transform.p:
            yield from _drawn(transform.transforms)


@functools.lru_cache(16)
def _affine(mean: tuple[float, ...], std: tuple[float, ...]) -> Array:
    gain, bias = 1 / (255 * np.array(std)), -np.array(mean) / std
    return np.array([np.broadcast_to(gain, 3), np.broadcast_to(bias, 3)], np.float32)


def scaled_tensor(plan: Image, mean: Any = (0,), std: Any = (1,)) -> Any:
    """`ToTensor` and `Normalize` in one pass."""
    plan.rescale_values(_affine(*(tuple(map(float, each)) for each in (mean, std))), _FLOAT32)
    plan.to_planar()
    return torch.from_numpy(plan.render())


def _ending(first: Any, rest: Iterator[Any], plan: Image) -> tuple[Any, list[Any]]:
    """The tensor after `first` and what follows it, and the transforms that are still to run."""
    is_tv = _name(type(first)) == "ToImage"
    if is_tv:
        second: Any = next(rest, None)
        scales = _name(type(second)) == "ToDtype" and second.scale
        if not (scales and second.dtype is torch.float32):
            plan.to_planar()
            return first(torch.from_numpy(plan.render())), [second] * (second is not None)
    last: Any = next(rest, None)
    if _name(type(last)) == "Normalize" and np.iterable(last.mean) and np.iterable(last.std):
        tensor, waiting = scaled_tensor(plan, last.mean, last.std), []
    else:
        tensor, waiting = scaled_tensor(plan), [last] * (last is not None)
    return sys.modules["torchvision.tv_tensors"].Image(tensor) if is_tv else tensor, waiting


def run_composed(transforms: Any, start: LazyImage) -> Any:
    image: Any = start
    plan, coming = None, _drawn(transforms)
    for transform in coming:
        name = _name(type(transform))
        edit = _EDITS.get(name) if name != "RandomResizedCrop" or _filter_of(transform) else None
        ends = name in ("ToTensor", "ToImage") and torch.get_default_dtype() is torch.float32
        if (edit or ends) and plan is None and is_lazy(image):
            plan, start = image.plan(), image
        if plan is None:
            image = transform(image)
        elif edit:
            edit(transform, plan)
        elif ends:
            (image, waiting), plan = _ending(transform, coming, plan), None
            for each in waiting:
                image = each(image)
        else:
            image, plan = transform(start.with_plan(plan)), None
    return image if plan is None else start.with_plan(plan)
