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
    device: str | None
    step_ms: float


def placement(device: str | None) -> dict[str, Any]:
    return {"output": "torch", "device": device} if device else {}


def loader_for(source: rl.ImageFolder, settings: Settings) -> rl.Loader:
    steps = [
        ops.Decode(),
        ops.RandomResizedCrop(settings.size),
        ops.RandomHorizontalFlip(),
        ops.Normalize(mean=MEAN, std=STD),
        ops.ToCHW(),
    ]
    return rl.Loader(
        source,
        steps,
        batch_size=settings.batch_size,
        shuffle=True,
        num_workers=settings.workers,
        **placement(settings.device),
    )


def batches(source: rl.ImageFolder, settings: Settings) -> Generator[Any, None, None]:
    """Yield batches of images, epoch after epoch. Closing the generator ends the workers."""
    with loader_for(source, settings) as loader:
        while True:
            for batch in loader:
                yield batch["image"]
