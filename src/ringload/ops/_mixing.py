"""Batch ops that mix each image, and its label, with the one before it."""

import math
import numbers
import random
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NoReturn

import numpy as np

from ringload._core._field_op import Key
from ringload._core._op import AnyOp, Op, Step
from ringload._native.effects import mix_with_previous
from ringload._native.image import as_array
from ringload._native.leaves import Array, is_bfloat16
from ringload._native.samples import get_field, set_field
from ringload.ops._arguments import as_numbers, check_probability

_MAX_CHANNELS = 4  # An axis that is longer is taken for a side of the image.


@dataclass(frozen=True)
class _Mixing(Op):
    """Draws from the `random` module, which the loader seeds for each batch."""

    alpha: float = 1.0
    _: KW_ONLY
    num_classes: int | None = None
    p: float = 1.0
    key: Key = None
    label_key: Key = None

    pure = True

    def __post_init__(self) -> None:
        check_probability(self._name_in_stats(), self.p)
        if np.ndim(self.alpha) or not as_numbers(self.alpha) or self.alpha <= 0:
            raise ValueError(f"alpha must be positive, not {self.alpha!r}. To mix less, lower p.")
        classes: Any = self.num_classes
        if classes is not None and not (isinstance(classes, numbers.Integral) and int(classes) > 0):
            raise ValueError(f"num_classes must be a positive integer, not {classes!r}.")

    def _refuse_samples(self) -> NoReturn:
        raise TypeError(f"{self._name_in_stats()} works on whole batches. Move it to batch_ops=.")

    def _check_earlier_ops(
        self, earlier: Sequence[AnyOp], own_source: bool, iterable: bool
    ) -> None:
        self._refuse_samples()

    def make_step(self) -> Step:
        self._refuse_samples()

    def _make_device_step(self) -> NoReturn:
        raise TypeError(f"{self._name_in_stats()} cannot be a device op. Move it to batch_ops=.")

    def __call__(self, sample: Any) -> Any:
        """Mix a batch. Its images are changed in place."""
        batch, label_key = sample, self.label_key
        if label_key is None:
            label_key = "label" if isinstance(batch, Mapping) else 1
        try:
            given = get_field(batch, label_key)
        except LookupError:
            raise LookupError(
                f"{self._name_in_stats()} finds no labels in field {label_key!r} of the batch. "
                "Set label_key= to the field that has them."
            ) from None
        images = get_field(batch, self.key)
        if isinstance(images, list) or (images := as_array(images)).ndim < 2 or not images.size:
            raise ValueError(
                f"{self._name_in_stats()} needs a batch of images in one array. "
                "Resize them to one size, and point key= at them."
            )
        images = np.require(images, images.dtype.newbyteorder("="), ("C", "A", "W"))
        self._check(images)
        labels = self._one_hot(as_array(given), len(images))
        if random.random() < self.p:
            share = self._mix(images, random.betavariate(self.alpha, self.alpha))
            mix_with_previous(labels, "float32", share)
        return set_field(set_field(batch, self.key, images), label_key, labels)

    def _one_hot(self, labels: Array, rows: int) -> Array:
        classes = self.num_classes
        if labels.ndim == 2 and len(labels) == rows and labels.dtype.kind in "biuf":
            if classes not in (None, labels.shape[1]):
                raise ValueError(
                    f"Labels of shape {labels.shape} do not have num_classes={classes} columns. "
                    "Give each sample one integer, or a weight for each class."
                )
            return labels.astype(np.float32, "C")
        if labels.shape != (rows,) or labels.dtype.kind not in "iu":
            raise ValueError(
                f"{self._name_in_stats()} cannot mix {rows} images with {labels.dtype} labels "
                f"of shape {labels.shape}. Give each sample one integer, or a weight for each "
                "class."
            )
        if classes is None:
            raise ValueError(
                f"The labels are integers. Pass num_classes= to {self._name_in_stats()}."
            )
        if len(strays := labels[(labels < 0) | (labels >= classes)]):
            raise ValueError(
                f"Label {strays[0]} is not among the classes 0 to {classes - 1}. "
                "Raise num_classes, or correct the label."
            )
        weights = np.zeros((rows, classes), np.float32)
        weights[np.arange(rows), labels] = 1
        return weights

    def _check(self, images: Array) -> None:
        """Raise if such images cannot be mixed."""

    def _mix(self, images: Array, share: float) -> float:
        """Leave each image about `share` of itself, and return how much exactly."""
        raise NotImplementedError


@dataclass(frozen=True)
class MixUp(_Mixing):
    """A batch op that blends each image and its label with the previous ones in the batch.

    Put it in `batch_ops`, and shuffle the data. The images may be uint8 or float, and are changed
    in place. The labels become float32 of shape (batch, classes), also in a batch that is not
    mixed.

    Args:
        alpha: The blend's weight is drawn once for each batch, from Beta(alpha, alpha).
        num_classes: The number of classes. It is needed if the labels are integers.
        p: The probability that a batch is mixed.
        key: The field of the images. The default is "image", or item 0 of a tuple.
        label_key: The field of the labels, which are integers or a weight for each class. The
            default is "label", or item 1 of a tuple.
    """

    def _check(self, images: Array) -> None:
        if _type_name(images) not in ("uint8", "float16", "bfloat16", "float32", "float64"):
            raise TypeError(
                f"MixUp needs uint8 or float images, not {images.dtype}. Normalize them first."
            )

    def _mix(self, images: Array, share: float) -> float:
        mix_with_previous(images, _type_name(images), share)
        return share


@dataclass(frozen=True)
class CutMix(_Mixing):
    """A batch op that pastes into each image a rectangle of the previous image in the batch.

    Put it in `batch_ops`, and shuffle the data. The images are changed in place, and all frames of
    a clip get the same rectangle. The labels are mixed by area. They become float32 of shape
    (batch, classes), also in a batch that is not mixed.

    Args:
        alpha: The share of the area is drawn once for each batch, from Beta(alpha, alpha).
        num_classes: The number of classes. It is needed if the labels are integers.
        p: The probability that a batch is mixed.
        key: The field of the images. The default is "image", or item 0 of a tuple.
        label_key: The field of the labels. The default is "label", or item 1 of a tuple.
        layout: "NHWC" or "NCHW". It is detected if exactly one of the axes 1 and 3 has at most four
            entries.
    """

    _: KW_ONLY
    layout: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layout not in (None, "NHWC", "NCHW"):
            raise ValueError(f'layout must be "NHWC", "NCHW" or None, not {self.layout!r}.')

    def _check(self, images: Array) -> None:
        self._as_nhwc(images)

    def _as_nhwc(self, images: Array) -> Array:
        """For clips, the frames count as further channels."""
        if images.ndim == 3:
            return images
        if images.ndim not in (4, 5):
            raise ValueError(
                f"A batch of shape {images.shape} holds neither images nor clips. "
                "Point CutMix's key= at them, or use MixUp."
            )
        first, last = min(images.shape[1:-2]) <= _MAX_CHANNELS, images.shape[-1] <= _MAX_CHANNELS
        first = first and not (last and images.ndim == 5 and images.shape[2] > _MAX_CHANNELS)
        if self.layout is None and first == last:
            raise ValueError(
                f"Cannot tell which axis of a batch of shape {images.shape} holds the channels. "
                'Pass layout="NHWC" or layout="NCHW" to CutMix.'
            )
        planar = first if self.layout is None else self.layout == "NCHW"
        return np.moveaxis(images, (-2, -1) if planar else (-3, -2), (1, 2))

    def _mix(self, images: Array, share: float) -> float:
        images = self._as_nhwc(images)
        height, width = images.shape[1:3]
        boxes = images[:, _span(height, share), _span(width, share)]
        # One assignment of all rows would overlap itself, and NumPy would copy them first.
        last = boxes[-1].copy("K")
        for row in range(len(boxes) - 1, 0, -1):
            boxes[row] = boxes[row - 1]
        boxes[0] = last
        return float(1 - boxes.shape[1] * boxes.shape[2] / (height * width))


def _span(side: int, share: float) -> slice:
    centre, half = random.randrange(side), int(side * math.sqrt(1 - share) / 2)
    return slice(max(centre - half, 0), centre + half)


def _type_name(images: Array) -> str:
    return "bfloat16" if is_bfloat16(images.dtype) else str(images.dtype.name)
