"""PyTorch's DataLoader with the pixel work done by OpenCV."""

from __future__ import annotations

import random
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import cv2
import torch

from contenders.dataloader import ListedPngs, batches_of
from workloads import Job, small_images

VERSIONS = {"torch": version("torch"), "opencv": cv2.__version__}

cv2.setNumThreads(0)


class _Rotated:
    def __init__(self) -> None:
        self._images, self._labels = small_images()

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        image = cv2.normalize(self._images[index], None, 0, 1, cv2.NORM_MINMAX, cv2.CV_32F)
        matrix = cv2.getRotationMatrix2D((15.5, 15.5), random.uniform(-180, 180), 1)
        return torch.from_numpy(cv2.warpAffine(image, matrix, (32, 32))), int(self._labels[index])


def png(job: Job) -> Iterator[Any]:
    return batches_of(job, ListedPngs(job.root, cv2.imread))


def rotate(job: Job) -> Iterator[Any]:
    return batches_of(job, _Rotated())
