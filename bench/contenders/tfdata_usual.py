"""tf.data as tutorials write it: interleave the files, parse each record, then batch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from contenders.tfdata import FEATURES, VERSIONS, series_batches
from workloads import Job

__all__ = ["VERSIONS", "records"]


def records(job: Job) -> Iterator[Any]:
    files = tf.data.Dataset.list_files(f"{job.root}/*.gz").repeat()
    rows = tf.data.TFRecordDataset(files, "GZIP", num_parallel_reads=job.workers)
    rows = rows.map(lambda row: tf.io.parse_single_example(row, FEATURES), tf.data.AUTOTUNE)
    return series_batches(job, rows.batch(job.batch_size, drop_remainder=True))
