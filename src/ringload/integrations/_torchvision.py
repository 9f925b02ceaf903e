"""torchvision's transforms and image folders, as ringload's ops and sources."""

import itertools
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Subset, default_collate

from ringload import ops
from ringload._core._errors import Origin
from ringload._core._fingerprints import content_of
from ringload._core._indexed import IndexedSource, Reader
from ringload._core._op import Step, name_of
from ringload._native.files import read_file
from ringload.integrations._native import Native

# The attributes that each transform shares with the op of its name.
_ON_PIXELS = {
    "CenterCrop": "size",
    "ColorJitter": "brightness contrast saturation hue",
    "GaussianBlur": "kernel_size sigma",
    "RandAugment": "num_ops magnitude num_magnitude_bins interpolation fill",
    "RandomCrop": "size padding pad_if_needed fill padding_mode",
    "RandomGrayscale": "p",
    "RandomHorizontalFlip": "p",
    "RandomResizedCrop": "size scale ratio interpolation",
    "RandomRotation": "degrees interpolation expand center fill",
    "RandomVerticalFlip": "p",
    "Resize": "size interpolation max_size",
    "TrivialAugmentWide": "num_magnitude_bins interpolation fill",
}
_TO_TENSOR = ("ToTensor", "PILToTensor", "ToImage")


def _name(transform: Any) -> str:
    """Empty for the user's classes, which may only look like torchvision's."""
    cls = type(transform)
    return cls.__name__ if cls.__module__.startswith("torchvision.transforms") else ""


def _flat(transform: Any) -> list[Any]:
    if _name(transform) == "Compose" or type(transform) is torch.nn.Sequential:
        return [
            part for each in getattr(transform, "transforms", transform) for part in _flat(each)
        ]
    return [] if transform is None else [transform]


def _on_pixels(transform: Any, on_tensors: bool) -> Any:
    """The op for a transform of uint8 pixels, or None."""
    name = _name(transform)
    if name == "RandomApply" and len(transform.transforms) == 1:
        op = _on_pixels(transform.transforms[0], on_tensors)
        return replace(op, p=op.p * transform.p) if hasattr(op, "p") else None
    if name not in _ON_PIXELS:
        return None
    options = {key: getattr(transform, key) for key in _ON_PIXELS[name].split()}
    options = {key: value for key, value in options.items() if value is not None}
    legacy = getattr(options.get("interpolation"), "value", "") == "nearest"
    if on_tensors and "Resize" in name and (legacy or not transform.antialias):
        return None  # torchvision would not resize as Pillow does.
    if "padding" in options and ".v2" in type(transform).__module__:
        left, right, top, bottom = options["padding"]
        options["padding"] = left, top, right, bottom
    try:
        return None if isinstance(options.get("fill"), dict) else getattr(ops, name)(**options)
    except (TypeError, ValueError):
        return None


def _is_unknown(transform: Any) -> bool:
    return _name(transform) not in _TO_TENSOR and _on_pixels(transform, False) is None


def _scales(transform: Any) -> bool:
    name = _name(transform)
    converts = name == "ConvertImageDtype" or (name == "ToDtype" and transform.scale)
    return bool(converts and transform.dtype is torch.float32)


@dataclass(frozen=True)
class _Unchanged:
    """Runs transforms on what they would have been given: a PIL image, or a CHW tensor."""

    transforms: tuple[Any, ...]
    on_tensors: bool
    feeds_ops: bool = False

    @property
    def __name__(self) -> str:
        return ", ".join(map(name_of, self.transforms))

    def __call__(self, pixels: Any) -> Any:
        image = torch.from_numpy(pixels) if self.on_tensors else Image.fromarray(pixels)
        for transform in self.transforms:
            image = transform(image)
        if self.feeds_ops and getattr(image, "mode", None) not in ("RGB", "L"):
            raise TypeError(
                "The ops after it need an RGB or L image. Convert it, or leave out native=True."
            )
        return np.array(image) if isinstance(image, Image.Image) else image


@dataclass(frozen=True)
class _OnImage(ops.Map):
    """`Map` takes no key to mean the whole sample. This takes it to mean the image."""

    def _make_loader_step(self, shared: bool) -> Step:
        return self._on_fields(self._editor(shared))


def _convert(transform: Any) -> tuple[list[Any], list[Any]]:
    """The ops, and the transforms that run unchanged."""
    waiting, unknown = _flat(transform), []
    steps: list[Any] = []
    on_tensors = scaled = False
    while waiting and not scaled:
        name = _name(first := waiting[0])
        if name in _TO_TENSOR and (name == "ToImage" or not on_tensors):
            on_tensors, scaled = True, name == "ToTensor"
        elif on_tensors and _scales(first):
            scaled = True
        elif op := _on_pixels(first, on_tensors):
            steps.append(op)
        elif not on_tensors and any(_name(later) in _TO_TENSOR for later in waiting):
            group = list(itertools.takewhile(_is_unknown, waiting))
            # Only an image transform after it shows that the user's code gives an image.
            if {"", "Lambda"} & {*map(_name, group)} and _name(waiting[len(group)]) in _TO_TENSOR:
                break
            steps.append(_OnImage(_Unchanged(tuple(group), False, True)))
            unknown += group
            del waiting[: len(group) - 1]
        else:
            break
        del waiting[0]
    if scaled:
        normal = waiting.pop(0) if waiting and _name(waiting[0]) == "Normalize" else None
        mean, std = (normal.mean, normal.std) if normal else (0, 1)
        steps.append(ops.Normalize(mean, std, 1 / 255))
    while on_tensors and waiting and _name(waiting[0]) in ("RandomErasing", "ToPureTensor"):
        if _name(erasing := waiting.pop(0)) == "RandomErasing":
            value = "random" if erasing.value is None else erasing.value
            steps.append(ops.RandomErasing(erasing.p, erasing.scale, erasing.ratio, value))
    steps += [ops.ToCHW()] * on_tensors
    if waiting:
        steps.append(_OnImage(_Unchanged(tuple(waiting), on_tensors)))
    return steps, unknown + waiting


def _left_unchanged(unknown: list[Any]) -> str:
    names = ", ".join(map(name_of, unknown))
    return f"These transforms run unchanged, in Python: {names}." if unknown else ""


def from_torchvision(transform: Any) -> list[Any]:
    """The ops for a v1 or v2 transform of PIL images, to follow `Decode()`.

    Transforms that have no op run unchanged, and a warning names them.
    """
    steps, unknown = _convert(transform)
    if unknown:
        warnings.warn(_left_unchanged(unknown), stacklevel=2)
    return steps


class _Files(IndexedSource):
    """A torchvision folder's samples as (encoded bytes, label). It reads the live list."""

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


def folder_natively(dataset: Any, collate_fn: Any) -> Native:
    from torchvision.datasets import folder as stock

    folder = dataset
    subsets: list[Any] = []
    while type(folder) is Subset:
        folder, subsets = folder.dataset, [*subsets, folder]
    plain = getattr(type(folder), "__getitem__", None) is stock.DatasetFolder.__getitem__
    steps, unknown = _convert(folder.transform) if plain else ([], [])
    gives_pil = not any(isinstance(step, ops.ToCHW | _OnImage) for step in steps)
    if not plain or gives_pil or folder.loader not in (stock.default_loader, stock.pil_loader):
        warning = (
            "native=True needs a torchvision ImageFolder, or a Subset of one, with the default "
            "loader and a transform to tensors; or a Hugging Face Dataset. "
            f"This {type(folder).__name__} runs unchanged."
        )
        return Native(dataset, None, warning=warning)
    if folder.target_transform:
        steps.append(ops.Map(folder.target_transform, key=1))
    if collate_fn is not default_collate:
        steps.append(ops.Map(_as_tensor, key=0))
    # Only PyTorch's own collation is sure to give its types for what the user's code returns.
    collates = not isinstance(steps[-1], ops.Map)
    source = _Files(folder, _Rows(subsets))
    return Native(source, [ops.Decode(), *steps], collates, _left_unchanged(unknown))
