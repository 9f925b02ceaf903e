"""torchvision's transforms as ringload's ops."""

import itertools
import warnings
from dataclasses import dataclass, replace
from typing import Any

import torch

from ringload import ops
from ringload._core._op import Op, Step, name_of
from ringload._native.leaves import tv_kind
from ringload._native.rows import Rng
from ringload.integrations._timm import timm_erasing, timm_op
from ringload.integrations._unchanged import OnImage, Unchanged, library_name, stays_in_place
from ringload.ops._arguments import as_numbers
from ringload.ops._target_fields import fields_of, with_field

_OnImage, _Unchanged = OnImage, Unchanged  # Pickles of release 0.1 name them here.

# The attributes that each transform shares with the op of its name.
_ON_PIXELS = {
    "CenterCrop": "size",
    "ColorJitter": "brightness contrast saturation hue",
    "GaussianBlur": "kernel_size sigma",
    "RandAugment": "num_ops magnitude num_magnitude_bins interpolation fill",
    "RandomAffine": "degrees translate scale shear interpolation fill center",
    "RandomCrop": "size padding pad_if_needed fill padding_mode",
    "RandomGrayscale": "p",
    "RandomHorizontalFlip": "p",
    "RandomIoUCrop": "min_scale max_scale min_aspect_ratio max_aspect_ratio options trials",
    "RandomPhotometricDistort": "brightness contrast saturation hue p",
    "RandomResizedCrop": "size scale ratio interpolation",
    "RandomRotation": "degrees interpolation expand center fill",
    "RandomShortestSize": "min_size max_size interpolation",
    "RandomSolarize": "threshold p",
    "RandomVerticalFlip": "p",
    "RandomZoomOut": "fill side_range p",
    "Resize": "size interpolation max_size",
    "ScaleJitter": "target_size scale_range interpolation",
    "TrivialAugmentWide": "num_magnitude_bins interpolation fill",
}
_PADS = ("CenterCrop", "RandomAffine", "RandomCrop", "RandomRotation", "RandomZoomOut")
# The type of the image after each, and whether it is then scaled to [0, 1].
_TO_TENSOR = {
    "ToTensor": ("Tensor", True),
    "timm.MaybeToTensor": ("Tensor", True),
    "PILToTensor": ("Tensor", False),
    "timm.MaybePILToTensor": ("Tensor", False),
    "ToImage": ("Image", False),
}


def _flat(transform: Any) -> list[Any]:
    if library_name(transform) == "Compose" or type(transform) is torch.nn.Sequential:
        return [
            part for each in getattr(transform, "transforms", transform) for part in _flat(each)
        ]
    return [] if transform is None else [transform]


def _scales(transform: Any) -> bool:
    name = library_name(transform)
    if not (name == "ConvertImageDtype" or (name == "ToDtype" and transform.scale)):
        return False
    if isinstance(dtype := transform.dtype, dict):
        changed = {getattr(cls, "__name__", cls): each for cls, each in dtype.items() if each}
        return changed == {"Image": torch.float32}
    return dtype is torch.float32


def _holds_transforms(value: Any, depth: int = 3) -> bool:
    """As a multi-crop class does."""
    if library_name(value) not in ("", "Lambda"):
        return True
    parts = value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", ())
    parts = itertools.islice(parts.values() if isinstance(parts, dict) else parts, 64)
    return depth > 0 and any(_holds_transforms(part, depth - 1) for part in parts)


@dataclass(frozen=True)
class _OnBoxes(Op):
    """A transform that changes only tv_tensors of boxes. The other fields stay uncomputed."""

    transform: Any

    _takes_deferred = pure = True

    def _name_in_stats(self) -> str:
        return name_of(self.transform)

    def make_step(self) -> Step:
        def step(sample: Any, _: Rng) -> Any:
            for path, value in fields_of(sample):
                if tv_kind(type(value)) == "BoundingBoxes":
                    sample = with_field(sample, path, self.transform(value))
            return sample

        return step


class Conversion:
    """Takes transforms off the front of `waiting`, for as long as `steps` can stand for them.

    With `has_targets`, the samples have tv_tensors, and whoever runs the rest gives it those too.
    """

    def __init__(self, transform: Any, has_targets: bool = False) -> None:
        self.waiting, self._has_targets = _flat(transform), has_targets
        self.steps: list[Any] = []
        self.image_type = "PIL"
        """Or "Tensor", or "Image" for torchvision's class."""
        self._skipped: list[Any] = []
        if self._take_pixel_transforms():
            is_next = self.waiting and library_name(self.waiting[0]) == "Normalize"
            normal = self.waiting.pop(0) if is_next else None
            mean, std = (normal.mean, normal.std) if normal else (0, 1)
            self.steps.append(ops.Normalize(mean, std, 1 / 255))
        if self.image_type != "PIL":
            while self.waiting and (last := self._on_finished(self.waiting[0])) is not None:
                self.steps += last
                del self.waiting[0]
            self.steps.append(ops.ToCHW())

    def unknown(self) -> list[Any]:
        """The transforms that run unchanged, and are not free."""
        last = [each for each in self.waiting if library_name(each) != "ToPureTensor"]
        return self._skipped + last

    def _take_pixel_transforms(self) -> bool:
        """Returns whether the image has been scaled to [0, 1]."""
        waiting = self.waiting
        while waiting:
            name, on_tensors = library_name(first := waiting[0]), self.image_type != "PIL"
            if name in _TO_TENSOR and (name == "ToImage" or not on_tensors):
                self.image_type, is_scaled = _TO_TENSOR[name]
            elif is_scaled := on_tensors and _scales(first):
                pass
            elif (steps := self._on_pixels(first) or self._on_targets(first)) is not None:
                self.steps += steps
            elif group := self._unknown_in_front():
                self.steps.append(OnImage(Unchanged(tuple(group), False, True)))
                self._skipped += group
                del waiting[: len(group) - 1]
            else:
                break
            del waiting[0]
            if is_scaled:
                return True
        return False

    def _unknown_in_front(self) -> list[Any]:
        """Transforms of a PIL image without an op, if ops can follow them."""
        names = [*map(library_name, self.waiting)]
        if self.image_type != "PIL" or _TO_TENSOR.keys().isdisjoint(names):
            return []

        def is_unknown(transform: Any) -> bool:
            known = library_name(transform) in _TO_TENSOR or self._on_pixels(transform)
            return not known and self._on_targets(transform) is None

        group = list(itertools.takewhile(is_unknown, self.waiting))
        # Only an image transform after it shows that the user's code gives an image.
        if {"", "Lambda"} & {*names[: len(group)]} and names[len(group)] in _TO_TENSOR:
            return []
        return group if not self._has_targets or all(map(stays_in_place, group)) else []

    def _on_pixels(self, transform: Any) -> list[Any] | None:
        """The ops for a transform of uint8 pixels."""
        name = library_name(transform)
        try:
            if name in ("RandomApply", "RandomChoice"):
                return self._branching(transform, name == "RandomApply")
            if name not in _ON_PIXELS:
                op = timm_op(transform, self.image_type != "PIL")
                return op and [op]
            options = self._options(transform)
            return None if options is None else [getattr(ops, name)(**options)]
        except (TypeError, ValueError):
            return None

    def _options(self, transform: Any) -> dict[str, Any] | None:
        keys = _ON_PIXELS[library_name(transform)].split()
        options = {key: getattr(transform, key) for key in keys}
        options = {key: value for key, value in options.items() if value is not None}
        mode = options.get("interpolation")
        is_legacy = getattr(mode, "value", mode) == "nearest"
        resizes_tensors = self.image_type != "PIL" and hasattr(transform, "antialias")
        if resizes_tensors and (is_legacy or not transform.antialias):
            return None  # torchvision would not resize as Pillow does.
        if "padding" in options and ".v2" in type(transform).__module__:
            left, right, top, bottom = options["padding"]
            options["padding"] = left, top, right, bottom
        if "options" in options:
            options["sampler_options"] = options.pop("options")
        fill, name = options.get("fill", 0), library_name(transform)
        if name in _PADS and ".v2" in type(transform).__module__:
            options["fill"] = self._fills(fill if isinstance(fill, dict) else {"others": fill})
        return options

    def _fills(self, by_type: dict[Any, Any]) -> dict[str, Any]:
        def name(cls: Any) -> str:
            is_pillows = getattr(cls, "__module__", "") == "PIL.Image"
            return "PIL" if is_pillows else getattr(cls, "__name__", cls)

        fills = {name(cls): level for cls, level in by_type.items()}
        image, mask = (fills.get(kind, fills.get("others")) for kind in (self.image_type, "Mask"))
        return {"Image": image, "Mask": mask if len(as_numbers(mask)) == 1 else 0}

    def _branching(self, transform: Any, is_apply: bool) -> list[Any] | None:
        parts = list(transform.transforms)
        branches = [
            [self._on_pixels(leaf) for part in branch for leaf in _flat(part)]
            for branch in ([parts] if is_apply else [[part] for part in parts])
        ]
        if any(None in branch for branch in branches):
            return None
        chains = [[op for steps in branch for op in steps or ()] for branch in branches]
        if not is_apply:
            return [ops.RandomChoice(chains, transform.p)]
        op: Any = chains[0][0] if len(chains[0]) == 1 else None
        if isinstance(getattr(op, "p", None), int | float) and not isinstance(
            op, ops.RandomPhotometricDistort
        ):
            return [replace(op, p=op.p * transform.p)]
        return [ops.RandomChoice([chains[0], []], [transform.p, 1 - transform.p])]

    def _on_targets(self, transform: Any) -> list[Any] | None:
        name = library_name(transform)
        if name == "SanitizeBoundingBoxes" and transform.labels_getter == "default":
            return [
                ops.SanitizeBoundingBoxes(transform.min_size, getattr(transform, "min_area", 1))
            ]
        form = getattr(transform, "format", None) if name == "ConvertBoundingBoxFormat" else None
        # Boxes that are no tv_tensors are always xyxy, and inside the image.
        is_idle = name == "ClampBoundingBoxes" or getattr(form, "name", form) == "XYXY"
        return [_OnBoxes(transform)] if is_idle or (form and self._has_targets) else None

    def _on_finished(self, transform: Any) -> list[Any] | None:
        """The ops for a transform of a tensor of any type."""
        name = library_name(transform)
        if name == "RandomErasing":
            value = "random" if transform.value is None else transform.value
            return [ops.RandomErasing(transform.p, transform.scale, transform.ratio, value)]
        if name == "timm.RandomErasing":
            return [timm_erasing(transform)]
        return (
            [] if name == "ToPureTensor" and not self._has_targets else self._on_targets(transform)
        )


def convert(transform: Any) -> tuple[list[Any], list[Any]]:
    """The ops for a transform of an image, and the transforms that a warning should name."""
    made = Conversion(transform)
    unknown, rest, on_tensors = made.unknown(), tuple(made.waiting), made.image_type != "PIL"
    if not rest:
        return made.steps, unknown
    # What such a class calls is only known when it runs, on a lazy image.
    is_multi_crop = len(rest) == 1 and not library_name(rest[0]) and _holds_transforms(rest[0])
    is_lazy = is_multi_crop and not on_tensors
    last = OnImage(Unchanged(rest, on_tensors, False, is_lazy))
    return [*made.steps, last], unknown[:-1] if is_lazy else unknown


def left_unchanged(unknown: list[Any]) -> str:
    names = ", ".join(map(name_of, unknown))
    return f"These transforms run unchanged, in Python: {names}." if unknown else ""


def from_torchvision(transform: Any) -> list[Any]:
    """Convert a torchvision or timm transform to a list of ringload's ops.

    A transform that has no matching op runs unchanged, and a warning names it.

    Args:
        transform: A transform of PIL images, from torchvision's v1 or v2 or from timm.

    Returns:
        The ops to put after `ops.Decode()`.
    """
    steps, unknown = convert(transform)
    if unknown:
        warnings.warn(left_unchanged(unknown), stacklevel=2)
    return steps
