"""PyTorch's DataLoader with torchvision's transforms, on whichever Pillow is first on the path."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import PIL
import torch
from torch.utils.data import DataLoader, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from workloads import CROP, EVAL_RESIZE, MEAN, STD, Job, ReadyArrays, small_images

VERSIONS = {
    "torch": version("torch"),
    "torchvision": version("torchvision"),
    "pillow": PIL.__version__,
}


def _batches(job: Job, dataset: Any) -> Iterator[Any]:
    loader = DataLoader(
        dataset,
        batch_size=job.batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=job.workers,
        persistent_workers=True,
    )
    while True:
        yield from loader


def _images(job: Job, steps: list[Any]) -> Iterator[Any]:
    return _batches(job, ImageFolder(job.root, transforms.Compose(steps)))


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
    return _batches(job, ReadyArrays())


def arrays(job: Job) -> Iterator[Any]:
    return _batches(job, TensorDataset(*map(torch.from_numpy, small_images())))
