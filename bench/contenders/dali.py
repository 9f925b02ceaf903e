"""NVIDIA DALI on the CPU, decoding only the crop."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from nvidia import dali
from nvidia.dali import fn, types

from workloads import CIFAR_MEAN_BGR, CROP, EVAL_RESIZE, MEAN, STD, Job, read_list

VERSIONS = {"dali": dali.__version__}


def _images(job: Job, transform: Callable[[Any], Any], **files: Any) -> Iterator[Any]:
    pipeline = dali.Pipeline(batch_size=job.batch_size, num_threads=job.workers, device_id=None)
    with pipeline:
        encoded, labels = fn.readers.file(
            **files or {"file_root": job.root}, shuffle_after_epoch=True
        )
        pipeline.set_outputs(transform(encoded), labels)
    pipeline.build()
    while True:
        yield tuple(field.as_tensor() for field in pipeline.run())


def _random_crop(encoded: Any) -> Any:
    image = fn.decoders.image_random_crop(
        encoded, random_area=(0.08, 1.0), random_aspect_ratio=(3 / 4, 4 / 3)
    )
    # A negative width mirrors within the resize, which saves a pass.
    width = fn.random.uniform(values=(-CROP, CROP))
    return fn.resize(image, resize_x=width, resize_y=CROP)


def train(job: Job) -> Iterator[Any]:
    return _images(job, _random_crop)


def train_float(job: Job) -> Iterator[Any]:
    def transform(encoded: Any) -> Any:
        return fn.crop_mirror_normalize(
            _random_crop(encoded),
            mean=[255 * mean for mean in MEAN],
            std=[255 * std for std in STD],
            dtype=types.FLOAT,
            output_layout="CHW",
        )

    return _images(job, transform)


def eval(job: Job) -> Iterator[Any]:
    def transform(encoded: Any) -> Any:
        shape = fn.peek_image_shape(encoded, dtype=types.FLOAT)
        side = dali.math.floor(dali.math.min(shape[0], shape[1]) * (CROP / EVAL_RESIZE))
        image = fn.decoders.image_crop(encoded, crop_h=side, crop_w=side)
        return fn.resize(image, size=(CROP, CROP))

    return _images(job, transform)


def png(job: Job) -> Iterator[Any]:
    def transform(encoded: Any) -> Any:
        return fn.crop_mirror_normalize(
            fn.decoders.image(encoded, output_type=types.BGR),
            mean=list(CIFAR_MEAN_BGR),
            mirror=fn.random.coin_flip(),
            dtype=types.FLOAT,
            output_layout="CHW",
        )

    paths, labels = read_list(job.root)
    return _images(job, transform, files=paths, labels=labels)
