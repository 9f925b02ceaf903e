"""From a COCO annotation file to flat arrays."""

import gc
import itertools
import json
import re
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ringload._core._errors import FormatError
from ringload._native.leaves import Array
from ringload._native.masks import coordinate
from ringload.sources.detection._shapes import packed_shape

SLACK = 1
"""The pixels by which rounding may put a box outside its image."""


class Annotations(NamedTuple):
    """The images are in the order of their ids, and their objects follow each other.

    An array that ends in `_ends` says where each item's part of another ends, after a first 0.
    """

    facts: dict[str, Any]
    """ "categories", "flip_pairs", "warnings", and by object the "faults" of segmentations."""
    image_ids: Array
    names: Array
    """The file names in UTF-8, each ended by a NUL."""
    sizes: Array
    """Height and width, or 0 if the file does not say."""
    object_ends: Array
    ids: Array
    boxes: Array
    labels: Array
    iscrowd: Array
    shape_spans: Array
    shapes: Array
    keypoint_ends: Array
    keypoints: Array


def some_of(ids: Sequence[Any] | Array) -> str:
    return ", ".join(map(str, ids[:5])) + f" and {len(ids) - 5:,} more" * (len(ids) > 5)


def is_lost(boxes: Array, limits: Any) -> Array:
    """Whether a box has nothing in an image of that width and height, or is no box."""
    low, high = boxes[:, :2], boxes[:, 2:]
    is_sound = (low <= high) & (high >= 0) & (low <= limits) & np.isfinite(low) & np.isfinite(high)
    return ~np.asarray(is_sound.all(axis=1))


class _Shapes:
    """It packs each segmentation as soon as it is parsed, so its floats never pile up."""

    def __init__(self) -> None:
        self.packed = bytearray()

    def __call__(self, record: dict[str, Any]) -> dict[str, Any]:
        if "image_id" in record and (segmentation := record.get("segmentation")):
            start = len(self.packed)
            try:
                self.packed += packed_shape(segmentation)
            except ValueError as error:
                record["fault"] = str(error)
            record["segmentation"] = start // 4, len(self.packed) // 4
            if not record.get("bbox") and "fault" not in record:
                record["bbox"] = _box_around(segmentation, np.frombuffer(self.packed[start:], "i4"))
        return record


def _box_around(segmentation: Any, packed: Array) -> list[float] | None:
    if isinstance(segmentation, list):
        try:  # Packing has not looked at the coordinates of a point or a line.
            points = np.hstack(segmentation).astype(np.float64).reshape(-1, 2)
        except (TypeError, ValueError, OverflowError):
            return None
    else:
        height, ends = packed[0], packed[3:].cumsum()
        starts, stops = ends[:-1:2], ends[1::2] - 1
        first, last = (
            np.stack(np.divmod(at[starts <= stops], height), 1) for at in (starts, stops)
        )
        wraps = first[:, 0] < last[:, 0]
        first[wraps, 1], last[wraps, 1] = 0, height - 1
        points = np.concatenate([first, last + 1])
    return [*points.min(axis=0), *np.ptp(points, axis=0)] if len(points) else None


class _Records:
    """The images, annotations or categories of a file."""

    def __init__(self, file: str, content: dict[str, Any], kind: str) -> None:
        self._file, self._kind = file, kind
        self.all = content.get(kind) or []
        if not (isinstance(self.all, list) and all(type(each) is dict for each in self.all)):
            raise FormatError(
                f'In {file}, "{kind}" is no list of objects. Export it as COCO again.'
            )

    def fault(self, number: int, problem: str) -> FormatError:
        record = self.all[number]
        which = f"the id {record['id']}" if "id" in record else f"the position {number}"
        return FormatError(
            f'In {self._file}, the entry of "{self._kind}" with {which} {problem}. '
            "Correct or remove it."
        )

    def values(self, key: str) -> list[Any]:
        values = [record.get(key) for record in self.all]
        if None in values:
            raise self.fault(values.index(None), f'has no "{key}"')
        return values

    def numbers(
        self, key: str, values: list[Any], dtype: Any, shape: tuple[int, ...] = ()
    ) -> Array:
        def converted(part: list[Any]) -> Array | None:
            try:
                found = np.array(part, dtype)
                if found.dtype.kind == "i" and (found != np.array(part, np.float64)).any():
                    return None  # A fraction was cut off.
            except (TypeError, ValueError, OverflowError):
                return None
            return (
                found.reshape(len(part), *shape) if found.shape[1:] == shape or not part else None
            )

        if (found := converted(values)) is None:
            number = next(n for n, value in enumerate(values) if converted([value]) is None)
            raise self.fault(number, f'has the "{key}" {str(values[number])[:80]}')
        return found


def _plain(given: Any) -> Any:
    """An id. Tools that hold all numbers as floats write 7 as 7.0."""
    return int(given) if type(given) is float and given.is_integer() else given


def _ids(values: list[Any]) -> Array:
    """Integers if all are, and otherwise texts."""
    values = [*map(_plain, values)]
    if all(type(value) is int and abs(value) < 1 << 63 for value in values):
        return np.array(values, np.int64)
    return np.array([str(value)[:256] for value in values])


def _key(image_id: Any) -> str:
    return str(_plain(image_id))


def _mirrored(name: str) -> str:
    sides = {"left": "right", "right": "left", "l": "r", "r": "l"}
    return re.sub(r"left|right|(?<![a-z])[lr](?![a-z])", lambda side: sides[side[0]], name)


def _flip_pairs(skeletons: set[tuple[str, ...]]) -> list[tuple[int, int]] | None:
    """By the keypoints' names, if all categories have the same."""
    if len(skeletons) != 1:
        return None
    names = [re.sub(r"^([LR])(?=[A-Z][a-z])", r"\1_", name).lower() for name in skeletons.pop()]
    numbers = {name: number for number, name in enumerate(names)}
    pairs = [(number, numbers.get(_mirrored(name), -1)) for name, number in numbers.items()]
    return [(left, right) for left, right in pairs if left < right] or None


def _loaded(file: str, content: bytes, shapes: _Shapes) -> dict[str, Any]:
    collects = gc.isenabled()
    gc.disable()  # It would walk through all records again and again, and find no cycle.
    try:
        loaded = json.loads(content, object_hook=shapes, parse_float=coordinate)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{file} is not JSON: {error}. Fetch or export it again.") from None
    finally:
        if collects:
            gc.enable()
    if not (isinstance(loaded, dict) and loaded.get("images")):
        raise FormatError(
            f'{file} lists no "images", as a COCO annotation file does. Pass a file such as '
            "instances_train2017.json, or export the data as COCO."
        )
    return loaded


def _file_names(images: _Records) -> Array:
    names = [each.get("file_name") or each.get("coco_url") for each in images.all]  # As in LVIS.
    for number, name in enumerate(names):
        if not isinstance(name, str) or "\0" in name:
            raise images.fault(number, 'has no "file_name"')
    return np.frombuffer("\0".join([*names, ""]).encode(errors="surrogatepass"), np.uint8)


def _keypoints(objects: _Records, order: Array) -> tuple[Array, Array]:
    """The ends and the points, of the objects in that order."""
    numbers, ends = array("f"), [0]
    for number, record in enumerate(objects.all):
        if points := record.get("keypoints"):
            try:
                numbers.fromlist(points)
            except (TypeError, OverflowError):
                raise objects.fault(number, 'has "keypoints" that are no numbers') from None
            if len(points) % 3:
                raise objects.fault(
                    number, f'has {len(points)} "keypoints" numbers, not 3 for each'
                )
        ends.append(len(numbers) // 3)
    starts, counts = np.array(ends)[order], np.diff(ends)[order]
    new_ends = np.concatenate([[0], counts.cumsum()])
    rows = np.arange(new_ends[-1]) + (starts - new_ends[:-1]).repeat(counts)
    return new_ends, np.array(numbers, np.float32).reshape(-1, 3)[rows]


def _box_warnings(ids: Array, boxes: Array, sizes: Array) -> list[str]:
    limits = np.where(sizes > 0, sizes, np.inf)[:, ::-1]
    lost = is_lost(boxes, limits)
    juts = ((boxes[:, :2] < -SLACK) | (boxes[:, 2:] > limits + SLACK)).any(axis=1) & ~lost
    kinds = [
        (lost, "lie outside their images or have a negative size, so those are bad samples"),
        (juts, "reach outside their images, and are clipped"),
    ]
    return [
        f"the boxes of the annotations {some_of(ids[at])} {say}" for at, say in kinds if at.any()
    ]


def parse(file: str, content: bytes) -> Annotations:
    """`file` names it in messages."""
    loaded = _loaded(file, content, shapes := _Shapes())
    images, objects, categories = (
        _Records(file, loaded, kind) for kind in ("images", "annotations", "categories")
    )
    image_ids = _ids(images.values("id"))
    order = image_ids.argsort(kind="stable")
    images.all, image_ids = [images.all[number] for number in order], image_ids[order]
    rows = {_key(record["id"]): row for row, record in enumerate(images.all)}
    if len(rows) < len(order):
        twice = next(n for n, record in enumerate(images.all) if rows[_key(record["id"])] != n)
        raise images.fault(twice, "is not the only one with that id")
    sides = [(record.get("height") or 0, record.get("width") or 0) for record in images.all]
    sizes = images.numbers("height and width", sides, np.float64, (2,))
    sizes = np.nan_to_num(sizes).clip(0, 1 << 30).astype(np.int32)

    owners = np.array([rows.get(_key(each), -1) for each in objects.values("image_id")], np.int64)
    ids = _ids([record.get("id", number) for number, record in enumerate(objects.all)])
    warnings, strays = [], ids[owners < 0]
    if len(strays):
        warnings.append(
            f"the annotations {some_of(strays)} are left out: their images are not listed"
        )
        objects.all = list(itertools.compress(objects.all, owners >= 0))
        owners, ids = owners[owners >= 0], ids[owners >= 0]
    # The records are read in the order in which they lie in memory, and only arrays are sorted.
    order = owners.argsort(kind="stable")
    boxes = objects.numbers("bbox", objects.values("bbox"), np.float64, (4,))
    boxes[:, 2:] += boxes[:, :2]
    crowds = [record.get("iscrowd") or 0 for record in objects.all]
    spans = [record.get("segmentation") or (0, 0) for record in objects.all]
    keypoint_ends, keypoints = _keypoints(objects, order)
    faults = {n: each["fault"] for n, each in enumerate(objects.all) if "fault" in each}

    numbers = categories.numbers("id", categories.values("id"), np.int64).tolist()
    skeletons = [each.get("keypoints") for each in categories.all]
    named = {tuple(map(str, names)) for names in skeletons if names and isinstance(names, list)}
    facts = {
        "categories": sorted(
            zip(numbers, (str(c.get("name") or "") for c in categories.all), strict=True)
        ),
        "keypoints": max([*map(len, named), int(np.diff(keypoint_ends).max(initial=0))]),
        "flip_pairs": _flip_pairs(named),
        "warnings": warnings + _box_warnings(ids, boxes, sizes[owners]),
        "faults": {
            str(row): faults[order[row]] for row in np.flatnonzero(np.isin(order, [*faults]))
        },
    }
    return Annotations(
        facts,
        image_ids,
        _file_names(images),
        sizes,
        np.searchsorted(owners[order], np.arange(len(image_ids) + 1)),
        ids[order],
        boxes.astype(np.float32)[order],
        objects.numbers("category_id", objects.values("category_id"), np.int64)[order],
        objects.numbers("iscrowd", crowds, np.int64)[order],
        np.array(spans, np.int64).reshape(-1, 2)[order],
        np.frombuffer(shapes.packed, np.int32),
        keypoint_ends,
        keypoints,
    )
