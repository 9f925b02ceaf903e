"""The ImageNet training pipeline in ringload."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import ringload as rl
from ringload import ops

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Settings:
    batch_size: int
    workers: int
    size: int


def default_workers(source: rl.ImageFolder) -> int:
    with rl.Loader(source) as loader:
        return int(loader.num_workers)


def batches(source: rl.ImageFolder, settings: Settings) -> Generator[Any, None, None]:
    """Yield batches of images, epoch after epoch. Closing the generator ends the workers."""
    steps = [
        ops.Decode(),
        ops.RandomResizedCrop(settings.size),
        ops.RandomHorizontalFlip(),
        ops.Normalize(mean=MEAN, std=STD),
        ops.ToCHW(),
    ]
    with rl.Loader(
        source, steps, batch_size=settings.batch_size, shuffle=True, num_workers=settings.workers
    ) as loader:
        while True:
            for batch in loader:
                yield batch["image"]
