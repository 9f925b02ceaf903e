"""timm's own transforms as ops, with timm's meanings."""

import math
from dataclasses import dataclass
from typing import Any

from ringload import ops
from ringload.integrations._unchanged import OnImage, Unchanged, library_name

# These draw for themselves, and call only what a lazy image does natively.
_ON_LAZY_IMAGES = (
    "timm.RandAugment",
    "timm.AutoAugment",
    "timm.ResizeKeepRatio",
    "timm.TrimBorder",
)


def timm_op(transform: Any, on_tensors: bool) -> Any:
    """The op for a transform of PIL images, or None."""
    name = "" if on_tensors else library_name(transform)
    if name == "timm.RandomResizedCropAndInterpolation":
        filters = transform.interpolation
        crops = [
            ops.RandomResizedCrop(transform.size, transform.scale, transform.ratio, each)
            for each in (filters if isinstance(filters, tuple | list) else [filters])
        ]
        return crops[0] if len(crops) == 1 else ops.RandomChoice(crops)
    if name == "timm.CenterCropOrPad" and transform.padding_mode == "constant":
        fill = transform.fill
        return ops.CenterCrop(transform.size, fill=tuple(fill) if isinstance(fill, list) else fill)
    if name in _ON_LAZY_IMAGES:
        return OnImage(Unchanged((transform,), False, True, True))
    return None


@dataclass(frozen=True)
class _ErasingInOneColour(ops.RandomErasing):
    _noise = "colour"

    def _name_in_stats(self) -> str:
        return "RandomErasing"


def timm_erasing(erasing: Any) -> Any:
    """Several boxes share the area of one."""
    cls = _ErasingInOneColour if erasing.rand_color else ops.RandomErasing
    value = "random" if erasing.rand_color or erasing.per_pixel else 0
    ratio = math.exp(erasing.log_aspect_ratio[0]), math.exp(erasing.log_aspect_ratio[1])
    p, counts = min(erasing.probability, 1), range(erasing.min_count, erasing.max_count + 1)

    def boxes(count: int, p: float) -> list[Any]:
        scale = erasing.min_area / max(count, 1), erasing.max_area / max(count, 1)
        return [cls(p, scale, ratio, value)] * count

    if counts == range(1, 2):
        return boxes(1, p)[0]
    choices = [[], *(boxes(count, 1) for count in counts)]
    return ops.RandomChoice(choices, [1 - p, *[p / len(counts)] * len(counts)])
