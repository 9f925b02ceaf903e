"""Detection data at a path on the command line."""

import os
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
    inner = os.path.join(path := os.path.abspath(path), "images")
    images = inner if os.path.isdir(inner) else path
    labels = label_folder(images)
    texts = (name for _, _, names in os.walk(labels) for name in names if name.endswith(".txt"))
    return Yolo(images, keypoints=False) if labels != images and any(texts) else None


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
