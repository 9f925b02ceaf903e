"""Hugging Face's `datasets`, once it has converted the Parquet files to its own cache."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
from torchvision import transforms

from contenders.dataloader import batches_of
from workloads import CROP, Job

VERSIONS = {"datasets": datasets.__version__}


def _dataset(job: Job) -> Any:
    files = sorted(map(str, Path(job.root).iterdir()))
    return datasets.Dataset.from_parquet(files, cache_dir=f"{job.root}-cache")


def train_parquet(job: Job) -> Iterator[Any]:
    steps = [transforms.RandomResizedCrop(CROP), transforms.RandomHorizontalFlip()]
    augment = transforms.Compose([*steps, transforms.PILToTensor()])

    def transform(rows: dict[str, list[Any]]) -> dict[str, list[Any]]:
        return {**rows, "image": [augment(image.convert("RGB")) for image in rows["image"]]}

    for batch in batches_of(job, _dataset(job).with_transform(transform)):
        yield batch["image"], batch["label"]


def table(job: Job) -> Iterator[Any]:
    """In order, which is its best case. It turns a count with nulls into floats."""
    rows = _dataset(job).with_format("numpy")
    while True:
        for batch in rows.iter(job.batch_size, drop_last_batch=True):
            yield batch["I2"].astype("int32"), batch["label"]


table_text = table
