"""An image and its targets, which one draw moves together."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ringload._core._masks import Masks
from ringload._native.effects import Warp
from ringload._native.image import Image, View, as_image
from ringload._native.leaves import Array, tv_kind
from ringload._native.samples import get_field, set_field
from ringload.ops._target_fields import (
    Path,
    TargetFields,
    read_boxes,
    read_keypoints,
    read_masks,
    with_field,
    written_boxes,
    written_keypoints,
)

_PERSON_POINTS = 17
_PERSON_PAIRS = tuple((left, left + 1) for left in range(1, _PERSON_POINTS, 2))


class Scene(View):
    """It has the geometric methods of a single image. An op makes one for each sample.

    The first of `keys` is the image. The others are resampled by nearest, and share its fill.
    """

    def __init__(self, sample: Any, keys: Sequence[Any], fields: TargetFields) -> None:
        self.fields = fields
        self.images = {key: as_image(get_field(sample, key)).copy() for key in keys}
        (first, self._image), *others = self.images.items()
        for key, other in others:
            if other.size() != self.size():
                raise ValueError(
                    f"Field {key!r} has {other.width} x {other.height} pixels, but {first!r} has "
                    f"{self.width} x {self.height}. Resize each by itself first."
                )
        self.boxes = {path: read_boxes(path, value) for path, value in fields.boxes.items()}
        self.keypoints = {p: read_keypoints(p, value) for p, value in fields.keypoints.items()}
        self.masks = {
            path: read_masks(path, value, self.size())
            for path, value in fields.masks.items()
            if not (len(path) == 1 and path[0] in keys)
        }
        self.per_box = dict(fields.per_box)

    def written(self, sample: Any, outs: Sequence[Any]) -> Any:
        """The sample with all that has changed. `outs` are the keys for the images."""
        for key, image in zip(outs, self.images.values(), strict=True):
            sample = set_field(sample, key, image)
        size, fields = self.size(), self.fields
        changed: dict[Path, Any] = {**self.masks, **self.per_box}
        for path, boxes in self.boxes.items():
            changed[path] = written_boxes(boxes, fields.boxes[path], size)
        for path, points in self.keypoints.items():
            changed[path] = written_keypoints(points, fields.keypoints[path], size)
        for path, value in changed.items():
            sample = with_field(sample, path, value)
        return sample

    def size(self) -> tuple[int, int]:
        return self._image.size()

    def picture(self) -> Image:
        return self._image

    def mask_fill(self, path: Path, fill: Any) -> Any:
        masks = self.masks[path]
        is_semantic = isinstance(masks, Image) or len(masks.shape) == 2
        default = self.fields.declared.ignore if is_semantic and masks.dtype.kind in "iu" else 0
        return (
            named_fill(fill, (path[-1], "Mask"), default) if isinstance(fill, Mapping) else default
        )

    def _pictures(self, fill: Any = 0) -> Iterator[tuple[Image, Any]]:
        """All that are images, each with its own fill."""
        for key, image in self.images.items():
            names = ("image", "video", "Image") if key is None else (key, "Image")
            yield image, named_fill(fill, names, 0) if isinstance(fill, Mapping) else fill
        for path, masks in self.masks.items():
            if isinstance(masks, Image):
                yield masks, self.mask_fill(path, fill)

    def _stacks(self) -> list[tuple[Path, Masks]]:
        return [(path, masks) for path, masks in self.masks.items() if isinstance(masks, Masks)]

    def crop(self, left: int, top: int, width: int, height: int, fill: Any) -> None:
        for image, level in self._pictures(fill):
            image.crop(left, top, width, height, level)
        for path, masks in self._stacks():
            self.masks[path] = masks.cropped(left, top, width, height, self.mask_fill(path, fill))
        self._move(1, 0, -left, 0, 1, -top)

    def pad(self, left: int, top: int, right: int, bottom: int, mode: str) -> None:
        for image, _ in self._pictures():
            image.pad(left, top, right, bottom, mode)
        for path, masks in self._stacks():
            self.masks[path] = masks.padded(left, top, right, bottom, mode)
        self._move(1, 0, left, 0, 1, top)

    def resize(self, width: int, height: int, filter: str) -> None:
        across, down = width / self.width, height / self.height
        for image, _ in self._pictures():
            image.resize(width, height, filter if image is self._image else "nearest")
        for path, masks in self._stacks():
            self.masks[path] = masks.resized(width, height)
        self._move(across, 0, 0, 0, down, 0)

    def flip(self, horizontal: bool) -> None:
        for image, _ in self._pictures():
            image.flip(horizontal)
        for path, masks in self._stacks():
            self.masks[path] = masks.flipped(horizontal)
        # As in torchvision, a keypoint names a pixel, while a box lies between pixels.
        if horizontal:
            self._move_boxes(-1, 0, self.width, 0, 1, 0)
            self._move_keypoints(-1, 0, self.width - 1, 0, 1, 0, hides=False)
        else:
            self._move_boxes(1, 0, 0, 0, -1, self.height)
            self._move_keypoints(1, 0, 0, 0, -1, self.height - 1, hides=False)
        for path, points in self.keypoints.items():
            self.keypoints[path] = points[..., self._mirror_order(path), :]

    def _mirror_order(self, path: Path) -> list[int]:
        points, pairs = self.keypoints[path], self.fields.declared.flip_pairs
        order = list(range(points.shape[-2]))
        if pairs is None and len(order) == _PERSON_POINTS:
            pairs = _PERSON_PAIRS
        if not points.size or (pairs is None and tv_kind(type(self.fields.keypoints[path]))):
            return order
        if pairs is None or max(map(max, pairs), default=0) >= len(order):
            raise ValueError(
                f"A flip must swap left and right among the {len(order)} keypoints of "
                f"{path[-1]!r}. Number the pairs from 0, as in flip_pairs=[(1, 2), (3, 4)], for "
                "the source or ops.Targets. If there are none, pass flip_pairs=[]."
            )
        for left, right in pairs:
            order[left], order[right] = right, left
        return order

    def warp(
        self, matrix: Any, width: int, height: int, filter: str, border: str, fill: Any
    ) -> None:
        for image, level in self._pictures(fill):
            chosen = filter if image is self._image else "nearest"
            image.warp(matrix, width, height, chosen, border, level)
        for path, masks in self._stacks():

            def warped(mask: Array, level: Any = self.mask_fill(path, fill)) -> Array:  # noqa: B008
                return Warp(mask, matrix, width, height, "nearest", border, level).render()

            self.masks[path] = masks.changed(warped, width, height)
        if self.boxes or self.keypoints:
            self._move(*np.linalg.inv(np.reshape([*matrix, 0, 0, 1], (3, 3))).ravel()[:6])

    def _move(self, *matrix: float) -> None:
        self._move_boxes(*matrix)
        self._move_keypoints(*matrix, hides=True)

    def _move_boxes(self, *matrix: float) -> None:
        """Replace each box with the one around its moved corners, as far as it is in the image."""
        for path, boxes in self.boxes.items():
            xs, ys = boxes[:, [0, 2, 0, 2]], boxes[:, [1, 1, 3, 3]]
            moved = self.boxes[path] = np.empty_like(boxes)
            for axis, size in enumerate(self.size()):
                a, b, shift = matrix[3 * axis : 3 * axis + 3]
                corners = (a * xs + b * ys + shift).clip(0, size)
                moved[:, axis], moved[:, axis + 2] = corners.min(axis=1), corners.max(axis=1)

    def _move_keypoints(self, *matrix: float, hides: bool) -> None:
        """One that is not visible, or has left the image, is (0, 0, 0), as in COCO."""
        rows = np.reshape(matrix, (2, 3))
        for points in self.keypoints.values():
            places = points[..., :2] = points[..., :2] @ rows[:, :2].T + rows[:, 2]
            if points.shape[-1] == 3:
                # A flip may have put one at the edge up to a pixel outside.
                is_outside = ((places < -1) | (places > self.size())).any(axis=-1)
                points[(points[..., 2] == 0) | (is_outside & hides)] = 0

    def _first_boxes(self) -> Path:
        if not self.boxes:
            raise LookupError(
                "The sample has no boxes. Name their field before this op, as in "
                'ops.Targets(boxes="boxes").'
            )
        return next(iter(self.boxes))

    def boxes_to_follow(self) -> Array:
        """Those of the first field, as float64."""
        return self.boxes[self._first_boxes()].astype(np.float64)

    def crop_by_centres(self, left: int, top: int, width: int, height: int) -> None:
        """A box whose centre is cropped away becomes all zeros."""
        boxes = self.boxes_to_follow()
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2 - (left, top)
        self.crop(left, top, width, height, 0)
        is_outside = ((centres <= 0) | (centres >= (width, height))).any(axis=1)
        self.boxes[self._first_boxes()][is_outside] = 0

    def keep(self, is_kept: Array) -> None:
        """Drop the other boxes, with their rows of all per-box fields."""
        first, rows = self._first_boxes(), np.flatnonzero(is_kept)
        counts = {path: len(value) for path, value in self.per_box.items()}
        declared = self.fields.declared
        shapes = [(path, each.shape, declared.keypoints) for path, each in self.keypoints.items()]
        shapes += [(path, each.shape, declared.masks) for path, each in self._stacks()]
        # A tv_tensor need not belong to the boxes. A mask from an image file is (1, H, W), for one.
        counts |= {
            path: shape[0]
            for path, shape, is_declared in shapes
            if len(shape) == 3 and (is_declared or shape[0] == len(is_kept))
        }
        for path, count in counts.items():
            if count != len(is_kept):
                raise ValueError(
                    f"Field {path[-1]!r} has {count} rows, but there are {len(is_kept)} boxes. "
                    "Where your code drops a box, drop its row of each such field."
                )
        if len(rows) == len(is_kept):
            return
        self.boxes[first] = self.boxes[first][rows]
        for path in counts:
            if isinstance(masks := self.masks.get(path), Masks):
                self.masks[path] = masks.kept(rows)
            elif path in self.keypoints:
                self.keypoints[path] = self.keypoints[path][rows]
            elif isinstance(values := self.per_box[path], list | tuple):
                self.per_box[path] = [values[row] for row in rows]
            else:
                self.per_box[path] = values[rows]


def named_fill(fills: Mapping[Any, Any], names: tuple[Any, ...], default: Any) -> Any:
    return next((fills[name] for name in (*names, "others") if name in fills), default)
