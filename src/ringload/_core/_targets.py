"""How a source or op says which fields of a sample follow its image."""

import contextlib
import operator
from typing import Any, NamedTuple

import numpy as np

Pairs = tuple[tuple[int, int], ...]


class Declaration(NamedTuple):
    """The keys of the fields of each kind. `ops.Targets` says what they mean."""

    image: Any = None
    boxes: tuple[Any, ...] = ()
    masks: tuple[Any, ...] = ()
    keypoints: tuple[Any, ...] = ()
    per_box: tuple[Any, ...] = ()
    ignore: float = 255
    flip_pairs: Pairs | None = None

    @property
    def has_targets(self) -> bool:
        return bool(self.boxes or self.masks or self.keypoints)

    @property
    def ragged(self) -> tuple[str, ...]:
        """The fields that have a row for each box."""
        masks = self.masks if self.boxes else ()
        return tuple(map(str, (*self.boxes, *masks, *self.keypoints, *self.per_box)))


COCO = Declaration("image", ("boxes",), ("masks",), ("keypoints",), ("labels", "iscrowd", "area"))


class CocoBoxes(np.ndarray[Any, Any]):
    """The boxes of a sample that has `COCO`'s fields.

    A loader knows that from its source. This tells ops that get the sample in another way.
    """

    _marks_targets = True


class Upright(bytes):
    """An encoded image whose targets refer to it as its EXIF orientation turns it."""


class AsStored(bytes):
    """An encoded image whose targets refer to it as stored, against its EXIF orientation."""


def checked_pairs(given: Any) -> Pairs | None:
    """The argument `flip_pairs`."""
    if given is None:
        return None
    with contextlib.suppress(TypeError, ValueError):
        pairs = tuple((operator.index(left), operator.index(right)) for left, right in given)
        numbers = [number for pair in pairs for number in pair]
        if len(set(numbers)) == len(numbers) and min(numbers, default=0) >= 0:
            return pairs
    raise ValueError(
        f"flip_pairs must be pairs of different keypoints, such as [(1, 2), (3, 4)], not {given!r}."
    )
