"""tf.data in its fastest form: only the crop is decoded, inexactly, and never antialiased.

Every pipeline is one endless iterator, because tf.data can stall for seconds when one ends.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from workload_files import SERIES
from workloads import CIFAR_MEAN_BGR, CROP, EVAL_RESIZE, MEAN, STD, Job, read_list, small_images

VERSIONS = {"tensorflow": tf.__version__}


def _batches(job: Job, dataset: Any) -> Iterator[Any]:
    options = tf.data.Options()
    options.deterministic = False
    options.threading.private_threadpool_size = job.workers
    options.threading.max_intra_op_parallelism = 1
    yield from dataset.prefetch(tf.data.AUTOTUNE).with_options(options)


def _images(job: Job, transform: Callable[[Any], Any]) -> Iterator[Any]:
    paths = sorted(Path(job.root).glob("*/*"))
    classes = {name: label for label, name in enumerate(sorted({p.parent.name for p in paths}))}
    rows = ([str(path) for path in paths], [classes[path.parent.name] for path in paths])
    dataset = (
        tf.data.Dataset.from_tensor_slices(rows)
        .shuffle(len(paths))
        .repeat()
        .map(
            lambda path, label: (transform(tf.io.read_file(path)), label),
            num_parallel_calls=job.workers,
        )
        .batch(job.batch_size, drop_remainder=True)
    )
    return _batches(job, dataset)


def _resized_window(encoded: Any, window: list[Any]) -> Any:
    image = tf.io.decode_and_crop_jpeg(
        encoded, tf.stack(window), channels=3, fancy_upscaling=False, dct_method="INTEGER_FAST"
    )
    return tf.image.resize(image, (CROP, CROP))


def _random_crop(encoded: Any) -> Any:
    start, size, _ = tf.image.sample_distorted_bounding_box(
        tf.io.extract_jpeg_shape(encoded),
        tf.zeros((1, 0, 4)),
        min_object_covered=0.0,
        aspect_ratio_range=(3 / 4, 4 / 3),
        area_range=(0.08, 1.0),
        max_attempts=10,
        use_image_if_no_bounding_boxes=True,
    )
    return _resized_window(encoded, [start[0], start[1], size[0], size[1]])


def train(job: Job) -> Iterator[Any]:
    def transform(encoded: Any) -> Any:
        return tf.image.random_flip_left_right(tf.cast(_random_crop(encoded), tf.uint8))

    return _images(job, transform)


def train_float(job: Job) -> Iterator[Any]:
    # Broadcasting over an innermost axis of 3 is much slower than whole-image operands.
    scale = tf.broadcast_to([1 / (255 * std) for std in STD], (CROP, CROP, 3))
    shift = tf.broadcast_to([m / s for m, s in zip(MEAN, STD, strict=True)], (CROP, CROP, 3))

    def transform(encoded: Any) -> Any:
        return tf.image.random_flip_left_right(_random_crop(encoded)) * scale - shift

    return _images(job, transform)


def eval(job: Job) -> Iterator[Any]:
    def transform(encoded: Any) -> Any:
        shape = tf.io.extract_jpeg_shape(encoded)
        side = tf.minimum(shape[0], shape[1]) * CROP // EVAL_RESIZE
        window = [(shape[0] - side) // 2, (shape[1] - side) // 2, side, side]
        return tf.cast(_resized_window(encoded, window), tf.uint8)

    return _images(job, transform)


def arrays(job: Job) -> Iterator[Any]:
    images, labels = map(tf.constant, small_images())
    count = len(labels)

    def epoch(_: Any) -> Any:
        order = tf.random.shuffle(tf.range(count))[: count - count % job.batch_size]
        return tf.data.Dataset.from_tensor_slices(tf.reshape(order, (-1, job.batch_size)))

    # Shuffling and gathering whole batches avoids tf.data's cost per element.
    dataset = (
        tf.data.Dataset.range(1)
        .repeat()
        .flat_map(epoch)
        .map(lambda rows: (tf.gather(images, rows), tf.gather(labels, rows)))
    )
    return _batches(job, dataset)


def png(job: Job) -> Iterator[Any]:
    paths, labels = read_list(job.root)
    mean = tf.reshape(CIFAR_MEAN_BGR, (3, 1, 1))

    def read(path: Any, label: Any) -> Any:
        return tf.io.decode_png(tf.io.read_file(path), channels=3), label

    # On whole batches, which spares tf.data's cost per element and op.
    def finish(images: Any, labels: Any) -> Any:
        flips = tf.random.uniform((job.batch_size, 1, 1, 1)) < 0.5
        planes = tf.reverse(tf.transpose(images, (0, 3, 1, 2)), [1])
        return tf.cast(tf.where(flips, tf.reverse(planes, [3]), planes), tf.float32) - mean, labels

    dataset = tf.data.Dataset.from_tensor_slices((paths, labels)).shuffle(len(paths)).repeat()
    dataset = dataset.map(read, job.workers).batch(job.batch_size, drop_remainder=True)
    return _batches(job, dataset.map(finish, job.workers))


FEATURES = {name: tf.io.FixedLenFeature(*spec) for name, spec in SERIES.items()}


def series_batches(job: Job, dataset: Any) -> Iterator[Any]:
    return ((batch["long0"], batch["scalar0"]) for batch in _batches(job, dataset))


def records(job: Job) -> Iterator[Any]:
    # Batching inside `interleave` lets each file's thread hand over one element a batch.
    def read(path: Any) -> Any:
        rows = tf.data.TFRecordDataset(path, "GZIP").batch(job.batch_size, drop_remainder=True)
        return rows.map(lambda batch: tf.io.parse_example(batch, FEATURES))

    files = tf.data.Dataset.list_files(f"{job.root}/*.gz").repeat()
    return series_batches(job, files.interleave(read, job.workers, num_parallel_calls=job.workers))
