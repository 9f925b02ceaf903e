"""Four samples as one picture."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ringload._core._errors import StorageError
from ringload._core._masks import Masks
from ringload._core._op import AnyOp, Step, changes_count, name_of
from ringload._core._resources import shortage_behind
from ringload._native import moves
from ringload._native.image import Image, open_array
from ringload._native.layers import Canvas
from ringload._native.leaves import Array, to_tensor
from ringload._native.rows import Rng
from ringload.ops._arguments import as_bounds, as_numbers, check_probability, height_width
from ringload.ops._following import Frame, also_on_clips, scene_maker, with_frame
from ringload.ops._kernel_op import KernelOp
from ringload.ops._scene import Scene

# YOLO keeps a box that has more than this share of its area, and this many pixels a side.
_LEAST_SHARE, _LEAST_SIDE = 0.1, 2
_TRIES = 10


class _Axis(NamedTuple):
    """Along one axis of the output: where the four images meet, and where they all end."""

    low: int
    middle: int
    high: int

    def shown(self, is_after: bool, length: int) -> tuple[int, range]:
        """Where an image of this length starts, and the output pixels that it covers."""
        start = self.middle if is_after else self.middle - length
        return start, range(max(start, self.low), min(start + length, self.high))


class _Tile(NamedTuple):
    """A scene at the output's size, of which only the box shows anything."""

    scene: Scene
    image: Image
    left: int
    top: int
    name: str


@dataclass(frozen=True)
class Mosaic(KernelOp):
    """Makes YOLO's mosaic, in which the sample's image and three others meet at a random point.

    The other three samples are drawn from the whole source and go through the earlier ops too. So
    the source must be indexed, with no `Filter` before this op. A box is dropped if a tenth of it
    or less is left. Fields that do not follow the image keep the sample's own values.

    Args:
        size: The `(height, width)` of the result, or one number for a square.
        scale: The range of the random zoom factor.
        translate: The greatest random shift, as a share of `size`.
        fill: The background's colour: a number, or one for each channel.
        p: The probability of a mosaic. Otherwise the image is fitted to `size` as by `Letterbox`.
        key: The field of the image.
        out: Not supported. The mosaic always replaces the image.
    """

    size: Any
    _: KW_ONLY
    scale: tuple[float, float] = (0.5, 1.5)
    translate: float = 0.1
    fill: Any = 114
    p: float = 1.0

    _wants_upstream = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_probability("Mosaic", self.p)
        self._set_argument("size", height_width(self.size))
        self._set_argument("scale", as_bounds("scale", self.scale, 0.01, 100))
        if len(shift := as_numbers(self.translate)) != 1 or not 0 <= shift[0] < 0.5:
            raise ValueError(f"translate must be from 0 to below 0.5, not {self.translate!r}.")
        if len(self._key_pairs()) > 1 or self.out is not None:
            raise ValueError("Mosaic takes one key and no out=. Name the masks with ops.Targets.")

    def _check_earlier_ops(
        self, earlier: Sequence[AnyOp], own_source: bool, iterable: bool
    ) -> None:
        for op in filter(changes_count, earlier):
            raise ValueError(
                f"Mosaic reads further samples from the source, so it cannot follow {name_of(op)}. "
                "Choose the samples with torch.utils.data.Subset instead, or put Mosaic first."
            )

    def _axis(self, size: int, zoom: float, rng: Rng) -> _Axis:
        """YOLO lays the images out on twice the size, and then zooms about the centre of that."""
        centre = size * rng.uniform(0.5 - self.translate, 0.5 + self.translate)
        middle = centre + zoom * size * rng.uniform(-0.5, 0.5)
        low, high = round(centre - zoom * size), round(centre + zoom * size)
        return _Axis(max(low, 0), round(middle), min(max(high, low + 1), size))

    def make_step(self) -> Step:
        if (others := self._upstream.others) is None:
            raise TypeError(
                "Mosaic reads further samples, so it needs a Loader with an indexed source, such "
                "as Coco, Yolo or a dataset. It cannot run on a stream or on a single sample."
            )
        scene_of = scene_maker(self)
        letterbox = moves.Letterbox(self.size, np.inf, "bilinear", self.fill)
        letterbox.p = 1

        def read(key: Any, draw: int, frame: Frame | None) -> Any:
            if frame is None:
                return others.sample_at(key, Rng(draw))
            if draw not in frame.kept:
                frame.kept[draw] = others.sample_at(key, Rng(draw))
            return with_frame(frame.kept[draw], self._key_pairs()[0][0], frame)

        def other(frame: Frame | None, rng: Rng, tries: int = _TRIES) -> tuple[Scene, str]:
            key = others.random_key(rng)
            name = f"Its mosaic needs {others.origin(key)}"
            try:
                return scene_of(read(key, rng.bits(), frame)), name
            except Exception as error:
                if shortage_behind(error) or isinstance(error, StorageError):
                    raise
                if tries == 1:
                    raise ValueError(f"{name}: {error}") from error
            # A bad sample is reported when its own turn comes.
            return other(frame, rng, tries - 1)

        def step(sample: Any, rng: Rng, frame: Frame | None) -> Any:
            scene = scene_of(sample)
            if not (rng.chance(self.p) and self._lay_out(scene, partial(other, frame), rng)):
                letterbox.apply(scene, rng)
            return scene.written(sample, [self.key])

        return also_on_clips(self, step)

    def _lay_out(self, own: Scene, other: Callable[[Rng], tuple[Scene, str]], rng: Rng) -> bool:
        """Returns False, and leaves the scene as it is, if the draw would not show it."""
        (height, width), zoom = self.size, rng.uniform(*self.scale)
        across, down = self._axis(width, zoom, rng), self._axis(height, zoom, rng)

        def placed(scene: Scene, corner: tuple[bool, ...]) -> Any:
            factor = zoom * min(width / scene.width, height / scene.height)
            size = [max(round(side * factor), 1) for side in scene.size()]
            return size, across.shown(corner[0], size[0]), down.shown(corner[1], size[1])

        # A corner that lies outside the output is not even read.
        sides = [
            [
                is_after
                for is_after in (False, True)
                if axis.shown(is_after, max(self.size) * 100)[1]
            ]
            for axis in (across, down)
        ]
        corners, tiles = list(itertools.product(*sides)), []
        corners.insert(0, corners.pop(rng.below(len(corners))))
        for number, corner in enumerate(corners):
            scene, name = other(rng) if number else (own, "")
            size, (left, columns), (top, rows) = placed(scene, corner)
            if columns and rows:
                scene.resize(size[0], size[1], "bilinear")
                image = _cut(scene, columns.start - left, rows.start - top, len(columns), len(rows))
                scene.crop(-columns.start, -rows.start, width, height, 0)
                tiles.append(_Tile(scene, image, columns.start, rows.start, name))
            elif not number:
                return False
        _join(tiles, self.fill)
        return True


def _areas(boxes: Array) -> Array:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))


def _cut(scene: Scene, left: int, top: int, width: int, height: int) -> Image:
    """Crop it, and drop the boxes of which too little is left."""
    before = _areas(scene.boxes_to_follow()) if scene.boxes else None
    scene.crop(left, top, width, height, 0)
    if before is not None:
        boxes = scene.boxes_to_follow()
        is_large = (boxes[:, 2:] - boxes[:, :2] > _LEAST_SIDE).all(axis=1)
        scene.keep(is_large & (_areas(boxes) > _LEAST_SHARE * before))
    return scene.picture().copy()


def _canvas(tiles: list[_Tile], images: list[Image], fill: Any) -> Canvas:
    (width, height), first = tiles[0].scene.size(), images[0]
    tail = first.interleaved_shape()[2:]
    for tile, image in zip(tiles, images, strict=True):
        if (image.interleaved_shape()[2:], image.dtype) != (tail, first.dtype):
            raise ValueError(
                f"{tile.name}, which has other channels or another type. Decode all in one mode."
            )
    placed = [(image, t.left, t.top, t.name) for t, image in zip(tiles, images, strict=True)]
    return Canvas((height, width, *tail), first.dtype, fill, placed)


def _joined(values: list[Any]) -> Any:
    if isinstance(values[0], list | tuple):
        return [item for value in values for item in value]
    joined = np.concatenate([value for value in values if len(value)] or values[:1])
    return joined if isinstance(values[0], np.ndarray) else to_tensor(joined)


def _join(tiles: list[_Tile], fill: Any) -> None:
    """Make the first tile's scene hold them all."""
    scenes = [tile.scene for tile in tiles]
    own = scenes[0]
    own.picture().start_from(_canvas(tiles, [tile.image for tile in tiles], fill))
    for kind in ("boxes", "keypoints", "per_box"):
        for path in getattr(own, kind):
            getattr(own, kind)[path] = _joined([getattr(scene, kind)[path] for scene in scenes])
    for path, masks in own.masks.items():
        parts: list[Any] = [scene.masks[path] for scene in scenes]
        if isinstance(masks, Masks) and len(masks.shape) == 3:
            own.masks[path] = Masks.joined(parts)
            continue
        images = [
            part if isinstance(part, Image) else open_array(np.asarray(part)) for part in parts
        ]
        for tile, image in zip(tiles, images, strict=True):
            image.crop(tile.left, tile.top, *tile.image.size(), 0)
        canvas = _canvas(tiles, images, own.mask_fill(path, 0))
        own.masks[path] = (
            masks.like(canvas.render()) if isinstance(masks, Masks) else open_array(canvas)
        )
