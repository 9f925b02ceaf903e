"""torchvision's `CocoDetection` in its v2 wrapper, under `DataLoader(native=True)`."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from ringload import ops
from ringload._core._errors import Origin
from ringload._core._indexed import IndexedSource, Reader
from ringload._core._masks import Masks
from ringload._core._op import name_of
from ringload._native.files import read_file
from ringload.integrations._native import Native, StandIn
from ringload.integrations._torchvision import Conversion, left_unchanged
from ringload.sources.detection._images import header_of, quick_size
from ringload.sources.detection._shapes import packed_shape, shape_for

_OWN_KEYS = ("image_id", "boxes", "masks", "labels")
_COPIED_KEYS = ("segmentation", "area", "iscrowd", "bbox", "category_id")


def is_wrapped_coco(dataset: Any) -> bool:
    wrapping = sys.modules.get("torchvision.tv_tensors._dataset_wrapper")
    if not (wrapping and isinstance(dataset, wrapping.VisionDatasetTVTensorWrapper)):
        return False
    stock, inner = wrapping.datasets.CocoDetection, type(dataset._dataset)
    methods = ("__getitem__", "_load_image", "_load_target")
    return all(getattr(inner, name, None) is getattr(stock, name) for name in methods)


class _Files(IndexedSource):
    """The wrapper's samples, with encoded bytes for the image and masks that are not drawn yet."""

    def __init__(self, wrapped: Any, rows: Callable[[int], int]) -> None:
        self._wrapped, self._rows = wrapped, rows

    def _id_and_path(self, index: int) -> tuple[Any, str]:
        coco = self._wrapped._dataset
        image_id = coco.ids[self._rows(index)]
        return image_id, os.path.join(coco.root, coco.coco.imgs[image_id]["file_name"])

    def sample_origin(self, index: int) -> Origin:
        image_id, path = self._id_and_path(index)
        return Origin(index, path, f"image id {image_id}")

    def open_reader(self) -> Reader:
        return Reader(self._sample, thread_safe=True)

    def _sample(self, index: int) -> tuple[bytes, dict[str, Any]]:
        image_id, path = self._id_and_path(index)
        data, objects = read_file(os.fsencode(path)), self._wrapped._dataset._load_target(image_id)
        if not objects:
            return data, {"image_id": image_id}
        size = quick_size(data) or getattr(header_of(data), "size", (1, 1))
        keys = self._wrapped._target_keys or ("image_id", "boxes", "labels")
        wanted = [key for key in (*_OWN_KEYS, *_COPIED_KEYS) if keys == "all" or key in keys]
        return data, {key: _field(key, image_id, objects, size) for key in wanted}


def _field(key: str, image_id: Any, objects: list[Any], size: tuple[int, int]) -> Any:
    if key == "boxes":
        boxes = torch.tensor([each["bbox"] for each in objects])
        boxes[:, 2:] += boxes[:, :2]
        tv_tensors = sys.modules["torchvision.tv_tensors"]
        return tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=size[::-1])
    if key == "masks":
        return Masks.of_shapes([_shape(each, size) for each in objects], *size, is_tv_tensor=True)
    if key == "labels":
        return torch.tensor([each["category_id"] for each in objects])
    return image_id if key == "image_id" else [each[key] for each in objects if key in each]


def _shape(annotation: dict[str, Any], size: tuple[int, int]) -> Any:
    try:
        return shape_for(np.frombuffer(packed_shape(annotation["segmentation"]), "i4"), *size)
    except ValueError as error:
        raise ValueError(f"The annotation {annotation['id']} is wrong: {error}.") from None


@dataclass(frozen=True)
class _Rest:
    """Gives the image torchvision's type for it, and runs the transforms that are left."""

    image_type: str
    transforms: tuple[Any, ...]

    @property
    def __name__(self) -> str:
        return ", ".join(map(name_of, self.transforms)) or "to tensors"

    def __call__(self, sample: tuple[Any, Any]) -> Any:
        pixels, target = sample
        image: Any = (
            Image.fromarray(pixels) if self.image_type == "PIL" else torch.from_numpy(pixels)
        )
        if self.image_type == "Image":
            image = sys.modules["torchvision.tv_tensors"].Image(image)
        result = image, target
        for transform in self.transforms:
            result = transform(*result)
        return result


def coco_natively(dataset: Any, wrapped: Any, rows: Callable[[int], int]) -> Native:
    if wrapped.transform is not None or wrapped.target_transform is not None:
        warning = "native=True needs transforms= of CocoDetection. This one runs unchanged."
        return Native(dataset, None, warning=warning)
    made = Conversion(wrapped.transforms, has_targets=True)
    steps = [ops.Decode(), *made.steps, ops.Map(_Rest(made.image_type, tuple(made.waiting)))]
    source = StandIn(dataset, _Files(wrapped, rows))
    return Native(source, steps, False, left_unchanged(made.unknown()))
