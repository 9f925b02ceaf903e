"""Saying which fields follow the image, and dropping the boxes that have left it."""

import dataclasses
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ringload._core._field_op import Key, Keys, as_tuple
from ringload._core._op import Op, Step
from ringload._core._targets import Declaration, checked_pairs
from ringload._native.rows import Rng
from ringload._native.samples import get_field
from ringload.ops._arguments import as_numbers
from ringload.ops._following import following_step
from ringload.ops._kernel_op import KernelOp
from ringload.ops._scene import Scene
from ringload.ops._target_fields import fields_of

_ROUNDING = 1e-3  # A box at the edge may come back from another format this far outside.


@dataclass(frozen=True)
class Targets(Op):
    """Names the boxes, masks and keypoints that later geometric ops move along with the image.

    Each of the first four arguments is a field's key, or a list of keys. A key is also looked for
    in a dict inside the sample, as in `(image, target)`. `Coco`, `Yolo` and torchvision's
    tv_tensors need no `Targets`.

    Args:
        boxes: Fields of shape (N, 4), as xyxy in pixels. Boxes are clipped to the image.
        masks: Fields of shape (H, W) with a class at each pixel, or (N, H, W) with a mask for each
            box.
        keypoints: Fields of shape (N, K, 3) as x, y and visibility, or (N, K, 2).
        per_box: Other fields with a row for each box, such as labels. A row is dropped with its
            box.
        key: The field of the image, if it is not "image" or item 0.
        ignore: The value that pads an (H, W) mask of integers.
        flip_pairs: The pairs of keypoints that a flip swaps, numbered from 0. For 17 keypoints, the
            default is COCO's pairs.
    """

    boxes: Keys = None
    masks: Keys = None
    keypoints: Keys = None
    per_box: Keys = ()
    _: KW_ONLY
    key: Key = None
    ignore: int = 255
    flip_pairs: Any = None

    pure = _takes_deferred = True

    def __post_init__(self) -> None:
        given = vars(self)
        for name in ("boxes", "masks", "keypoints", "per_box"):
            keys = () if given[name] is None else given[name]
            given[name] = as_tuple(tuple(keys) if isinstance(keys, list) else keys)
        given["flip_pairs"] = checked_pairs(self.flip_pairs)
        if self.per_box and not self.boxes:
            raise ValueError("per_box names fields that are dropped with their boxes. Pass boxes=.")
        if len(as_numbers(self.ignore)) != 1:
            raise ValueError(f"ignore must be a number, not {self.ignore!r}.")

    def _declaration(self) -> Declaration:
        arguments = dataclasses.asdict(self)
        return Declaration(arguments.pop("key"), **arguments)

    def _batch_defaults(self) -> dict[str, Any]:
        names = self._declaration().ragged
        return dict.fromkeys([*names, *(f"1.{name}" for name in names)])

    def draws_randomly(self) -> bool:
        return False

    def make_step(self) -> Step:
        declared = self._declaration()
        keys = {*declared.boxes, *declared.masks, *declared.keypoints, *declared.per_box}

        def check(sample: Any, _: Rng) -> Any:
            get_field(sample, self.key)
            names = [path[-1] for path, _ in fields_of(sample)]
            if missing := keys.difference(names):
                raise LookupError(
                    f"The sample has no field {missing.pop()!r}; its fields are "
                    f"{', '.join(map(repr, names))}. Change Targets to match."
                )
            return sample

        return check


@dataclass(frozen=True)
class SanitizeBoundingBoxes(KernelOp):
    """Drops boxes that are too small or outside the image, along with their per-box fields.

    Crops clip boxes and never drop them, so put this op after the last geometric op.

    Args:
        min_size: The least width and height of a box, in pixels.
        min_area: The least area of a box, in pixels.
        key: The field of the image.
        out: Not supported. Leave it out.
    """

    min_size: float = 1.0
    min_area: float = 1.0

    _wants_upstream = True

    def __post_init__(self) -> None:
        super().__post_init__()
        limits = as_numbers((self.min_size, self.min_area))
        if not limits or min(limits) < 0:
            raise ValueError("min_size and min_area must be numbers of pixels.")
        if self.out is not None:
            raise ValueError("SanitizeBoundingBoxes changes no image, so it takes no out=.")

    def make_step(self) -> Step:
        def sanitize(scene: Scene, _: Rng) -> None:
            boxes = scene.boxes_to_follow()
            sides = boxes[:, 2:] - boxes[:, :2]
            is_sound = (sides >= self.min_size) & (boxes[:, :2] >= -_ROUNDING)
            is_sound &= boxes[:, 2:] - _ROUNDING <= scene.size()
            scene.keep(is_sound.all(axis=1) & (sides.prod(axis=1) >= self.min_area))

        return following_step(self, sanitize)
