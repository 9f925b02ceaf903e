"""Images in a folder for each class."""

import operator
import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from ringload._batch._leaves import Array
from ringload._errors import FormatError, Origin
from ringload._native.files import read_file
from ringload._source import Reader, Source
from ringload.sources._paths import Paths

# torchvision's list, so that both find the same files.
EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


class ImageFolder(Source):
    """The images below `root`, as `{"image": encoded bytes, "label": int}`.

    Each subfolder is a class, and classes and files are in torchvision's order. Without
    subfolders there are no labels. Names that start with a dot are skipped, and links followed.

    Attributes:
        paths: The file of each sample.
        labels: An int64 array, or None for a flat folder.
        classes: The name of each label.
    """

    def __init__(self, root: str | os.PathLike[str]) -> None:
        root = os.path.abspath(os.path.expanduser(root))
        self.classes, loose = _list(root)
        groups = [_walk(root, folder) for folder in self.classes]
        self.labels: Array | None = None
        if any(groups):
            _check_classes(root, self.classes, groups, loose)
            self.labels = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
            names = [name for group in groups for name in group]
        elif loose:
            self.classes, names = [], loose
        else:
            raise FormatError(
                f"There are no images in {root} or below it. Point ImageFolder at the folder that "
                f"holds them; it takes the extensions {' '.join(EXTENSIONS)} in any case."
            )
        self.paths = Paths(root, os.fsencode("\0".join([*names, ""])), len(names))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = operator.index(index)
        image = read_file(self.paths.encoded(index))
        if self.labels is None:
            return {"image": image}
        return {"image": image, "label": self.labels.item(index)}

    def _identity(self) -> Iterator[Any]:
        return self.paths.identity()

    def _reader(self) -> Reader:
        return Reader(
            self.__getitem__,
            lambda index: Origin(index, self.paths[index]),
            read_ahead=self.paths.read_ahead,
        )


def _list(folder: str) -> tuple[list[str], list[str]]:
    """The sorted names of the visible subfolders and images."""
    folders, images = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name[0] == "." or entry.name == "__MACOSX":
                continue
            if entry.is_dir():
                folders.append(entry.name)
            elif entry.name.lower().endswith(EXTENSIONS):
                images.append(entry.name)
    return sorted(folders), sorted(images)


def _walk(root: str, top: str) -> list[str]:
    found: list[tuple[str, list[str]]] = []
    waiting: list[tuple[str, tuple[str, ...]]] = [(top, (os.path.realpath(root),))]
    while waiting:
        folder, above = waiting.pop()
        real = os.path.realpath(os.path.join(root, folder))
        if real in above:
            raise FormatError(
                f"{os.path.join(root, folder)} links back to {real}, which holds it. "
                "Remove the link."
            )
        folders, images = _list(real)
        found.append((folder, images))
        waiting += [(f"{folder}/{name}", (*above, real)) for name in folders]
    return [f"{folder}/{name}" for folder, images in sorted(found) for name in images]


def _check_classes(
    root: str, classes: list[str], groups: list[list[str]], loose: list[str]
) -> None:
    if empty := [name for name, group in zip(classes, groups, strict=True) if not group]:
        raise FormatError(
            f"The folder {os.path.join(root, empty[0])} has no images. As a class it would shift "
            "the labels after it: remove it, or add its images."
        )
    if loose:
        warnings.warn(
            f"{len(loose):,} images directly in {root}, such as {loose[0]}, belong to no class "
            "and are left out. Move them into a class folder.",
            stacklevel=3,
        )
