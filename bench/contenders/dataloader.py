"""PyTorch's DataLoader with torchvision's transforms, on whichever Pillow is first on the path."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageFilter
import PIL.ImageOps
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset, default_collate
from torchvision import transforms, tv_tensors
from torchvision.datasets import CocoDetection, ImageFolder, wrap_dataset_for_transforms_v2
from torchvision.transforms import v2

from workloads import (
    CIFAR_MEAN_BGR,
    COCO_FILL,
    CROP,
    EVAL_RESIZE,
    JITTER_SIZE,
    LOCAL_CROP,
    MEAN,
    RECIPE_CROP,
    STD,
    Job,
    ReadyArrays,
    Scenes,
    TokenRows,
    first_boxes,
    first_pixels,
    read_list,
    small_images,
    transposed,
)

VERSIONS = {
    "torch": version("torch"),
    "torchvision": version("torchvision"),
    "pillow": PIL.__version__,
}
open_image = PIL.Image.open


def batches_of(job: Job, dataset: Any, **options: Any) -> Iterator[Any]:
    loader = DataLoader(
        dataset,
        batch_size=job.batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=job.workers,
        persistent_workers=True,
        **options,
    )
    while True:
        yield from loader


def _images(job: Job, steps: list[Any]) -> Iterator[Any]:
    return batches_of(job, ImageFolder(job.root, transforms.Compose(steps)))


def train(job: Job) -> Iterator[Any]:
    return _images(
        job,
        [
            transforms.RandomResizedCrop(CROP),
            transforms.RandomHorizontalFlip(),
            transforms.PILToTensor(),
        ],
    )


def train_float(job: Job) -> Iterator[Any]:
    augment = [transforms.RandomResizedCrop(CROP), transforms.RandomHorizontalFlip()]
    return _images(
        job, [*augment, transforms.ToTensor(), transforms.Normalize(MEAN, STD, inplace=True)]
    )


def eval(job: Job) -> Iterator[Any]:
    return _images(
        job, [transforms.Resize(EVAL_RESIZE), transforms.CenterCrop(CROP), transforms.PILToTensor()]
    )


def transport(job: Job) -> Iterator[Any]:
    return batches_of(job, ReadyArrays())


def arrays(job: Job) -> Iterator[Any]:
    return batches_of(job, TensorDataset(*map(torch.from_numpy, small_images())))


class ListedPngs:
    def __init__(self, listing: str, read_bgr: Callable[[str], Any]) -> None:
        self._paths, self._labels = read_list(listing)
        self._read_bgr, self._mean = read_bgr, np.float32(CIFAR_MEAN_BGR).reshape(3, 1, 1)

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        image = self._read_bgr(self._paths[index])[:, :: random.choice((1, -1))]
        planes = np.ascontiguousarray(image.transpose(2, 0, 1), np.float32)
        planes -= self._mean
        return torch.from_numpy(planes), self._labels[index]


def png(job: Job) -> Iterator[Any]:
    def read_bgr(path: str) -> Any:
        return np.asarray(PIL.Image.open(path))[..., ::-1]

    return batches_of(job, ListedPngs(job.root, read_bgr))


def tokens(job: Job) -> Iterator[Any]:
    def pad(samples: list[Any]) -> Any:
        rows, labels = zip(*samples, strict=True)
        return pad_sequence(list(rows), batch_first=True), torch.tensor(labels)

    return batches_of(job, TokenRows(torch.from_numpy), collate_fn=pad)


def detection(job: Job) -> Iterator[Any]:
    return first_boxes(batches_of(job, Scenes(torch.from_numpy), collate_fn=transposed))


def recipe(job: Job) -> Iterator[Any]:
    steps = [
        transforms.RandomResizedCrop(RECIPE_CROP),
        transforms.RandomHorizontalFlip(),
        transforms.TrivialAugmentWide(interpolation=transforms.InterpolationMode.BILINEAR),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD, inplace=True),
        transforms.RandomErasing(0.1, inplace=True),
    ]
    mix = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=1000), v2.CutMix(num_classes=1000)])
    dataset = ImageFolder(job.root, transforms.Compose(steps))
    for images, labels in batches_of(job, dataset, collate_fn=lambda b: mix(*default_collate(b))):
        yield images, labels[:, 0]


def _coco(job: Job, steps: list[Any], keys: list[str]) -> Iterator[Any]:
    steps.insert(0 if job.variant == "tensors" else len(steps), v2.ToImage())
    steps += [v2.SanitizeBoundingBoxes(), v2.ToDtype(torch.float32, scale=True), v2.ToPureTensor()]
    files = f"{job.root}/images", f"{job.root}/instances.json"
    dataset = wrap_dataset_for_transforms_v2(
        CocoDetection(*files, transforms=v2.Compose(steps)), keys
    )
    return first_pixels(batches_of(job, dataset, collate_fn=transposed))


def _coco_fill() -> dict[Any, Any]:
    return {PIL.Image.Image: COCO_FILL, tv_tensors.Image: COCO_FILL, "others": 0}


def ssd(job: Job) -> Iterator[Any]:
    steps = [
        v2.RandomPhotometricDistort(),
        v2.RandomZoomOut(_coco_fill()),
        v2.RandomIoUCrop(),
        v2.RandomHorizontalFlip(),
    ]
    return _coco(job, steps, ["image_id", "boxes", "labels"])


def jitter(job: Job) -> Iterator[Any]:
    steps = [
        v2.ScaleJitter((JITTER_SIZE, JITTER_SIZE)),
        v2.RandomCrop(JITTER_SIZE, pad_if_needed=True, fill=_coco_fill()),
        v2.RandomHorizontalFlip(),
    ]
    return _coco(job, steps, ["image_id", "boxes", "labels", "masks"])


def timm(job: Job) -> Iterator[Any]:
    from timm.data import ImageDataset

    return batches_of(job, ImageDataset(job.root, transform=timm_transform()))


def timm_transform() -> Any:
    from timm.data import create_transform

    options = {"interpolation": "random", "re_prob": 0.25, "re_mode": "pixel"}
    return create_transform(CROP, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", **options)


class SometimesBlur:
    def __init__(self, p: float) -> None:
        self._p = p

    def __call__(self, image: Any) -> Any:
        if random.random() >= self._p:
            return image
        return image.filter(PIL.ImageFilter.GaussianBlur(random.uniform(0.1, 2)))


def sometimes_solarize(image: Any) -> Any:
    return PIL.ImageOps.solarize(image) if random.random() < 0.2 else image


class MultiCrop:
    """DINO's two global and eight local views, with Pillow's blur and solarisation, as it has."""

    def __init__(self) -> None:
        colours = transforms.Compose(
            [
                transforms.RandomHorizontalFlip(),
                transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
                transforms.RandomGrayscale(0.2),
            ]
        )
        finish = transforms.Compose([transforms.ToTensor(), transforms.Normalize(MEAN, STD)])

        def view(size: int, scale: tuple[float, float], *effects: Any) -> Any:
            bicubic = transforms.InterpolationMode.BICUBIC
            crop = transforms.RandomResizedCrop(size, scale, interpolation=bicubic)
            return transforms.Compose([crop, colours, *effects, finish])

        self._views = [
            view(CROP, (0.4, 1), SometimesBlur(1)),
            view(CROP, (0.4, 1), SometimesBlur(0.1), sometimes_solarize),
            *[view(LOCAL_CROP, (0.05, 0.4), SometimesBlur(0.5))] * 8,
        ]

    def __call__(self, image: Any) -> list[Any]:
        return [view(image) for view in self._views]


class OwnPhotos:
    def __init__(self, root: str) -> None:
        self._samples, self._transform = ImageFolder(root).samples, MultiCrop()

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, label = self._samples[index]
        return self._transform(open_image(path).convert("RGB")), label


def dino(job: Job) -> Iterator[Any]:
    dataset = OwnPhotos(job.root) if job.variant == "own" else ImageFolder(job.root, MultiCrop())
    return ((views[0], labels) for views, labels in batches_of(job, dataset))
