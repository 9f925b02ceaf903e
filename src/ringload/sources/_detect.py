"""The source for a path on the command line."""

import contextlib
import os
from typing import Any

from ringload._errors import FormatError
from ringload.sources._features import Feature
from ringload.sources._folder import EXTENSIONS, ImageFolder
from ringload.sources._list import ListFile
from ringload.sources._tar import TarShards
from ringload.sources._tfrecords import TFRecords

_LIST_ENDINGS = (".txt", ".csv", ".tsv", ".lst")
_SHARD_MARKS = (".tar", ".tgz", ".tfrec", ".record", "part-", "-of-")
_IMAGE_STARTS = (b"\xff\xd8\xff", b"\x89PNG")


def open_path(path: str) -> tuple[Any, bool]:
    """The source, and whether its samples have encoded bytes under "image".

    Shards with images keep only the image, and a label if there is an obvious one.
    """
    if os.path.isdir(path):
        with os.scandir(path) as entries:
            names = [entry.name.lower() for entry in entries if entry.is_file()]
        others = [name for name in names if not name.endswith(EXTENSIONS)]
        # A folder of shards may have a preview, and one of images the archive that they came in.
        if 2 * sum(any(mark in name for mark in _SHARD_MARKS) for name in others) > len(names) and (
            len(os.listdir(path)) < 2 * len(names)
        ):
            return _shards(path)
        try:
            return ImageFolder(path), True
        except FormatError:
            with contextlib.suppress(FormatError):
                return _shards(path)
            if not any(mark in name for name in others for mark in _SHARD_MARKS):
                raise
    elif path.lower().endswith(_LIST_ENDINGS):
        return ListFile(path), True
    return _shards(path)


def _shards(path: str) -> tuple[Any, bool]:
    try:
        first: dict[str, Any] = next(iter(TarShards(path)), {})
    except FormatError:
        if path.endswith((".tar", ".tar.gz", ".tgz")):
            raise
        first = {}
    if first:
        if not (image := _image_field(first)):
            return TarShards(path), False
        label = {"label": "cls"} if "cls" in first else {}
        return TarShards(path, {"image": f"{image};jpg;jpeg;png;webp", **label}), True

    records = TFRecords(path)
    if not (first := next(iter(records), {})):
        raise FormatError(f"There are no records in {path}.")
    if not (image := _image_field(first)):
        return records, False
    features = {"image": Feature((), bytes, name=image)}
    for name, feature in records.features.items():
        if name.endswith("label") and feature.shape == ():
            features.setdefault("label", Feature((), feature.dtype, name=name))
    return TFRecords(path, features), True


def _image_field(sample: dict[str, Any]) -> str | None:
    for name, value in sample.items():
        if isinstance(value, bytes) and (value.startswith(_IMAGE_STARTS) or value[8:12] == b"WEBP"):
            return name
    return None
