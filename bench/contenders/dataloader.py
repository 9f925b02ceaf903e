"""PyTorch's DataLoader with torchvision's transforms, on whichever Pillow is first on the path."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset, default_collate
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from workloads import (
    CIFAR_MEAN_BGR,
    CROP,
    EVAL_RESIZE,
    MEAN,
    RECIPE_CROP,
    STD,
    Job,
    ReadyArrays,
    Scenes,
    TokenRows,
    first_boxes,
    read_list,
    small_images,
    transposed,
)

VERSIONS = {
    "torch": version("torch"),
    "torchvision": version("torchvision"),
    "pillow": PIL.__version__,
}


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
