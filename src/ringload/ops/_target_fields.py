"""Finding the fields that follow an image, and reading and writing them in their own types."""

import sys
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ringload._core._masks import Masks
from ringload._core._targets import COCO, CocoBoxes, Declaration
from ringload._native.image import Image, as_array
from ringload._native.leaves import Array, to_tensor, tv_kind
from ringload._native.samples import get_field, set_field

Path = tuple[Any, ...]
"""A key of the sample, and perhaps one of a dict in it, as for `(image, target)`."""


class TargetFields(NamedTuple):
    """The values that a sample has of each kind, by their paths."""

    boxes: dict[Path, Any]
    masks: dict[Path, Any]
    keypoints: dict[Path, Any]
    per_box: dict[Path, Any]
    declared: Declaration


def _items(container: Any) -> Any:
    if isinstance(container, Mapping):
        return container.items()
    return enumerate(container) if isinstance(container, tuple | list) else ()


def fields_of(sample: Any) -> Iterator[tuple[Path, Any]]:
    for key, value in _items(sample):
        if isinstance(value, Mapping):
            yield from (((key, inner), item) for inner, item in value.items())
        else:
            yield (key,), value


def find_targets(sample: Any, declared: Declaration | None, named: Container[Any]) -> TargetFields:
    """Those that are declared or else those that their types show, unless they are `named`."""
    fields = dict(fields_of(sample))
    if declared is None and CocoBoxes not in map(type, fields.values()):
        return _by_type({p: value for p, value in fields.items() if p[0] not in named})
    declared = declared or COCO
    kinds = declared.boxes, declared.masks, declared.keypoints, declared.per_box
    found = [{p: fields[p] for key in keys for p in fields if p[-1] == key} for keys in kinds]
    if declared.has_targets and not any(found[:3]):
        raise LookupError(
            f"The sample no longer has the field {next(filter(None, kinds))[0]!r}, which follows "
            "the image. Put ops.Targets(...) with the new names before this op, or ops.Targets() "
            "if there are none."
        )
    return TargetFields(found[0], found[1], found[2], found[3], declared)


def _by_type(fields: dict[Path, Any]) -> TargetFields:
    def of_kind(kind: str) -> dict[Path, Any]:
        return {
            path: value
            for path, value in fields.items()
            if ("Mask" if type(value) is Masks else tv_kind(type(value))) == kind
        }

    boxes, others = of_kind("BoundingBoxes"), of_kind("")
    per_box = {
        path: value
        for path, value in others.items()
        for box_path, rows in boxes.items()
        if path[:-1] == box_path[:-1] and _seems_per_box(path[-1], value, len(rows))
    }
    return TargetFields(boxes, of_kind("Mask"), of_kind("KeyPoints"), per_box, Declaration())


def _seems_per_box(key: Any, value: Any, count: int) -> bool:
    axes = 1 if isinstance(value, list | tuple) else getattr(value, "ndim", 0)
    if isinstance(key, int):  # As in (image, boxes, labels).
        return axes == 1 and len(value) == count
    return axes > 0 and ("label" in str(key).lower() or key in ("iscrowd", "area"))


def with_field(sample: Any, path: Path, value: Any) -> Any:
    if len(path) > 1:
        value = set_field(get_field(sample, path[0]), path[1], value)
    return set_field(sample, path[0], value)


def _floats(value: Any) -> Array:
    """A copy."""
    array = as_array(value)
    return array.astype(array.dtype if array.dtype.kind == "f" and array.ndim > 1 else np.float32)


def read_boxes(path: Path, value: Any) -> Array:
    """As xyxy."""
    boxes = _floats(value)
    if boxes.size and boxes.shape[1:] != (4,):
        raise ValueError(
            f"Field {path[-1]!r} has shape {boxes.shape}. Boxes must be (N, 4), as xyxy."
        )
    boxes = boxes.reshape(-1, 4)
    if tv_kind(type(value)) and (form := value.format.name.lower()) != "xyxy":
        boxes[:, :2] -= boxes[:, 2:] / 2 * (form == "cxcywh")
        boxes[:, 2:] += boxes[:, :2]
    return boxes


def written_boxes(boxes: Array, like: Any, size: tuple[int, int]) -> Any:
    """`size` is the image's width and height."""
    if not tv_kind(type(like)):
        return boxes.view(CocoBoxes) if type(like) is CocoBoxes else boxes
    if (form := like.format.name.lower()) != "xyxy":
        boxes = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
        boxes[:, :2] += boxes[:, 2:] / 2 * (form == "cxcywh")
    return _wrapped(boxes, like, size)


def read_keypoints(path: Path, value: Any) -> Array:
    points = _floats(value)
    if points.size and (points.ndim < 2 or points.shape[-1] not in (2, 3)):
        raise ValueError(
            f"Field {path[-1]!r} has shape {points.shape}. Keypoints must be (N, K, 3), as x, y "
            "and visibility, or (N, K, 2)."
        )
    return points if points.ndim > 1 else points.reshape(0, 0, 3)


def written_keypoints(points: Array, like: Any, size: tuple[int, int]) -> Any:
    return _wrapped(points, like, size) if tv_kind(type(like)) else points


def _wrapped(values: Array, like: Any, size: tuple[int, int]) -> Any:
    wrap = sys.modules["torchvision.tv_tensors"].wrap
    return wrap(to_tensor(values), like=like, canvas_size=size[::-1])


def read_masks(path: Path, value: Any, size: tuple[int, int]) -> Masks | Image:
    """One that `Decode` has opened stays an image, so that only a part of it is decoded."""
    if isinstance(value, Image):
        masks: Masks | Image = value.copy()
        shape = value.interleaved_shape()[:2]
    elif isinstance(value, Masks):
        masks, shape = value, value.shape
    else:
        array = as_array(value)
        array = np.zeros((0, *size[::-1]), np.uint8) if array.shape == (0,) else array
        shape, is_usable = array.shape, array.ndim in (2, 3) and array.dtype.kind in "biuf"
        if not is_usable:
            raise ValueError(
                f"Field {path[-1]!r} is {array.dtype} of shape {shape}. Masks must be numbers of "
                "shape (H, W) or (N, H, W)."
            )
        masks = Masks.of_array(array, bool(tv_kind(type(value))))
    if shape[-2:] != size[::-1]:
        raise ValueError(
            f"Field {path[-1]!r} has shape {shape}, but the image has {size[0]} x {size[1]} "
            "pixels. Masks must be (H, W) or (N, H, W), with the image's size."
        )
    return masks
