"""Detection data at a path on the command line."""

import itertools
import os
import re
from pathlib import Path
from typing import Any

from ringload._core._errors import FormatError
from ringload.sources.detection._coco import Coco
from ringload.sources.detection._stored import annotations_of
from ringload.sources.detection._yolo import Yolo, label_folder
from ringload.sources.io import _remote
from ringload.sources.io._locations import path_or_url, require_existing


def open_detection(path: str, options: dict[str, Any]) -> Coco | Yolo | None:
    """With all that the annotations have. None if the path is something else."""
    if _remote.shown(path).lower().endswith(".json") and not os.path.isdir(path):
        if unknown := options.keys() - {"root"}:
            raise ValueError(
                f"--{min(unknown).replace('_', '-')} is no option of Coco. Leave it out."
            )
        return _coco(path_or_url(path), options.get("root"))
    if options or not os.path.isdir(path):
        return None
    path = os.path.abspath(path)
    if all(os.path.isdir(os.path.join(path, "train", part)) for part in ("images", "labels")):
        raise FormatError(
            f"{path} has YOLO data in several splits. Pass one, such as {path}/train."
        )
    images = inner if os.path.isdir(inner := os.path.join(path, "images")) else path
    if (labels := label_folder(images)) == images:
        return None
    files = list(itertools.islice(Path(labels).rglob("*.txt"), 100))
    return Yolo(images, keypoints=_keypoint_shape(files)) if files else None


def _keypoint_shape(files: list[Path]) -> tuple[int, int] | bool:
    """The lines of poses are equally long, and each third number after the box is a visibility."""
    lines = (line for file in files for line in file.read_bytes().splitlines())
    points = [fields[5:] for fields in map(bytes.split, lines) if len(fields) >= 5]
    lengths, thirds = {len(each) for each in points}, {n for each in points for n in each[2::3]}
    if len(lengths) == 1 and thirds and all(re.fullmatch(rb"[012](\.0*)?", n) for n in thirds):
        return lengths.pop() // 3, 3
    return False


def _coco(file: str, root: str | None) -> Coco:
    if not _remote.is_url(file):
        require_existing(file)
    found = annotations_of(file, _remote.Storage(None, None))
    spans = found.shape_spans
    masks = len(spans) > 0 and bool((spans[:, 1] > spans[:, 0]).all())
    # Where COCO, CVAT, Label Studio and Roboflow keep them.
    folder, split = os.path.dirname(file), os.path.splitext(file)[0].rpartition("_")[2]
    usual = [f"../{split}", f"../images/{split}", "../images", "images", "."]
    folders = [os.path.normpath(os.path.join(folder, each)) for each in usual]
    for images in [root] if root else filter(os.path.isdir, folders):
        try:
            return Coco(images, file, masks, bool(len(found.keypoints)))
        except FormatError:
            if root:
                raise
    raise FormatError(
        f"The images of {_remote.shown(file)} are not beside it. Name them with --root."
    )
