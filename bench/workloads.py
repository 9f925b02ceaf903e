"""What is measured, on which data, and what ringload should reach.

To add a workload, add a row to WORKLOADS and a function of the same name (with `_` for `-`) to
the module of each contender that the row lists. Peers import this file in their own
environments, so it needs nothing but NumPy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workload_files import (
    click_table,
    copied_coco,
    copied_imagenet,
    image_parquet,
    image_shards,
    listed_cifar,
    media,
    rewritten_parquet,
    time_series,
)

CROP = 224
EVAL_RESIZE = 256
RECIPE_CROP = 176
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
COCO_FILL = (123, 117, 104)
JITTER_SIZE = 1024
LOCAL_CROP = 96
CLIP_FRAMES = 16
CIFAR_MEAN_BGR = (114.06, 123.05, 125.30)
FASTEST_PEER = "fastest peer"
# More than one core decodes, so that no measurement of a first epoch reaches the second.
FILES_PER_WORKER_SECOND = 3600


def read_list(listing: str) -> tuple[list[str], list[int]]:
    rows = [line.split() for line in Path(listing).read_text().splitlines()]
    return [str(Path(listing).with_name(name)) for name, _ in rows], [int(n) for _, n in rows]


class TokenRows:
    """Rows of 16 to 512 token ids, made into whatever type the contender pads."""

    def __init__(self, convert: Callable[[NDArray[np.int32]], object] = np.asarray) -> None:
        rng = np.random.default_rng(0)
        sizes = rng.integers(16, 513, 50_000)
        self._rows = [convert(rng.integers(30_000, size=size, dtype=np.int32)) for size in sizes]

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[object, int]:
        return self._rows[index], index % 2


class Scenes:
    """Ready images of different sizes, each with its boxes and labels."""

    def __init__(self, convert: Callable[[NDArray[Any]], object] = np.asarray) -> None:
        rng, self._scenes = np.random.default_rng(0), []
        for count in rng.integers(1, 20, 64):
            image = rng.random((3, *rng.integers(300, 500, 2)), np.float32)
            target = {"boxes": rng.random((count, 4), np.float32), "labels": np.arange(count)}
            self._scenes.append((convert(image), {k: convert(v) for k, v in target.items()}))

    def __len__(self) -> int:
        return 100_000

    def __getitem__(self, index: int) -> Any:
        return self._scenes[index % len(self._scenes)]


def transposed(samples: list[Any]) -> Any:
    return tuple(zip(*samples, strict=True))


def first_boxes(batches: Iterator[Any]) -> Iterator[Any]:
    """Lists of scenes, as something with a shape to check."""
    for images, targets in batches:
        yield np.stack([target["boxes"][0] for target in targets]), [0] * len(images)


def first_pixels(batches: Iterator[Any]) -> Iterator[Any]:
    """The same for lists of images, which may have no boxes."""
    for images, targets in batches:
        centres = [
            np.asarray(image)[:, image.shape[1] // 2, image.shape[2] // 2] for image in images
        ]
        yield np.stack(centres), [len(target["boxes"]) for target in targets]


def small_images() -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return images and labels with the shape of CIFAR-10's training set."""
    rng = np.random.default_rng(0)
    return rng.integers(256, size=(50_000, 32, 32, 3), dtype=np.uint8), np.arange(50_000) % 10


class ReadyArrays:
    """A dataset that costs nothing, which leaves only the way from worker to trainer."""

    def __init__(self) -> None:
        self._images = np.random.default_rng(0).random((64, 3, CROP, CROP), dtype=np.float32)

    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, index: int) -> tuple[NDArray[np.float32], int]:
        return self._images[index % len(self._images)], index % 1000


@dataclass(frozen=True)
class Job:
    """What a contender's function is given. It returns endless (samples, labels) batches."""

    root: str
    batch_size: int
    workers: int
    variant: str = ""


@dataclass(frozen=True)
class Workload:
    batch_size: int
    shapes: tuple[tuple[int, ...], ...]
    """A sample has any one of these, so that each contender may keep its natural layout.
    A size of -1 stands for any."""
    dtype: str
    peers: tuple[str, ...]
    targets: dict[str, float]
    """The least ratio of ringload's rate to that of a peer, or of FASTEST_PEER.
    "a / b" puts the contender a in ringload's place."""
    prepare: Callable[[Path, Path, int], Path] | None = None
    """(data folder, scratch folder, samples wanted) -> `Job.root`."""
    warm_up_seconds: float = 2
    """Streams get longer: a virtual machine takes seconds to hand out their windows' memory."""
    is_released: bool = True
    """Whether the last release can run it."""
    times_longer: int = 1
    """A measurement takes so many times as long, if few samples would fit into it otherwise."""


_CROPPED = ((3, CROP, CROP), (CROP, CROP, 3))
_IMPORT = "ringload-import / dataloader"
_INDEX_VARIANTS = ("ringload-indexed", "ringload-libjpeg")
_IMAGE_PEERS = ("dataloader", "dataloader-simd", "tfdata", "dali", "ffcv")
_FOLDERS = ("ringload-indexed", "ringload-folder", "ringload-folder-indexed")
_LATER = "ringload-indexed / ringload-folder-indexed"
_TABLE_PEERS = ("pyarrow", "pyarrow-threads", "datasets")
_COCO_PEERS = ("ringload-native", "dataloader", "dataloader-tensors")
_ARRAY_PEERS = ("dataloader", "dataloader-batched", "tfdata")
_VIDEO_PEERS = ("torchcodec", "torchcodec-approximate")


def _clips(videos: str, target: float) -> Workload:
    shapes, targets = ((CLIP_FRAMES, 3, CROP, CROP),), {FASTEST_PEER: target}
    return Workload(4, shapes, "uint8", _VIDEO_PEERS, targets, media(videos), 2, False, 4)


def _log_mels(frames: int) -> Workload:
    targets = {"torchcodec": 1.5}
    return Workload(
        16, ((80, frames),), "float32", ("torchcodec",), targets, media("flac"), 2, False
    )


WORKLOADS = {
    "train": Workload(
        128,
        _CROPPED,
        "uint8",
        (*_INDEX_VARIANTS, "ringload-cached", *_IMAGE_PEERS),
        {
            "dataloader": 2.5,
            FASTEST_PEER: 1.2,
            "ringload-indexed / ringload-libjpeg": 1.5,
            "ringload-indexed / dataloader": 4,
            f"ringload-indexed / {FASTEST_PEER}": 1.9,
            "ringload-cached / dataloader": 15,
        },
        copied_imagenet,
    ),
    "train-float": Workload(
        128,
        _CROPPED,
        "float32",
        ("ringload-indexed", "ringload-import", "ringload-native", *_IMAGE_PEERS),
        {
            "dataloader": 3.5,
            "ringload-indexed / dataloader": 5.5,
            _IMPORT: 1.1,
            "ringload-native / dataloader": 3.5,
        },
        copied_imagenet,
    ),
    "eval": Workload(
        128,
        _CROPPED,
        "uint8",
        (*_INDEX_VARIANTS, *_IMAGE_PEERS),
        {"dataloader": 2.5, FASTEST_PEER: 1.0, "ringload-indexed / ringload-libjpeg": 1.3},
        copied_imagenet,
    ),
    "transport": Workload(
        128,
        ((3, CROP, CROP),),
        "float32",
        ("ringload-import", "dataloader", "bare-copy"),
        {"dataloader": 8, "bare-copy": 0.9, _IMPORT: 6},
    ),
    "arrays": Workload(
        64,
        ((32, 32, 3),),
        "uint8",
        ("ringload-import", *_ARRAY_PEERS),
        {"dataloader": 20, _IMPORT: 0.95},
    ),
    "png": Workload(
        64,
        ((3, 32, 32),),
        "float32",
        ("dataloader", "dataloader-opencv", "tfdata", "dali"),
        {"dataloader": 6, FASTEST_PEER: 3},
        listed_cifar,
    ),
    "rotate": Workload(
        64, ((32, 32, 3),), "float32", ("dataloader-opencv",), {"dataloader-opencv": 6}
    ),
    "tokens": Workload(
        64, ((-1,),), "int32", ("ringload-import", "dataloader"), {"dataloader": 5, _IMPORT: 0.95}
    ),
    "detection": Workload(
        4, ((4,),), "float32", ("ringload-import", "dataloader"), {_IMPORT: 0.95}
    ),
    "recipe": Workload(
        128,
        ((3, RECIPE_CROP, RECIPE_CROP),),
        "float32",
        ("dataloader",),
        {"dataloader": 4},
        copied_imagenet,
    ),
    "ssd": Workload(
        8, ((3,),), "float32", _COCO_PEERS, {FASTEST_PEER: 6}, copied_coco, is_released=False
    ),
    "jitter": Workload(
        8, ((3,),), "float32", _COCO_PEERS, {FASTEST_PEER: 5}, copied_coco, is_released=False
    ),
    "timm": Workload(
        128,
        _CROPPED,
        "float32",
        ("ringload-native", "dataloader"),
        {"ringload-native / dataloader": 3.5},
        copied_imagenet,
        is_released=False,
    ),
    "dino": Workload(
        32,
        _CROPPED,
        "float32",
        ("ringload-native", "ringload-own", "dataloader"),
        {"ringload-native / dataloader": 6, "ringload-own / dataloader": 6},
        copied_imagenet,
        is_released=False,
    ),
    "video": _clips("256p", 1.5),
    "video-720p": _clips("720p", 1.8),
    "dense-video": _clips("256p", 1.1),
    "dense-video-720p": _clips("720p", 1.1),
    "whisper": _log_mels(3000),
    "whisper-unpadded": _log_mels(1100),
    "records": Workload(
        16_384,
        ((155,),),
        "float32",
        ("tfdata", "tfdata-usual", "inflate"),
        {"tfdata": 2.5, "tfdata-usual": 5, "inflate": 0.75},
        time_series,
        4,
    ),
    "train-tar": Workload(
        128,
        _CROPPED,
        "uint8",
        ("ringload-folder", "webdataset"),
        {"ringload-folder": 0.95, "webdataset": 2.5},
        image_shards("tar", 8),
        4,
    ),
    "train-tfrecord": Workload(
        128,
        _CROPPED,
        "uint8",
        ("ringload-folder",),
        {"ringload-folder": 0.9},
        image_shards("tfrecord", 8),
        4,
    ),
    "train-one-gzip": Workload(
        128,
        _CROPPED,
        "uint8",
        ("ringload-alone",),
        {"ringload-alone": 1.7},
        image_shards("tar", 1),
        4,
    ),
    "train-parquet": Workload(
        128,
        _CROPPED,
        "uint8",
        (*_FOLDERS, "datasets"),
        {"ringload-folder": 0.9, _LATER: 0.9, "datasets": 3, "ringload-indexed / datasets": 5},
        image_parquet,
        is_released=False,
    ),
    "train-snappy": Workload(
        128,
        _CROPPED,
        "uint8",
        _FOLDERS,
        {"ringload-folder": 0.75, _LATER: 0.75},
        rewritten_parquet,
        4,
        False,
    ),
    "table": Workload(
        8192,
        ((),),
        "int32",
        _TABLE_PEERS,
        {"pyarrow": 1, "datasets": 10},
        click_table(False),
        4,
        False,
    ),
    "table-text": Workload(
        8192,
        ((),),
        "int32",
        _TABLE_PEERS,
        {"pyarrow": 1, "datasets": 10},
        click_table(True),
        4,
        False,
    ),
}


def files_for(workers: int, seconds: float) -> int:
    """For measurements that long. Workloads share their files, so the longest warm-up counts."""
    warm_up = max(workload.warm_up_seconds for workload in WORKLOADS.values())
    return int(FILES_PER_WORKER_SECOND * workers * (warm_up + seconds))
