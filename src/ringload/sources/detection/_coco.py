"""Images with a COCO annotation file."""

import functools
import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ringload._core._errors import FormatError, Origin, printable
from ringload._core._fingerprints import digest_of, spread
from ringload._core._indexed import Reader
from ringload._core._masks import Masks
from ringload._core._targets import COCO, AsStored, CocoBoxes, Upright, checked_pairs
from ringload._native.files import FileSamples
from ringload._native.leaves import Array
from ringload.sources._archives import Archive, is_visible
from ringload.sources._folder import EXTENSIONS, tree_at
from ringload.sources._labelled_files import LabelledFiles
from ringload.sources._walker import Tree
from ringload.sources.detection._images import header_of, may_have_exif, quick_size
from ringload.sources.detection._parsing import Annotations, is_lost
from ringload.sources.detection._shapes import shape_for
from ringload.sources.detection._stored import annotations_of
from ringload.sources.io import _remote
from ringload.sources.io._file_cache import FileCache
from ringload.sources.io._locations import path_or_url, require_existing
from ringload.sources.io._paths import Paths
from ringload.sources.io._remote_files import RemoteFiles, RemoteFolder


class Coco(LabelledFiles):
    """A source of the images of a COCO annotation file, each with its objects.

    The samples are in the order of the image ids. For an image with N objects, where N may be 0, a
    sample has these fields:

    - "image": the encoded file as bytes, for `ops.Decode`.
    - "image_id": the id in the annotation file.
    - "boxes": (N, 4) float32, as left, top, right and bottom in pixels (xyxy).
    - "labels": (N,) int64, the category ids.
    - "iscrowd": (N,) int64.

    Geometric ops move the boxes with the image. In a batch, each per-box field is a list with an
    array for each image. The file is parsed once on each machine, and the result is cached.

    Args:
        images: The folder of the images, its URL, or a zip.
        annotations: The JSON file, or its URL.
        masks: Add the field "masks": (N, H, W) uint8 of 0 and 1.
        keypoints: Add the field "keypoints": (N, K, 3) float32, as x, y and visibility.
        crowds: With False, the objects that are marked `iscrowd` are left out.
        flip_pairs: The pairs of keypoints that a flip swaps, such as `[(1, 2), (3, 4)]`. By
            default, left and right keypoints are paired by their names.
        storage_options: Passed to fsspec for URLs, such as credentials.
        cache: A `FileCache` that keeps what is read from URLs on a local disk.

    Attributes:
        paths: The image file of each sample.
        categories: A dict from each category id to its name.

    Raises:
        FormatError: If the file is damaged, or lacks the masks or keypoints that you ask for.
    """

    labels = None
    _ragged = COCO.ragged

    def __init__(
        self,
        images: str | os.PathLike[str],
        annotations: str | os.PathLike[str],
        masks: bool = False,
        keypoints: bool = False,
        *,
        crowds: bool = True,
        flip_pairs: Iterable[Iterable[int]] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        cache: FileCache | None = None,
    ) -> None:
        self._has_masks, self._has_keypoints, self._has_crowds = masks, keypoints, crowds
        self._file = path_or_url(annotations)
        self._storage = _remote.Storage(storage_options, cache)
        if not _remote.is_url(self._file):
            require_existing(self._file)
            if os.path.isdir(self._file):
                raise FormatError(f"{self._file} is a folder. Pass the images, then the JSON file.")
        tree = tree_at(path_or_url(images), EXTENSIONS, self._storage)
        found, shown = self._annotations, _remote.shown(self._file)
        self._digest = _digest(found)
        if len(found.ids) and masks and not (len(found.shapes) or found.facts["faults"]):
            raise FormatError(f"{shown} has no segmentations. Leave out masks=True.")
        if keypoints and not found.facts["keypoints"]:
            raise FormatError(f"{shown} has no keypoints. Pass the file that has them.")
        for warning in found.facts["warnings"]:
            warnings.warn(printable(f"In {shown}, {warning}."), stacklevel=2)
        pairs = found.facts["flip_pairs"] if flip_pairs is None else flip_pairs
        self._targets = COCO._replace(flip_pairs=checked_pairs(pairs))
        self.categories: dict[int, str] = dict(found.facts["categories"])

        names = _names_below(tree, found, shown)
        try:
            self.paths = Paths(tree.root, os.fsencode("\0".join([*names, ""])), len(names))
        except UnicodeEncodeError as error:
            at = error.object.count("\0", 0, error.start)
            raise FormatError(
                f"In {shown}, the image {found.image_ids[at]} is called {names[at]!a}, which no "
                "file can be. Correct or remove it."
            ) from None
        if isinstance(tree, RemoteFolder):
            self._files = RemoteFiles(tree, self._storage, None)
        elif isinstance(tree, Archive):
            if (
                row := next((n for n, name in enumerate(names) if name not in tree), None)
            ) is not None:
                raise FormatError(
                    f"{tree.root} lacks {names[row]}, the image {found.image_ids[row]} of {shown}. "
                    "Add it, or unpack the archive and pass on_error to the loader."
                )
            self._files = tree.files(names)

    @functools.cached_property
    def _annotations(self) -> Annotations:
        found = annotations_of(self._file, self._storage)
        if "_digest" in vars(self) and _digest(found) != self._digest:
            raise FormatError(f"{_remote.shown(self._file)} has changed. Make a new source.")
        return found

    def __getstate__(self) -> dict[str, Any]:
        """Another process maps the same file."""
        return {name: value for name, value in vars(self).items() if name != "_annotations"}

    @property
    def image_ids(self) -> Array:
        """The image id of each sample, as an array."""
        return self._annotations.image_ids

    @property
    def sizes(self) -> Array:
        """A row of height and width for each sample, as the file states them, or else 0."""
        return self._annotations.sizes

    def sample_origin(self, index: int) -> Origin:
        place = f"image id {self.image_ids[index]}"
        return Origin(index, _remote.shown(self.paths[index]), place)

    def data_fingerprint(self) -> str:
        return self._digest

    def open_reader(self) -> Reader:
        files, found = self._files, self._annotations
        read = files.open() if files else None
        images = FileSamples({"image": self.paths.table(not files)}, None, read)
        return Reader(functools.partial(self._sample, images, found), thread_safe=True)

    def _sample(self, images: Callable[[int], Any], found: Annotations, index: int) -> Any:
        index = range(len(self))[index]
        image, size = _fitted(images(index)["image"], found.sizes[index])
        rows = np.arange(*found.object_ends[index : index + 2])
        if not self._has_crowds:
            rows = rows[found.iscrowd[rows] == 0]
        boxes, limits = found.boxes[rows], size or (np.inf, np.inf)
        for row in rows[is_lost(boxes, limits)]:
            x, y, right, bottom = found.boxes[row].tolist()
            box = f"[{x:g}, {y:g}, {right - x:g}, {bottom - y:g}]"
            raise self._fault(row, f"its box {box} lies outside the image, or has a negative size")
        sample = {
            "image": image,
            "image_id": found.image_ids.item(index),
            "boxes": boxes.clip(0, np.array(limits * 2, np.float32)).view(CocoBoxes),
            "labels": found.labels[rows],
            "iscrowd": found.iscrowd[rows],
        }
        if self._has_masks:
            width, height = size or (1, 1)  # Only for an image that cannot be decoded.
            shapes = [self._shape(row, width, height) for row in rows.tolist()]
            sample["masks"] = Masks.of_shapes(shapes, width, height)
        if self._has_keypoints:
            points = sample["keypoints"] = np.zeros((len(rows), found.facts["keypoints"], 3), "f4")
            for own, row in zip(points, rows, strict=True):
                given = found.keypoints[slice(*found.keypoint_ends[row : row + 2])]
                own[: len(given)] = given
            for row in rows[~np.isfinite(points).all(axis=(1, 2))]:
                raise self._fault(row, "a keypoint is infinite or not a number")
        return sample

    def _shape(self, row: int, width: int, height: int) -> Array:
        found = self._annotations
        try:
            return shape_for(found.shapes[slice(*found.shape_spans[row])], width, height)
        except ValueError as error:
            raise self._fault(row, found.facts["faults"].get(str(row), error)) from None

    def _fault(self, row: int, problem: object) -> FormatError:
        return FormatError(
            f"The annotation {self._annotations.ids[row]} of {_remote.shown(self._file)} is wrong: "
            f"{problem}. Correct or remove it."
        )


def _digest(found: Annotations) -> str:
    arrays = found.image_ids, found.object_ends, found.boxes, found.labels
    return digest_of(array.tobytes() for array in arrays)


def _fitted(image: bytes, stated: Array) -> tuple[bytes, tuple[int, int] | None]:
    """The image as its annotations see it, and its width and height."""
    height, width = stated.tolist()
    size = None if may_have_exif(image) else quick_size(image)
    if size and (size == (width, height) or not (width and height)):
        return image, size
    if (header := header_of(image)) is None:
        return image, (width, height) if width and height else None
    if header.size == (width, height) or not (width and height):
        return image if header.upright_size == header.size else AsStored(image), header.size
    if header.upright_size == (width, height):  # Labelling tools show a photo upright.
        return Upright(image), (width, height)
    raise FormatError(
        f"The image has {header.size[0]} x {header.size[1]} pixels, but its annotations are for "
        f"{width} x {height}. Use the images that were annotated, or scale the annotations."
    )


def _names_below(tree: Tree, found: Annotations, file: str) -> list[str]:
    """Exports often keep the folders of another machine. The fewest are taken off that will do."""
    given = found.names.tobytes().decode(errors="surrogatepass").replace("\\", "/").split("\0")[:-1]
    given = [re.sub(r"^\w+://|\?.*", "", name) if "://" in name else name for name in given]
    if isinstance(tree, RemoteFolder):
        return given
    holds = (
        tree.__contains__
        if isinstance(tree, Archive)
        else lambda name: os.path.isfile(os.path.join(tree.root, name))
    )
    probes, folder = [given[row].split("/") for row in spread(len(given))], ""
    for _ in range(3):  # A zip, or CVAT, may put a lone folder around the images.
        for kept in range(deepest := max(map(len, probes)), 0, -1):
            if not any(holds(folder + "/".join(parts[-kept:])) for parts in probes):
                continue
            if kept == deepest:
                return [folder + name for name in given]
            names = [folder + "/".join(name.split("/")[-kept:]) for name in given]
            if len(set(names)) == len(set(given)):
                return names
        if len(inside := [*filter(is_visible, tree.entries(folder)[0])]) != 1:
            break
        folder += f"{inside[0]}/"
    raise FormatError(
        f"The images of {file} are not in {tree.root}: the image {found.image_ids[0]}, for one, is "
        f"{given[0]}. Pass the folder from which such names start."
    )
