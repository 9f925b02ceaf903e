"""Images in a folder for each class."""

import os
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from ringload._core._errors import FormatError, printable
from ringload._core._indexed import Reader
from ringload._native.files import FileSamples
from ringload.sources._classes import class_names, unicode_remedy
from ringload.sources._labelled_files import LabelledFiles
from ringload.sources.io._locations import local_path, refuse_loop, require_existing
from ringload.sources.io._paths import Paths
from ringload.sources.io._side_files import tally

_TORCHVISIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
EXTENSIONS = (*_TORCHVISIONS, ".apng", ".avif", ".gif", ".jfif", ".jp2", ".jpe", ".pbm", ".pnm")


class ImageFolder(LabelledFiles):
    """The images below `root`, as `{"image": encoded bytes, "label": int}`.

    Each subfolder is a class, and classes and files are in torchvision's order. Without
    subfolders there are no labels. Names that start with a dot are skipped, and links followed.
    One warning tells of any other files that are left out.

    Args:
        classes: The names in the order of their labels, such as the training set's `classes`.
            Their folders may be empty or missing.
        allow_empty: Count a folder without images as a class.
        extensions: Take only the files that end in one of these, in any case.

    Attributes:
        paths: The file of each sample.
        labels: An int64 array, or None for a flat folder.
        classes: The name of each label.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        classes: Iterable[Any] | None = None,
        allow_empty: bool = False,
        extensions: str | Iterable[str] | None = None,
    ) -> None:
        given, root = class_names(classes), local_path(root, "ImageFolder")
        require_existing(root)
        walker = _Walker(root, _endings(extensions))
        folders, loose = walker.entries("")
        groups = {folder: walker.images_below(folder) for folder in folders}
        self.labels = None
        self.classes: list[str] = []
        if any(groups.values()):
            self.classes = given or folders
            _check_classes(root, groups, given, allow_empty)
            members = [groups.get(name, []) for name in self.classes]
            self.labels = np.repeat(np.arange(len(members)), [len(group) for group in members])
            names = [name for group in members for name in group]
        elif not loose:
            others = f", only {tally(walker.others)}" if walker.others else ""
            raise FormatError(
                f"There are no images in {root} or below it{others}. Point ImageFolder at the "
                f"folder that holds them, or pass extensions=. It took {' '.join(walker.endings)}."
            )
        elif given:
            raise FormatError(
                f"The images are directly in {root}, so they have no classes. "
                "Move them into a folder for each, or leave out classes=."
            )
        else:
            names, loose = loose, []
        _report_left_out(root, loose, walker.others if extensions is None else [])
        self.paths = Paths(root, os.fsencode("\0".join([*names, ""])), len(names))
        if walker.has_further_formats:
            self._state_remedy = (
                "If the ringload that saved it took only torchvision's formats, pass "
                f"extensions={_TORCHVISIONS} to ImageFolder. "
            )

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._samples()(index)

    def _samples(self) -> FileSamples:
        label_of = None if self.labels is None else self.labels.item
        return FileSamples({"image": self.paths.table()}, label_of)

    def open_reader(self) -> Reader:
        return Reader(self._samples(), read_ahead=self.paths.read_ahead)


def _endings(extensions: str | Iterable[str] | None) -> tuple[str, ...]:
    if extensions is None:
        return EXTENSIONS
    given = [extensions] if isinstance(extensions, str) else list(extensions)
    # As in torchvision, "_left.png" is an ending too.
    return tuple((name if "." in name or not name else f".{name}").lower() for name in given)


class _Walker:
    """All names are relative to `root`."""

    def __init__(self, root: str, endings: tuple[str, ...]) -> None:
        self._root, self.endings = root, endings
        self._usual = tuple(ending for ending in endings if ending in _TORCHVISIONS)
        self.others: list[str] = []
        self.has_further_formats = False

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        """The sorted names of the visible subfolders and images."""
        folders, images, others = [], [], []
        with os.scandir(os.path.join(self._root, folder)) as entries:
            for entry in entries:
                if (name := entry.name)[0] == "." or name == "__MACOSX":
                    continue
                if entry.is_dir():
                    folders.append(name)
                elif name.lower().endswith(self._usual):
                    images.append(name)
                elif name.lower().endswith(self.endings):
                    images.append(name)
                    self.has_further_formats = True
                else:
                    others.append(os.path.join(folder, name))
        self.others += sorted(others)
        return sorted(folders), sorted(images)

    def images_below(self, top: str) -> list[str]:
        found = []
        waiting: list[tuple[str, tuple[str, ...]]] = [(top, (os.path.realpath(self._root),))]
        while waiting:
            folder, above = waiting.pop()
            real = refuse_loop(os.path.join(self._root, folder), above)
            folders, images = self.entries(folder)
            found.append((folder, images))
            waiting += [(f"{folder}/{name}", (*above, real)) for name in folders]
        return [f"{folder}/{name}" for folder, images in sorted(found) for name in images]


def _check_classes(
    root: str, groups: dict[str, list[str]], given: list[str], allow_empty: bool
) -> None:
    known = set(given)
    for name, images in groups.items():
        folder = os.path.join(root, name)
        if given and images and name not in known:
            raise FormatError(
                f"The folder {folder} is not among classes=. "
                + (unicode_remedy(name, given) or "Add it at their end, or move it away.")
            )
        if not (images or given or allow_empty):
            raise FormatError(
                f"The folder {folder} has no images. If it is a class, pass allow_empty=True, or "
                "the training set's classes=. If it is none, remove it: it would shift the labels."
            )


def _report_left_out(root: str, loose: list[str], others: list[str]) -> None:
    parts = []
    if loose:
        parts.append(f"{tally(loose)}, for lack of a class: move them into a class's folder")
    if others:
        parts.append(f"{tally(others)}, for their extension: choose others with extensions=")
    if parts:
        message = f"In {printable(root)}, ImageFolder has left out {'. Also '.join(parts)}."
        warnings.warn(message, stacklevel=3)
