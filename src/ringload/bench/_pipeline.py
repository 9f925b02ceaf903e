"""A loader for whatever is at a path."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import ringload as rl
from ringload import ops

_SHARD_ENDINGS = (".tar", ".tgz", ".gz", ".tfrecord", ".tfrecords", ".record")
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


def open_source(path: str) -> Any:
    """Images if there are any, and otherwise whichever kind of shards or list the bytes suggest."""
    if os.path.isdir(path):
        with contextlib.suppress(rl.FormatError):
            if not any(name.endswith(_SHARD_ENDINGS) for name in os.listdir(path)):
                return rl.ImageFolder(path)
    elif path.lower().endswith((".txt", ".csv", ".tsv", ".lst")):
        return rl.ListFile(path)
    with contextlib.suppress(rl.FormatError):
        first: dict[str, Any] = next(iter(rl.TarShards(path)), {})
        images = [name for name, value in first.items() if _is_image(value)]
        return rl.TarShards(path, {"image": f"{images[0]};jpg;jpeg;png;webp"} if images else None)
    try:
        source = rl.TFRecords(path)
        first = next(iter(source))
    except (rl.FormatError, StopIteration) as error:
        if os.path.isdir(path) and not any(".tf" in n or "part-" in n for n in os.listdir(path)):
            return rl.ImageFolder(path)
        raise rl.FormatError(str(error) or f"There are no records in {path}.") from None
    images = [name for name, value in first.items() if _is_image(value)]
    return (
        rl.TFRecords(path, {"image": rl.Feature((), bytes, name=images[0])}) if images else source
    )


def _is_image(value: Any) -> bool:
    return isinstance(value, bytes) and value.startswith((b"\xff\xd8\xff", b"\x89PNG", b"RIFF"))


def ops_for(source: Any, size: int) -> list[Any]:
    """The ImageNet training pipeline, if the source has images."""
    if not hasattr(source, "labels") and not _is_image(next(iter(source), {"": 0}).get("image")):
        return []
    return [
        ops.Decode(),
        ops.RandomResizedCrop(size),
        ops.RandomHorizontalFlip(),
        ops.Normalize(mean=MEAN, std=STD),
        ops.ToCHW(),
    ]


def loader_for(source: Any, settings: Settings) -> rl.Loader:
    return rl.Loader(
        source,
        ops_for(source, settings.size),
        batch_size=settings.batch_size,
        shuffle=True,
        num_workers=settings.workers,
        **placement(settings.device),
    )


def batches(source: Any, settings: Settings) -> Generator[Any, None, None]:
    """Yield a field of each batch, epoch after epoch. Closing the generator ends the workers."""
    with loader_for(source, settings) as loader:
        while True:
            for batch in loader:
                yield next(iter(batch.values()))
