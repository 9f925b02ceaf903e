"""What is measured: a standard pipeline on the data at a path, or the user's own loader."""

import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from typing import Any

import ringload as rl
from ringload import ops
from ringload._core._op import name_of
from ringload._loader import coordinator_of, loader_around
from ringload.sources._detect import open_medium

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
_CROP, _BATCH_SIZE = 224, 128
_DETECTION_SIZE, _DETECTION_BATCH_SIZE = 640, 16
_VIDEO_BATCH_SIZE, _AUDIO_BATCH_SIZE = 4, 16


@dataclass(frozen=True)
class Settings:
    batch_size: int
    workers: int | None
    size: int
    """It and `batch_size` are 0 if they are left to the kind of data."""
    device: str | None
    step_ms: float


# Makes a new loader with that many workers, or with its own number.
Factory = Callable[[int | None], rl.Loader]


def names_function(path: str) -> bool:
    return bool(re.fullmatch(r"([\w.]+|.+\.py):\w+", path)) and not os.path.exists(path)


def users_factory(target: str) -> Factory:
    module, _, name = target.rpartition(":")
    if module.endswith(".py") and not os.path.isfile(module):
        raise FileNotFoundError(f"There is no file {module}.")
    # A file is imported too, so that its classes and functions can be pickled.
    folder, stem = os.path.split(module.removesuffix(".py"))
    sys.path.insert(0, os.path.abspath(folder))
    if not callable(function := getattr(importlib.import_module(stem), name, None)):
        raise ValueError(f"{module} has no function {name!r}. Name one that returns a loader.")
    try:
        inspect.signature(function).bind()
    except TypeError:
        raise ValueError(f"{target} must be callable without arguments.") from None

    def make(workers: int | None) -> rl.Loader:
        made = function()
        if workers is not None and hasattr(made, "persistent_workers"):  # A DataLoader.
            made.num_workers = workers
        try:
            coordinator = coordinator_of(made)
        except TypeError:
            raise ValueError(
                f"{target} must return a ringload loader, not {type(made).__name__}."
            ) from None
        if workers is not None:
            before = coordinator.executor.workers
            coordinator.change_workers(replace(before, count=workers, is_default=False))
        if not isinstance(made, rl.Loader):
            return loader_around(coordinator)
        made.num_workers = coordinator.executor.workers.count
        return made

    return make


def default_size(source: Any) -> int:
    return _DETECTION_SIZE if isinstance(source, rl.Coco | rl.Yolo) else _CROP


def _standard_ops(source: Any, medium: str | None, size: int) -> tuple[list[Any], int]:
    """With the usual batch size."""
    if medium == "audio":
        return [ops.DecodeAudio(16_000, 10, start="random"), ops.LogMel()], _AUDIO_BATCH_SIZE
    crop = [ops.RandomResizedCrop(size), ops.RandomHorizontalFlip()]
    finish = [ops.Normalize(mean=MEAN, std=STD), ops.ToCHW()]
    if medium == "video":
        return [ops.DecodeVideo(16, 4), *crop, *finish], _VIDEO_BATCH_SIZE
    if isinstance(source, rl.Coco | rl.Yolo):  # With no flip, which not all keypoints allow.
        moves = [ops.RandomPhotometricDistort(), ops.RandomIoUCrop(), ops.Letterbox(size)]
        return [ops.Decode(), *moves, ops.SanitizeBoundingBoxes(), *finish], _DETECTION_BATCH_SIZE
    return [ops.Decode(), *crop, *finish] if medium else [], _BATCH_SIZE


def standard_factory(path: str, options: dict[str, Any], settings: Settings) -> Factory:
    """The usual training pipeline for the kind of data, or no ops if that is not known."""
    source, medium = open_medium(path, options)
    steps, batch_size = _standard_ops(source, medium, settings.size or default_size(source))
    return lambda workers: rl.Loader(
        source,
        steps,
        batch_size=settings.batch_size or batch_size,
        shuffle=True,
        num_workers=workers,
        output="torch" if settings.device else "numpy",
        device=settings.device,
    )


def op_names(loader: rl.Loader) -> list[str]:
    config = coordinator_of(loader).config
    return [name_of(op) for op in (*config.ops, *config.batch_ops)]


def batch_sizes(loader: rl.Loader) -> Generator[int, None, None]:
    """Take batch after batch, holding each as a loop would. Closing it ends the workers."""
    clock = coordinator_of(loader).clock
    with loader:
        before = clock.samples
        for _batch in endless(loader):
            yield clock.samples - before
            before = clock.samples


def endless(loader: Iterable[Any]) -> Generator[Any, None, None]:
    while True:
        empty = True
        for batch in loader:
            empty = False
            yield batch
        if empty:
            raise ValueError("The loader gives no batches.")
