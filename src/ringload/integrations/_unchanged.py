"""Transforms that have no op, in a list of ops."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from ringload import ops
from ringload._core._op import Step, name_of, returned
from ringload._native.image import as_array, as_image
from ringload._native.moves import WithTargets
from ringload._native.rows import Rng
from ringload._native.samples import FieldStep
from ringload.integrations._lazy_compose import torchvision_name
from ringload.integrations._lazy_hooks import install_hooks
from ringload.integrations._lazy_image import is_lazy, lazy_image

# torchvision's transforms that move no pixel.
_STAY_IN_PLACE = {
    *("ConvertImageDtype", "GaussianNoise", "Grayscale", "JPEG", "Normalize", "PILToTensor", "RGB"),
    *("RandomAdjustSharpness", "RandomAutocontrast", "RandomChannelPermutation", "RandomEqualize"),
    *("RandomErasing", "RandomInvert", "RandomPosterize", "ToDtype", "ToImage", "ToPILImage"),
    *("ToPureTensor", "ToTensor", "ColorJitter", "GaussianBlur", "RandomGrayscale"),
}


def library_name(transform: Any) -> str:
    """Empty for the user's classes, which may only look like torchvision's or timm's."""
    cls = type(transform)
    if cls.__module__.startswith("timm.data"):
        return f"timm.{cls.__name__}"
    return torchvision_name(cls)


def stays_in_place(transform: Any) -> bool:
    return library_name(transform) in _STAY_IN_PLACE


@dataclass(frozen=True)
class Unchanged:
    """Runs transforms on what they would have been given: a PIL image, or a CHW tensor."""

    transforms: tuple[Any, ...]
    on_tensors: bool
    feeds_ops: bool = False
    is_lazy: bool = False
    """They get a lazy image, which warns of any call that leaves ringload's kernels."""

    @property
    def __name__(self) -> str:
        return ", ".join(map(name_of, self.transforms))

    def __call__(self, value: Any) -> Any:
        image: Any
        if self.on_tensors:
            image = torch.from_numpy(as_array(value))
        elif self.is_lazy:
            install_hooks()
            image = lazy_image(as_image(value))
        else:
            image = Image.fromarray(as_array(value))
        for transform in self.transforms:
            image = transform(image)
        if is_lazy(image):
            return image.plan()
        if self.feeds_ops and getattr(image, "mode", None) not in ("RGB", "L"):
            raise TypeError(
                "The ops after it need an RGB or L image. Convert it, or leave out native=True."
            )
        return np.array(image) if isinstance(image, Image.Image) else image


@dataclass(frozen=True)
class OnImage(ops.Map):
    """Its function is an `Unchanged`. With no key it takes the image, and not the whole sample."""

    _wants_upstream = True

    def _make_loader_step(self, shared: bool) -> Step:
        run: Any = self.fn

        def edit(value: Any, _: Rng) -> Any:
            is_lent = shared and run.on_tensors and isinstance(value, np.ndarray)
            return returned(run(value.copy() if is_lent else value))

        def refuse(sample: Any, _: Rng) -> Any:
            raise TypeError(
                f"{name_of(run)} runs unchanged on the image, so boxes and masks would not "
                "follow. Use ops in its place, before any conversion to floats or, if it moves no "
                "pixel, ops.Map(transform, pil=True)."
            )

        step, declared = FieldStep(edit, self.key, self.out), self._upstream.targets
        if all(map(stays_in_place, run.transforms)):
            return step
        if declared:
            return refuse if declared.has_targets else step
        return WithTargets(step, refuse)
