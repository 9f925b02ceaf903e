"""Files in a folder for each class."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from ringload._core._errors import FormatError, printable
from ringload._core._indexed import Reader
from ringload._native.files import FileSamples
from ringload.sources._archives import Archive, split_archive
from ringload.sources._classes import class_names, unicode_remedy
from ringload.sources._labelled_files import LabelledFiles
from ringload.sources._walker import LocalFolder, Tree, Walker
from ringload.sources.io._file_cache import FileCache
from ringload.sources.io._locations import path_or_url, require_existing
from ringload.sources.io._paths import Paths
from ringload.sources.io._remote import Storage, is_url
from ringload.sources.io._remote_files import RemoteFiles, RemoteFolder
from ringload.sources.io._side_files import tally

_TORCHVISIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
EXTENSIONS = (*_TORCHVISIONS, ".apng", ".avif", ".gif", ".jfif", ".jp2", ".jpe", ".pbm", ".pnm")


class NoFiles(FormatError):
    """A folder has no file of the kind."""


class ClassFolders(LabelledFiles):
    """What the folders of images, videos and sounds have in common."""

    _field: ClassVar[str]
    _plural: ClassVar[str]
    """What messages call the files."""
    _extensions: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        classes: Iterable[Any] | None = None,
        allow_empty: bool = False,
        extensions: str | Iterable[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        cache: FileCache | None = None,
    ) -> None:
        given, plural = class_names(classes), self._plural
        endings = self._extensions if extensions is None else _endings(extensions)
        source = f"{self._field.title()}Folder"
        storage = Storage(storage_options, cache)
        tree = tree_at(path_or_url(root), endings, storage)
        walker, root = Walker(tree, endings), tree.root
        groups, loose = walker.groups(), walker.found[""]
        self.labels = None
        self.classes: list[str] = []
        if any(groups.values()):
            self.classes = given or list(groups)
            _check_classes(root, groups, given, allow_empty, plural)
            members = [groups.get(name, []) for name in self.classes]
            self.labels = np.repeat(np.arange(len(members)), [len(group) for group in members])
            names = [name for group in members for name in group]
        elif not loose:
            others = f", only {tally(walker.others)}" if walker.others else ""
            raise NoFiles(
                f"There are no {plural} in {root} or below it{others}. Point {source} at the "
                f"folder that holds them, or pass extensions=. It took {' '.join(endings)}."
            )
        elif given:
            raise FormatError(
                f"The {plural} are directly in {root}, so they have no classes. "
                "Move them into a folder for each, or leave out classes=."
            )
        else:
            names, loose = loose, []
        _report_left_out(source, root, loose, walker.others if extensions is None else [])
        self.paths = Paths(root, os.fsencode("\0".join([*names, ""])), len(names))
        if isinstance(tree, Archive):
            self._files = tree.files(names)
        elif isinstance(tree, RemoteFolder):
            self._files = RemoteFiles(tree, storage, None)
        else:
            self._state_remedy = self._remedy_for(names)

    def _remedy_for(self, names: list[str]) -> str:
        """`_state_remedy`, for local files of these names."""
        return ""

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._samples()(index)

    def _samples(self) -> FileSamples:
        label_of = None if self.labels is None else self.labels.item
        return FileSamples({self._field: self.paths.table(not self._files)}, label_of, self._read())

    def _read(self) -> Callable[[bytes, int], Any] | None:
        """What gives a sample's value, in place of reading a local file."""
        return self._files.open() if self._files else None

    def open_reader(self) -> Reader:
        return Reader(self._samples(), thread_safe=True)


class ImageFolder(ClassFolders):
    """A source of the images in a folder that has a subfolder for each class.

    A sample is `{"image": bytes, "label": int}`. The bytes are the encoded file, for `ops.Decode`.
    In a folder without subfolders, samples have no label.

    Classes and files are in torchvision's order. Links are followed, and names that start with a
    dot are skipped. One warning counts any other files that are left out.

    Args:
        root: A folder or its fsspec URL. It may also be a zip or an uncompressed tar, which is read
            in place. Name a folder inside an archive as in "data.zip/train".
        classes: The class names in the order of their labels, such as the training set's `classes`.
            Their folders may be empty or missing.
        allow_empty: Count a subfolder without images as a class, instead of raising.
        extensions: Take only the files with these endings, in upper or lower case.
        storage_options: Passed to fsspec for URLs, such as credentials.
        cache: A `FileCache` that keeps what is read from URLs on a local disk.

    Attributes:
        paths: The file of each sample.
        labels: The label of each sample as an int64 array, or None without subfolders.
        classes: The class name of each label.

    Raises:
        FormatError: If there are no images, or the subfolders do not fit the classes.
    """

    _field, _plural, _extensions = "image", "images", EXTENSIONS

    def _remedy_for(self, names: list[str]) -> str:
        if all(name.lower().endswith(_TORCHVISIONS) for name in names):
            return ""
        return (
            "If the ringload that saved it took only torchvision's formats, pass "
            f"extensions={_TORCHVISIONS} to ImageFolder. "
        )


def tree_at(root: str, endings: tuple[str, ...], storage: Storage) -> Tree:
    if found := split_archive(root, storage):
        return Archive(*found, endings, storage)
    if is_url(root):
        return RemoteFolder(root, storage)
    require_existing(root)
    return LocalFolder(root)


def _endings(extensions: str | Iterable[str]) -> tuple[str, ...]:
    given = [extensions] if isinstance(extensions, str) else list(extensions)
    # As in torchvision, "_left.png" is an ending too.
    return tuple((name if "." in name or not name else f".{name}").lower() for name in given)


def _check_classes(
    root: str, groups: dict[str, list[str]], given: list[str], allow_empty: bool, plural: str
) -> None:
    known = set(given)
    for name, files in groups.items():
        folder = os.path.join(root, name)
        if given and files and name not in known:
            raise FormatError(
                f"The folder {folder} is not among classes=. "
                + (unicode_remedy(name, given) or "Add it at their end, or move it away.")
            )
        if not (files or given or allow_empty):
            raise FormatError(
                f"The folder {folder} has no {plural}. If it is a class, pass allow_empty=True, "
                "or the training set's classes=. If it is none, remove it: it would shift the "
                "labels."
            )


def _report_left_out(source: str, root: str, loose: list[str], others: list[str]) -> None:
    parts = []
    if loose:
        parts.append(f"{tally(loose)}, for lack of a class: move them into a class's folder")
    if others:
        parts.append(f"{tally(others)}, for their extension: choose others with extensions=")
    if parts:
        message = f"In {printable(root)}, {source} has left out {'. Also '.join(parts)}."
        warnings.warn(message, stacklevel=3)
