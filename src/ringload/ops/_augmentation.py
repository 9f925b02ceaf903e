"""What the ops that randomly edit an image's values have in common."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ringload._core._field_op import Edit
from ringload._core._op import Step
from ringload._native.augments import Augment
from ringload._native.image import Image
from ringload._native.rows import Rng
from ringload._native.samples import FieldStep
from ringload.ops._arguments import check_probability
from ringload.ops._kernel_op import KernelOp

_UINT8 = np.dtype(np.uint8)


@dataclass(frozen=True)
class Augmentation(KernelOp):
    """Edits an image with probability `p`. Several keys are all images, and share one draw."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_probability(self._name_in_stats(), vars(self)["p"])

    def _check(self, image: Image) -> None:
        """Raise unless the op suits the image's type and channels."""
        if image.dtype != _UINT8:
            raise TypeError(
                f"{self._name_in_stats()} needs uint8 pixels, and these are {image.dtype}. "
                "Put it before Normalize, or convert the image first."
            )
        self._check_channels(image)

    def _check_channels(self, image: Image) -> None:
        if image.channels not in (1, 3):
            raise ValueError(
                f"{self._name_in_stats()} needs a grey or RGB image, and this one has "
                f'{image.channels} channels. Use Decode("RGB"), or drop the other channels first.'
            )

    def _augment(self) -> Augment:
        raise NotImplementedError

    def make_edit(self) -> Edit:
        augment = self._augment()
        augment.p, augment.check = vars(self)["p"], self._check
        return augment

    def make_step(self) -> Step:
        steps = [FieldStep(self.make_edit(), *field) for field in self._key_pairs()]

        def each(sample: Any, rng: Rng) -> Any:
            key = rng.bits()
            for step in steps:
                sample = step(sample, Rng(key))
            return sample

        return steps[0] if len(steps) == 1 else each


def check_per_channel(name: str, values: tuple[float, ...], image: Image) -> None:
    if len(values) not in (1, image.channels):
        raise ValueError(
            f"{name} has {len(values)} values, but the image has {image.channels} channels. "
            "Give one value for each, or one for all."
        )
