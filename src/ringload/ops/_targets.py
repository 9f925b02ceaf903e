"""An image and its targets, which one draw moves together."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ringload._native.image import Image, View
from ringload._native.leaves import Array


class ImageWithTargets(View):
    """An image with its masks and boxes, with the geometric methods of a single image."""

    def __init__(self, images: dict[Any, Image], boxes: dict[Any, Array]) -> None:
        self.images = images
        self.boxes = {key: _as_boxes(key, value) for key, value in boxes.items()}
        (first, self._image), *masks = images.items()
        for key, mask in masks:
            if (mask.width, mask.height) != (self.width, self.height):
                raise ValueError(
                    f"Field {key!r} has {mask.width} x {mask.height} pixels, but {first!r} has "
                    f"{self.width} x {self.height}. Resize each by itself first."
                )

    def size(self) -> tuple[int, int]:
        return self._image.size()

    def crop(self, left: int, top: int, width: int, height: int, fill: Any) -> None:
        for key, image in self.images.items():
            image.crop(left, top, width, height, _fill_for(key, fill))
        self._move_boxes(1, 0, -left, 0, 1, -top)

    def pad(self, left: int, top: int, right: int, bottom: int, mode: str) -> None:
        for image in self.images.values():
            image.pad(left, top, right, bottom, mode)
        self._move_boxes(1, 0, left, 0, 1, top)

    def resize(self, width: int, height: int, filter: str) -> None:
        across, down = width / self.width, height / self.height
        for image in self.images.values():
            image.resize(width, height, filter if image is self._image else "nearest")
        self._move_boxes(across, 0, 0, 0, down, 0)

    def flip(self, horizontal: bool) -> None:
        for image in self.images.values():
            image.flip(horizontal)
        if horizontal:
            self._move_boxes(-1, 0, self.width, 0, 1, 0)
        else:
            self._move_boxes(1, 0, 0, 0, -1, self.height)

    def warp(
        self, matrix: Any, width: int, height: int, filter: str, border: str, fill: Any
    ) -> None:
        for key, image in self.images.items():
            chosen = filter if image is self._image else "nearest"
            image.warp(matrix, width, height, chosen, border, _fill_for(key, fill))
        if self.boxes:
            self._move_boxes(*np.linalg.inv(np.reshape([*matrix, 0, 0, 1], (3, 3))).ravel()[:6])

    def _move_boxes(self, *matrix: float) -> None:
        """Replace each box with the one around its moved corners, as far as it is in the image."""
        for key, boxes in self.boxes.items():
            xs, ys = boxes[:, [0, 2, 0, 2]], boxes[:, [1, 1, 3, 3]]
            moved = self.boxes[key] = np.empty_like(boxes)
            for axis, size in enumerate((self.width, self.height)):
                a, b, shift = matrix[3 * axis : 3 * axis + 3]
                corners = (a * xs + b * ys + shift).clip(0, size)
                moved[:, axis], moved[:, axis + 2] = corners.min(axis=1), corners.max(axis=1)


def _as_boxes(key: Any, boxes: Array) -> Array:
    if boxes.size and boxes.shape[1:] != (4,):
        raise ValueError(f"Field {key!r} has shape {boxes.shape}. Boxes must be (N, 4), as xyxy.")
    keeps_type = boxes.dtype.kind == "f" and boxes.ndim == 2
    return boxes.reshape(-1, 4).astype(boxes.dtype if keeps_type else np.float32)


def _fill_for(key: Any, fill: Any) -> Any:
    return fill.get("image" if key is None else key, 0) if isinstance(fill, Mapping) else fill
