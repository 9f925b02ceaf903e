"""The boxes, masks and keypoints of a batch, drawn over its images."""

import colorsys
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from ringload._core._targets import Declaration
from ringload._native.leaves import Array

Target = Mapping[Any, Any]

_GOLDEN, _OPACITY = 0.618, 0.45


def images_and_targets(fields: dict[Any, Any]) -> tuple[Any, list[Target]] | None:
    """Of a batch on the host, in any of the forms that the manual has for detection."""
    if "pixel_values" in fields and isinstance(targets := fields.get("labels"), list):
        return fields["pixel_values"], [*map(_from_detr, targets)]
    images, rest = fields.get("image", fields.get(0)), fields.get(1, fields)
    if images is None:
        return None
    if isinstance(rest, list | tuple):
        return (images, list(rest)) if rest and isinstance(rest[0], Mapping) else None
    if not isinstance(rest, Mapping):
        return None
    columns = {name: each for name, each in rest.items() if isinstance(each, list | np.ndarray)}
    return images, [
        {name: each[row] for name, each in columns.items()} for row in range(len(images))
    ]


def _from_detr(target: Target) -> Target:
    if not {"boxes", "size"} <= target.keys():
        return target
    centres, sides = target["boxes"][:, :2], target["boxes"][:, 2:]
    boxes = np.hstack([centres - sides / 2, centres + sides / 2]) * np.tile(target["size"][::-1], 2)
    return {**target, "boxes": boxes, "labels": target.get("class_labels")}


def _colour(number: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * _GOLDEN % 1, 0.9, 1))


def _arrays(target: Target, keys: tuple[Any, ...]) -> list[Array]:
    return [target[key] for key in keys if isinstance(target.get(key), np.ndarray)]


def has_targets(target: Target, names: Declaration) -> bool:
    return bool(_arrays(target, (*names.boxes, *names.masks, *names.keypoints)))


def annotated(pixels: Array, target: Target, names: Declaration, side: int) -> Image.Image:
    """A picture of at most `side` pixels. Each object has a colour of its own."""
    picture = Image.fromarray(pixels).convert("RGB")
    for masks in _arrays(target, names.masks):
        classes = [each for each in np.unique(masks) if each not in (0, names.ignore)][:32]
        regions = (
            {int(n): masks == n for n in classes} if masks.ndim == 2 else dict(enumerate(masks))
        )
        for number, region in regions.items():
            if region.ndim == 2:
                veil = Image.fromarray(np.where(region, round(255 * _OPACITY), 0).astype(np.uint8))
                picture.paste(_colour(number), (0, 0, *veil.size), veil)
    picture.thumbnail((side, side))
    pen, scale = ImageDraw.Draw(picture), picture.width / pixels.shape[1]
    for boxes in _arrays(target, names.boxes):
        for number, (left, top, right, bottom) in enumerate(boxes.reshape(-1, 4) * scale):
            if left < right and top < bottom:
                pen.rectangle((left, top, right, bottom), outline=_colour(number), width=2)
    for points in _arrays(target, names.keypoints):
        for x, y, *seen in points.reshape(-1, points.shape[-1] or 2) * scale:
            if all(seen):
                pen.ellipse((x - 2, y - 2, x + 2, y + 2), "white", "black")
    return picture
