"""The webdataset package inside PyTorch's DataLoader, with torchvision's transforms."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import webdataset
from torch.utils.data import DataLoader
from torchvision import transforms

from workloads import CROP, Job

VERSIONS = {"webdataset": webdataset.__version__}


def train_tar(job: Job) -> Iterator[Any]:
    steps = [
        transforms.RandomResizedCrop(CROP),
        transforms.RandomHorizontalFlip(),
        transforms.PILToTensor(),
    ]
    shards = sorted(map(str, Path(job.root).glob("*.tar")))
    samples = webdataset.WebDataset(shards, shardshuffle=8).repeat().shuffle(1000).decode("pil")
    samples = samples.to_tuple("jpg", "cls").map_tuple(transforms.Compose(steps), None)
    return iter(DataLoader(samples, job.batch_size, num_workers=job.workers))
