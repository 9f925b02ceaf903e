"""The image datasets of torchvision and timm under `DataLoader(native=True)`."""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset, default_collate

from ringload import ops
from ringload._core._datasets import wrapped_datasets
from ringload._core._errors import Origin
from ringload._core._fingerprints import content_of
from ringload._core._indexed import IndexedSource, Reader
from ringload._native.files import read_file
from ringload.integrations._coco_detection import coco_natively, is_wrapped_coco
from ringload.integrations._native import Native, StandIn
from ringload.integrations._open_image import open_image, uses_open_image
from ringload.integrations._torchvision import convert, left_unchanged
from ringload.integrations._unchanged import OnImage
from ringload.ops._lent_index import LendIndex


class _Files(IndexedSource):
    """The `samples` of a folder as (encoded bytes, label). It reads the live list."""

    pure = True

    def __init__(self, folder: Any, rows: Callable[[int], int]) -> None:
        self._folder, self._rows = folder, rows

    def __getitem__(self, index: int) -> tuple[bytes, Any]:
        path, label = self._folder.samples[self._rows(index)]
        return read_file(os.fsencode(path)), label

    def _path(self, index: int) -> str:
        return str(self._folder.samples[self._rows(index)][0])

    def open_reader(self) -> Reader:
        return Reader(self.__getitem__, thread_safe=True)

    def sample_origin(self, index: int) -> Origin:
        return Origin(index, self._path(index))

    def data_fingerprint(self) -> str:
        return ascii(content_of(self._folder))

    def _state_identity(self) -> Iterator[bytes]:
        yield str(len(self._folder.samples)).encode()


@dataclass(frozen=True)
class _Rows:
    subsets: list[Any]

    def __call__(self, index: int) -> int:
        for subset in self.subsets:
            index = subset.indices[index]
        return index


def _as_tensor(pixels: Any) -> Any:
    return torch.from_numpy(pixels) if isinstance(pixels, np.ndarray) else pixels


def _reads_as(dataset: Any, module: str, cls: str) -> bool:
    stock = getattr(getattr(sys.modules.get(module), cls, None), "__getitem__", False)
    return getattr(type(dataset), "__getitem__", None) is stock


def _is_torchvisions_folder(dataset: Any) -> bool:
    stock: Any = sys.modules.get("torchvision.datasets.folder")
    return _reads_as(dataset, "torchvision.datasets.folder", "DatasetFolder") and (
        dataset.loader in (stock.default_loader, stock.pil_loader, open_image)
    )


def _is_timms_folder(dataset: Any) -> bool:
    return (
        _reads_as(dataset, "timm.data.dataset", "ImageDataset")
        and _reads_as(dataset.reader, "timm.data.readers.reader_image_folder", "ReaderImageFolder")
        and dataset.input_img_mode == "RGB"
        and not (dataset.load_bytes or getattr(dataset, "additional_features", None))
    )


def _opens_lazily(dataset: Any) -> bool:
    return any(map(_opens_lazily, wrapped_datasets(dataset))) or uses_open_image(dataset)


def _folder_steps(folder: Any, collate_fn: Any) -> tuple[list[Any], list[Any]]:
    """No steps if the folder's samples would be PIL images."""
    steps, unknown = convert(folder.transform)
    ends_unchanged = (
        steps and isinstance(steps[-1], OnImage) and not vars(steps[-1].fn)["feeds_ops"]
    )
    if not (ends_unchanged or any(isinstance(step, ops.ToCHW) for step in steps)):
        return [], []
    if folder.target_transform:
        steps.append(ops.Map(folder.target_transform, key=1))
    if collate_fn is not default_collate:
        steps.append(ops.Map(_as_tensor, key=0))
    return [ops.Decode(), *steps], unknown


def dataset_natively(dataset: Any, collate_fn: Any) -> Native:
    inner = dataset
    subsets: list[Any] = []
    while type(inner) is Subset:
        inner, subsets = inner.dataset, [*subsets, inner]
    if is_wrapped_coco(inner):
        return coco_natively(dataset, inner, _Rows(subsets))
    is_timms = _is_timms_folder(inner)
    if is_timms or _is_torchvisions_folder(inner):
        steps, unknown = _folder_steps(inner, collate_fn)
        if steps:
            source = (
                StandIn(dataset, _Files(inner.reader, _Rows(subsets)))
                if is_timms
                else _Files(inner, _Rows(subsets))
            )
            # Only PyTorch's own collation is sure to give its types for what user code returns.
            collates = not isinstance(steps[-1], ops.Map)
            return Native(source, steps, collates, left_unchanged(unknown))
    if _opens_lazily(dataset):
        return Native(dataset, [LendIndex()])
    warning = (
        "native=True needs an ImageFolder of torchvision or timm with a transform to tensors, a "
        "wrapped CocoDetection, a Subset of those, or a Hugging Face Dataset. "
        f"This {type(inner).__name__} runs unchanged. If it opens images with Pillow, let it call "
        "ringload.torch.open_image instead."
    )
    return Native(dataset, None, warning=warning)
