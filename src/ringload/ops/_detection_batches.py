"""Batch ops that give a batch the form in which a family of detectors takes it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringload._core._op import Op, Step
from ringload.ops._arguments import as_sizes

_SHAPES = "_image_shapes"


class _OfBatch(Op):
    """The fields come to it as lists of the arrays in the slot, and it copies no large one."""

    pure = True

    def _check_earlier_ops(self, earlier: Any, own_source: bool, iterable: bool) -> None:
        raise TypeError(f"{type(self).__name__} works on a whole batch. Move it to batch_ops=.")

    def make_step(self) -> Step:
        return lambda batch, _: self(batch)


def _rows(columns: Mapping[Any, Any], count: int) -> list[dict[Any, Any]]:
    parts = {
        name: _rows(column, count) if isinstance(column, Mapping) else column
        for name, column in columns.items()
    }
    return [{name: column[row] for name, column in parts.items()} for row in range(count)]


def _require_planar(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 3 or shape[0] > max(4, shape[2]):
        raise ValueError(f"{name} needs CHW images, and one has shape {shape}. End with ToCHW.")


@dataclass(frozen=True)
class TorchvisionBatch(_OfBatch):
    """A batch op that makes the `(images, targets)` that torchvision's detection models take.

    `images` is a list of CHW images, and `targets` has a dict for each image. A sample must be
    `(image, target)`, or a dict with an "image", whose other fields become the target. Put this op
    in `batch_ops`, and `ToCHW` in `ops`.
    """

    def _batch_defaults(self) -> dict[str, Any]:
        return {"": None}

    def __call__(self, batch: Any) -> Any:
        if isinstance(batch, Mapping) and "image" in batch:
            batch = batch["image"], {name: batch[name] for name in batch if name != "image"}
        if isinstance(batch, Mapping) or len(batch) != 2 or not isinstance(batch[1], Mapping):
            raise TypeError('TorchvisionBatch needs dicts with an "image", or (image, target).')
        _require_planar("TorchvisionBatch", np.shape(batch[0][0]))
        return list(batch[0]), _rows(batch[1], len(batch[0]))


@dataclass(frozen=True)
class DetrBatch(_OfBatch):
    """A batch op that makes the arguments of a Hugging Face DETR model.

    A sample must be a dict with a CHW "image", and any "boxes" must be xyxy. Put this op in
    `batch_ops`. The batch is then a dict of these fields:

    - "pixel_values": the images as (B, C, H, W), padded with 0 at the bottom and right.
    - "pixel_mask": (B, H, W) bool, true on each image's own pixels.
    - "labels": a dict for each image, with its "size" as height and width, and its other fields.
      The sample's "labels" are called "class_labels" there. "boxes" has each box's centre, width
      and height, as shares of the image's size.

    Args:
        multiple: Round the padded height and width up to a multiple of this.
    """

    multiple: int = 1

    def __post_init__(self) -> None:
        as_sizes("multiple", self.multiple, (1,))

    def _batch_defaults(self) -> dict[str, Any]:
        return {"": None, "image": {"multiple": (1, *[self.multiple] * 2), "shapes": _SHAPES}}

    def __call__(self, batch: Any) -> Any:
        if not isinstance(batch, Mapping) or _SHAPES not in batch:
            raise TypeError(
                'DetrBatch needs samples that are dicts with an "image", and pads them itself. '
                "It takes no pad_value or collate_fn."
            )
        fields = {"class_labels" if name == "labels" else name: batch[name] for name in batch}
        images, shapes = fields.pop("image"), fields.pop(_SHAPES)
        _require_planar("DetrBatch", tuple(shapes[0].tolist()))
        mask = np.zeros((len(images), *images.shape[2:]), bool)
        targets = _rows(fields, len(images))
        for valid, target, (_, height, width) in zip(mask, targets, shapes.tolist(), strict=True):
            valid[:height, :width] = True
            target["size"] = np.array([height, width])
            if "boxes" in target:
                low, high = np.float32(target["boxes"]).reshape(-1, 2, 2).transpose(1, 0, 2)
                if (high < low).any():
                    raise ValueError(
                        "DetrBatch needs boxes as xyxy, and one ends before it starts. Convert "
                        "them in an op before it."
                    )
                centred = np.hstack([(low + high) / 2, high - low])
                target["boxes"] = centred / np.array([width, height] * 2, np.float32)
        return {"pixel_values": images, "pixel_mask": mask, "labels": targets}
