"""Annotations give FormatError or what the JSON says, with the masks that pycocotools draws.

The first byte chooses the options. If it is odd, the rest is a file. Otherwise each three bytes
pick a value in a sound file and its replacement, since few mutations of a text leave it JSON.
"""

import contextlib
import copy
import json
import re
import warnings

import numpy as np
from harness import rl, run
from pycocotools import mask as coco_masks
from seeds import COCO, HEIGHT, WIDTH, images

IMAGES = {"1.jpg": next(images("JPEG", ["RGB"])), "2.jpg": b"cannot be decoded"}
NAMES, LEADS_OUT = ("file_name", "coco_url"), re.compile(r"^[/\\]|[/\\]{2}|\.\.|:").search
REMOVE = object()
VALUES = [REMOVE, None, True, 0, -1, 1.5, 2.0, 1 << 31, 1 << 63, 10**400, 1e9, 9e7, -9e7, 1e300]
VALUES += [float("nan"), float("inf"), "", "1", "a", "\0", "\ud800", "a/1.jpg", "a\\2.jpg"]
VALUES += [[], {}, [[]], [0], [0, 0], [[1, 2]], [["a", "b"]], [[None, 1]], [[[1], [2]]], {"a": 1}]
VALUES += [{"counts": [], "size": [0, 5]}, {"counts": [1], "size": [-1, -1]}, {"image_id": 1}]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def edited(edits):
    content = copy.deepcopy(COCO)
    spots = list(places(content))
    for spot, kind, number in zip(edits[:24:3], edits[1::3], edits[2::3], strict=False):
        holder, key = spots[spot % len(spots)]
        value = VALUES[number % len(VALUES)] if kind & 1 else (number - 64) / (1 + kind // 16)
        with contextlib.suppress(LookupError):
            if value is REMOVE:
                del holder[key]
            else:
                holder[key] = copy.deepcopy(value)
    return json.dumps(content).encode()


def stays_inside(content):
    """Whether no image has a name that could lead out of the scratch folder."""
    names = []
    with contextlib.suppress(ValueError, RecursionError):
        json.loads(content, object_hook=lambda r: names.extend(map(r.get, NAMES)) or r)
    return not any(LEADS_OUT(name) for name in names if isinstance(name, str))


def their_mask(given):
    """None for shapes on which pycocotools is slow, or reads out of bounds."""
    if isinstance(given, dict):
        is_sound = given["size"] == [HEIGHT, WIDTH] and isinstance(given["counts"], list)
        return coco_masks.decode(coco_masks.frPyObjects(given, HEIGHT, WIDTH)) if is_sound else None
    if not all(isinstance(p, list) and len(p) > 4 and np.abs(p).max() < 1e4 for p in given):
        return None
    return coco_masks.decode(coco_masks.merge(coco_masks.frPyObjects(given, HEIGHT, WIDTH)))


def compare(sample, annotations):
    name = str(sample["image_id"])
    objects = [a for a in annotations if str(a["image_id"]) in (name, f"{name}.0")]
    assert sample["labels"].tolist() == [float(each["category_id"]) for each in objects]
    assert np.isfinite(sample["boxes"]).all() and np.isfinite(sample.get("keypoints", 0)).all()
    if "masks" in sample:
        masks = np.asarray(sample["masks"])
        part = sample["masks"].flipped(True).cropped(-2, 3, 11, 30, 0).resized(7, 40)
        assert np.asarray(part).max(initial=0) <= 1
        for mask, each in zip(masks, objects, strict=True):
            if sample["image"] == IMAGES["1.jpg"]:
                expected = their_mask(each["segmentation"])
                assert expected is None or np.array_equal(mask, expected), each


def check(data, path):
    choice = sum(data[:1])
    if not stays_inside(content := data[1:] if choice & 1 else edited(data[1:])):
        return
    path.write_bytes(content)
    for name, image in IMAGES.items():
        path.with_name(name).write_bytes(image)
    try:
        source = rl.Coco(path.parent, path, masks=not choice & 2, keypoints=not choice & 4)
    except rl.FormatError as error:
        assert str(path) in str(error)
        return
    read, annotations = source.open_reader().read, json.loads(content).get("annotations") or []
    for index in range(len(source)):
        with contextlib.suppress(rl.FormatError, OSError):
            compare(read(index), annotations)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run(check)
