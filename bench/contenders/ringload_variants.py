"""ringload in another setting, as the yardstick for ringload itself."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from contenders import ringload
from workloads import Job

VERSIONS = ringload.VERSIONS


def train_tar(job: Job) -> Iterator[Any]:
    return ringload.train(replace(job, root=str(Path(job.root).with_name("imagenet"))))


train_tfrecord = train_tar


def train_one_gzip(job: Job) -> Iterator[Any]:
    return ringload.train_one_gzip(replace(job, workers=1))
