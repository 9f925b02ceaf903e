"""FFCV on the CPU, reading its own file from the page cache.

The file has the size limit and JPEG quality of FFCV's ImageNet example. No image is stored raw:
that would measure a cache of decoded pixels, which is ringload-cached's workload.
"""

from __future__ import annotations

import os
import random
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from ffcv.fields import IntField, RGBImageField, decoders
from ffcv.loader import Loader, OrderOption
from ffcv.transforms import NormalizeImage, RandomHorizontalFlip
from ffcv.writer import DatasetWriter
from PIL import Image

from workloads import CROP, EVAL_RESIZE, MEAN, STD, Job

VERSIONS = {name: version(name) for name in ("ffcv", "numba")}
# Enough to exceed the processor's caches, and converted in seconds.
CONVERTED_SAMPLES = 2048
# FFCV allocates its buffers anew for each epoch, so one epoch repeats the file many times.
EPOCH_SAMPLES = 1_000_000


class _Images:
    def __init__(self, root: Path) -> None:
        paths = sorted(root.glob("*/*"))
        # An even step could fall in with the period at which the folder repeats its images.
        self._paths = random.Random(0).sample(paths, min(len(paths), CONVERTED_SAMPLES))

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        path = self._paths[index]
        with Image.open(path) as image:
            return image.convert("RGB"), int(path.parent.name)


def _converted(job: Job) -> tuple[Path, int]:
    """Return FFCV's file and its length. It lies beside the folder, for the rest of the run."""
    images = _Images(Path(job.root))
    path = Path(job.root).with_suffix(".beton")
    if path.exists():
        path.read_bytes()  # Into the page cache, like the others' files.
    else:
        fields = {
            "image": RGBImageField(write_mode="jpg", max_resolution=500, jpeg_quality=90),
            "label": IntField(),
        }
        partial = path.with_suffix(".partial")
        DatasetWriter(str(partial), fields, num_workers=job.workers).from_indexed_dataset(images)
        os.sync()  # Otherwise the measurement would run beside the kernel's writes.
        partial.rename(path)
    return path, len(images)


def _batches(job: Job, steps: list[Any]) -> Iterator[Any]:
    """Numba compiles the pipeline for the first batch, which measure.py does not time."""
    path, count = _converted(job)
    loader = Loader(
        str(path),
        batch_size=job.batch_size,
        num_workers=job.workers,
        os_cache=True,
        order=OrderOption.RANDOM,
        indices=np.arange(EPOCH_SAMPLES, dtype=np.uint64) % count,
        pipelines={"image": steps, "label": [decoders.IntDecoder()]},
    )
    while True:
        yield from loader


def _augment() -> list[Any]:
    return [decoders.RandomResizedCropRGBImageDecoder((CROP, CROP)), RandomHorizontalFlip()]


def train(job: Job) -> Iterator[Any]:
    return _batches(job, _augment())


def train_float(job: Job) -> Iterator[Any]:
    normalize = NormalizeImage(255 * np.array(MEAN), 255 * np.array(STD), np.float32)
    return _batches(job, [*_augment(), normalize])


def eval(job: Job) -> Iterator[Any]:
    return _batches(job, [decoders.CenterCropRGBImageDecoder((CROP, CROP), CROP / EVAL_RESIZE)])
