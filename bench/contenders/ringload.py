"""ringload, delivering what DataLoader does: torch tensors, with images in CHW order."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ringload as rl
from ringload import ops
from workloads import (
    CIFAR_MEAN_BGR,
    CLIP_FRAMES,
    COCO_FILL,
    CROP,
    EVAL_RESIZE,
    JITTER_SIZE,
    LOCAL_CROP,
    MEAN,
    RECIPE_CROP,
    STD,
    Job,
    ReadyArrays,
    Scenes,
    TokenRows,
    first_boxes,
    first_pixels,
    small_images,
    transposed,
)

VERSIONS = {name: version(name) for name in ("ringload", "numpy", "torch")}


def batches_of(
    job: Job, source: Any, steps: Sequence[Any] = (), field: str = "image", **options: Any
) -> Iterator[Any]:
    workers = 1 if job.variant == "alone" else job.workers
    options = {"shuffle": True, "drop_last": True, "num_workers": workers, **options}
    loader = rl.Loader(source, steps, batch_size=job.batch_size, output="torch", **options)
    if job.variant.endswith(("indexed", "cached")):
        collections.deque(loader, maxlen=0)
    while True:
        for batch in loader:
            yield (batch[field], batch["label"]) if isinstance(batch, dict) else batch


def _decode(job: Job) -> list[Any]:
    if job.variant == "cached":
        return [ops.Decode(index=False), ops.Resize(EVAL_RESIZE), ops.Cache(14 << 30)]
    return [ops.Decode(index=job.variant != "libjpeg")]


def _augment(job: Job) -> list[Any]:
    return [*_decode(job), ops.RandomResizedCrop(CROP), ops.RandomHorizontalFlip()]


def train(job: Job) -> Iterator[Any]:
    return batches_of(job, rl.ImageFolder(job.root), [*_augment(job), ops.ToCHW()])


def train_float(job: Job) -> Iterator[Any]:
    steps = [*_augment(job), ops.Normalize(mean=MEAN, std=STD), ops.ToCHW()]
    return batches_of(job, rl.ImageFolder(job.root), steps)


def eval(job: Job) -> Iterator[Any]:
    steps = [*_decode(job), ops.Resize(EVAL_RESIZE), ops.CenterCrop(CROP), ops.ToCHW()]
    return batches_of(job, rl.ImageFolder(job.root), steps)


def transport(job: Job) -> Iterator[Any]:
    return batches_of(job, ReadyArrays())


def arrays(job: Job) -> Iterator[Any]:
    images, labels = small_images()
    return batches_of(job, rl.Arrays({"image": images, "label": labels}))


def png(job: Job) -> Iterator[Any]:
    normalize = ops.Normalize(CIFAR_MEAN_BGR, 1, scale=1)
    steps = [ops.Decode("BGR"), ops.RandomHorizontalFlip(), normalize, ops.ToCHW()]
    return batches_of(job, rl.ListFile(job.root), steps)


def rotate(job: Job) -> Iterator[Any]:
    images, labels = small_images()
    steps = [ops.MinMax(), ops.RandomRotation(180, "bilinear")]
    return batches_of(job, rl.Arrays({"image": images, "label": labels}), steps)


def tokens(job: Job) -> Iterator[Any]:
    return batches_of(job, TokenRows(), pad_value=0)


def detection(job: Job) -> Iterator[Any]:
    return first_boxes(batches_of(job, Scenes(), collate_fn=transposed))


def recipe(job: Job) -> Iterator[Any]:
    steps = [
        ops.Decode(),
        ops.RandomResizedCrop(RECIPE_CROP),
        ops.RandomHorizontalFlip(),
        ops.TrivialAugmentWide(interpolation="bilinear"),
        ops.Normalize(MEAN, STD),
        ops.ToCHW(),
        ops.RandomErasing(0.1),
    ]
    mix = ops.RandomChoice([ops.MixUp(0.2, num_classes=1000), ops.CutMix(num_classes=1000)])
    for images, labels in batches_of(job, rl.ImageFolder(job.root), steps, batch_ops=[mix]):
        yield images, labels[:, 0]


def _coco(job: Job, steps: list[Any], masks: bool) -> Iterator[Any]:
    source = rl.Coco(f"{job.root}/images", f"{job.root}/instances.json", masks)
    steps = [ops.Decode(), *steps, ops.SanitizeBoundingBoxes(), ops.Normalize(0, 1), ops.ToCHW()]
    return first_pixels(batches_of(job, source, steps, batch_ops=[ops.TorchvisionBatch()]))


def ssd(job: Job) -> Iterator[Any]:
    steps = [
        ops.RandomPhotometricDistort(),
        ops.RandomZoomOut(COCO_FILL),
        ops.RandomIoUCrop(),
        ops.RandomHorizontalFlip(),
    ]
    return _coco(job, steps, False)


def jitter(job: Job) -> Iterator[Any]:
    steps = [
        ops.ScaleJitter(JITTER_SIZE),
        ops.RandomCrop(JITTER_SIZE, pad_if_needed=True, fill=COCO_FILL),
        ops.RandomHorizontalFlip(),
    ]
    return _coco(job, steps, True)


def timm(job: Job) -> Iterator[Any]:
    from contenders.dataloader import timm_transform
    from ringload.torch import from_torchvision

    steps = [ops.Decode(), *from_torchvision(timm_transform())]
    return batches_of(job, rl.ImageFolder(job.root), steps)


def dino(job: Job) -> Iterator[Any]:
    """On ops alone, with their own kind of blur."""

    def view(size: int, scale: tuple[float, float], blur: float, solarize: float = 0) -> list[Any]:
        return [
            ops.RandomResizedCrop(size, scale, interpolation="bicubic"),
            ops.RandomHorizontalFlip(),
            ops.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8),
            ops.RandomGrayscale(0.2),
            ops.GaussianBlur(13, p=blur),
            ops.RandomSolarize(128, solarize),
            ops.Normalize(MEAN, STD),
            ops.ToCHW(),
        ]

    views = {"image": view(CROP, (0.4, 1), 1), "second": view(CROP, (0.4, 1), 0.1, 0.2)}
    views |= {f"local{number}": view(LOCAL_CROP, (0.05, 0.4), 0.5) for number in range(8)}
    return batches_of(job, rl.ImageFolder(job.root), [ops.Decode(), ops.Views(views)])


def records(job: Job) -> Iterator[Any]:
    loader = rl.Loader(rl.TFRecords(job.root), batch_size=job.batch_size, num_workers=job.workers)
    while True:
        for batch in loader:
            yield batch["long0"], batch["scalar0"]


def _from_files(job: Job) -> Iterator[Any]:
    return train(replace(job, root=str(Path(job.root).with_name("imagenet"))))


def train_tar(job: Job) -> Iterator[Any]:
    if job.variant == "folder":
        return _from_files(job)
    source = rl.TarShards(job.root, {"image": "jpg", "label": "cls"})
    return batches_of(job, source, [*_augment(job), ops.ToCHW()])


def train_tfrecord(job: Job) -> Iterator[Any]:
    if job.variant == "folder":
        return _from_files(job)
    return batches_of(job, rl.TFRecords(job.root), [*_augment(job), ops.ToCHW()])


train_one_gzip = train_tar


def train_parquet(job: Job) -> Iterator[Any]:
    if job.variant.startswith("folder"):
        return _from_files(job)
    return batches_of(job, rl.Parquet(job.root), [*_augment(job), ops.ToCHW()])


train_snappy = train_parquet


def table(job: Job) -> Iterator[Any]:
    options = {"batch_size": job.batch_size, "drop_last": True, "num_workers": job.workers}
    loader = rl.Loader(rl.Parquet(job.root, fill=0), shuffle=True, **options)
    while True:
        for batch in loader:
            yield batch["I3"], batch["label"]


table_text = table


def video(job: Job, stride: int = 4) -> Iterator[Any]:
    moves = [ops.RandomResizedCrop(CROP), ops.RandomHorizontalFlip(), ops.ToCHW()]
    steps = [ops.DecodeVideo(CLIP_FRAMES, stride), *moves]
    return batches_of(job, rl.VideoFolder(job.root), steps, "video")


def whisper(job: Job, seconds: int | None = 30) -> Iterator[Any]:
    steps = [ops.DecodeAudio(16_000, seconds), ops.LogMel()]
    return batches_of(job, rl.AudioFolder(job.root), steps, "audio")


video_720p = video
dense_video = dense_video_720p = functools.partial(video, stride=1)
whisper_unpadded = functools.partial(whisper, seconds=None)
