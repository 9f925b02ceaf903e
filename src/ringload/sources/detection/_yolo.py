"""Images with a text file of YOLO labels each."""

import functools
import os
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ringload._core._errors import FormatError, printable
from ringload._core._fingerprints import digest_of, file_digest, spread
from ringload._core._indexed import Reader
from ringload._core._masks import Masks
from ringload._core._targets import COCO, CocoBoxes, Upright, checked_pairs
from ringload._native.files import FileSamples, read_file
from ringload._native.leaves import Array
from ringload._native.masks import pack_polygons
from ringload.sources._folder import EXTENSIONS
from ringload.sources._labelled_files import LabelledFiles
from ringload.sources._walker import LocalFolder, Walker
from ringload.sources.detection._images import header_of
from ringload.sources.io._locations import local_path, require_existing
from ringload.sources.io._paths import Paths
from ringload.sources.io._side_files import tally

_SLACK = 0.01
# A keypoint may lie beside the image, and a negative number may stand for a missing one.
_LEAST_POINT, _MOST_POINT = -1e9, 10
_NOT_LABELS = ("classes", "labels", "train", "val", "valid", "test", "README", "LICENSE")


class _Object(NamedTuple):
    """In shares of the image's size."""

    label: int
    box: list[float]
    rest: list[float]
    """Its polygon or its keypoints."""


class Yolo(LabelledFiles):
    """A source of the images in a folder, each with the objects of its YOLO label file.

    A sample has the same fields as a sample of `Coco`, so its boxes are xyxy in pixels. "image_id"
    is the sample's index. An image without a label file has no objects. A photo is turned as its
    EXIF orientation says, as YOLO's trainers do.

    Args:
        images: A local folder, such as "data/images/train".
        labels: The folder of the label files. The default is the images' path with its last
            "images" replaced by "labels", or else the images' own folder.
        masks: Read the lines as polygons, and add the field "masks".
        keypoints: The shape of the keypoints on each line, such as `(17, 3)`. It adds the field
            "keypoints". Pass False if long lines are polygons and you want only their boxes.
        flip_pairs: The pairs of keypoints that a flip swaps. For 17 keypoints, the default is
            COCO's pairs.

    Attributes:
        paths: The image file of each sample.

    Raises:
        FormatError: If there are no images, or no image has a label file.
    """

    labels = None
    _ragged = COCO.ragged

    def __init__(
        self,
        images: str | os.PathLike[str],
        labels: str | os.PathLike[str] | None = None,
        *,
        masks: bool = False,
        keypoints: tuple[int, int] | bool | None = None,
        flip_pairs: Iterable[Iterable[int]] | None = None,
    ) -> None:
        if keypoints and (
            masks or np.shape(keypoints) != (2,) or np.array(keypoints)[1] not in (2, 3)
        ):
            raise ValueError("keypoints= takes a shape such as (17, 3), and excludes masks=True.")
        self._has_masks, self._may_have_polygons = masks, masks or keypoints is False
        self._point_shape = tuple(np.array(keypoints).tolist()) if keypoints else None
        self._targets = COCO._replace(flip_pairs=checked_pairs(flip_pairs))
        root = local_path(images, "Yolo")
        require_existing(root)
        self._folder = label_folder(root) if labels is None else local_path(labels, "Yolo")
        require_existing(self._folder)
        names = _files_below(root, EXTENSIONS)
        if not names:
            raise FormatError(f"There are no images in {root} or below it. Check the path.")
        wanted, texts = set(map(_label_name, names)), _files_below(self._folder, (".txt",))
        if wanted.isdisjoint(texts):
            raise FormatError(
                f"{self._folder} has no label file for any image, such as {_label_name(names[0])}. "
                "Pass one folder of images, such as images/train. If its labels are not in "
                "labels/train, pass their folder as labels=."
            )
        others = (name for name in texts if name not in wanted)
        if strays := [n for n in others if os.path.basename(n).split(".")[0] not in _NOT_LABELS]:
            message = f"In {printable(self._folder)}, {tally(strays)}, have no image in {root}."
            warnings.warn(message, stacklevel=2)
        self._root = root
        self.paths = Paths(root, os.fsencode("\0".join([*names, ""])), len(names))

    def _label_file(self, index: int) -> str:
        return os.path.join(
            self._folder, _label_name(self.paths[index][len(self._root) :].lstrip("/"))
        )

    def data_fingerprint(self) -> str:
        digests = [file_digest(self._label_file(row)) for row in spread(len(self))]
        return digest_of([self.paths.content(None).encode(), ascii(digests).encode()])

    def open_reader(self) -> Reader:
        images = FileSamples({"image": self.paths.table()}, None, None)
        return Reader(functools.partial(self._sample, images), thread_safe=True)

    def _objects(self, file: str) -> list[_Object]:
        try:
            text = read_file(os.fsencode(file)).decode("utf-8-sig", "replace")
        except FileNotFoundError:
            require_existing(self._folder)
            return []
        objects = []
        for number, line in enumerate(text.splitlines(), 1):
            try:
                objects += [self._object(line)] if line.strip() else []
            except ValueError as error:
                raise FormatError(f"Line {number} of {file} {error}.") from None
        return objects

    def _object(self, line: str) -> _Object:
        try:
            label, *numbers = map(float, line.split())
        except ValueError:
            raise ValueError(
                f"is {line[:60]!r}. Save it as UTF-8, as numbers with decimal points and spaces"
            ) from None
        if not (label.is_integer() and 0 <= label < 1 << 31):
            raise ValueError(f"starts with {label:g}. A class must be an integer from 0")
        places, rest = numbers[:4], numbers[4:]
        if self._point_shape:
            if len(rest) != (count := self._point_shape[0] * self._point_shape[1]):
                raise ValueError(
                    f"has {len(numbers) + 1} numbers, not {5 + count}. Check keypoints="
                )
            if not all(_LEAST_POINT <= number <= _MOST_POINT for number in rest):
                raise ValueError(
                    "has a keypoint far outside the image. Give all as shares of its size"
                )
        elif len(numbers) > 4 and not len(numbers) % 2 and self._may_have_polygons:
            places = rest = numbers
        elif len(numbers) == 4 and self._has_masks:
            raise ValueError("is a box, which gives no mask. Pass keypoints=False, not masks=True")
        elif len(numbers) != 4:
            raise ValueError(
                f"has {len(numbers) + 1} numbers. A box has 5. For polygons "
                "pass masks=True, or keypoints=False to get only their boxes. For keypoints pass "
                "their shape, as in keypoints=(17, 3)"
            )
        if not all(-_SLACK <= number <= 1 + _SLACK for number in places):
            raise ValueError("lies outside the image. Give all as shares of its size, from 0 to 1")
        if places is rest:
            xs, ys = numbers[::2], numbers[1::2]
            return _Object(int(label), [min(xs), min(ys), max(xs), max(ys)], rest)
        x, y, width, height = places
        if width < 0 or height < 0:
            raise ValueError("has a negative size. Give a box's centre, then its width and height")
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        return _Object(int(label), box, rest)

    def _sample(self, images: Callable[[int], Any], index: int) -> Any:
        index = range(len(self))[index]
        image, objects = images(index)["image"], self._objects(self._label_file(index))
        header = header_of(image)
        size = header.upright_size if header else (1, 1)  # Such an image cannot be decoded.
        boxes = np.array([each.box for each in objects]).reshape(-1, 4).clip(0, 1) * (size * 2)
        sample = {
            "image": Upright(image) if header and header.orientation > 1 else image,
            "image_id": index,
            "boxes": boxes.astype(np.float32).view(CocoBoxes),
            "labels": np.array([each.label for each in objects], np.int64),
            "iscrowd": np.zeros(len(objects), np.int64),
        }
        if self._has_masks:
            outlines = (np.reshape(each.rest, (-1, 2)) * size for each in objects)
            shapes = [np.frombuffer(pack_polygons([o.ravel().tolist()]), "i4") for o in outlines]
            sample["masks"] = Masks.of_shapes(shapes, *size)
        if self._point_shape:
            given = np.reshape([each.rest for each in objects], (len(objects), *self._point_shape))
            sample["keypoints"] = _keypoints(given, size)
        return sample


def _keypoints(given: Array, size: tuple[int, int]) -> Array:
    points = np.empty((*given.shape[:2], 3), np.float32)
    points[..., :2] = given[..., :2] * size
    is_placed = (given[..., :2] >= 0).all(axis=-1) & given[..., :2].any(axis=-1)
    points[..., 2] = given[..., 2] if given.shape[2] == 3 else 2 * is_placed
    return points


def label_folder(images: str) -> str:
    before, found, after = f"{images}/".rpartition("/images/")
    beside = os.path.normpath(f"{before}/labels/{after}")
    return beside if found and os.path.isdir(beside) else images


def _label_name(image: str) -> str:
    return f"{os.path.splitext(image)[0]}.txt"


def _files_below(folder: str, endings: tuple[str, ...]) -> list[str]:
    found = Walker(LocalFolder(folder), endings).found
    return [os.path.join(inner, name) for inner in sorted(found) for name in found[inner]]
