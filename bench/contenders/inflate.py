"""The limit for compressed records: every core inflates, and nothing is checked or parsed."""

from __future__ import annotations

import itertools
import multiprocessing
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip

from workloads import Job

VERSIONS = {"isal": version("isal")}


def _inflate(path: Path) -> None:
    with igzip.open(path) as file:
        while file.read(256 << 10):  # `readinto` would add a copy.
            pass


def records(job: Job) -> Iterator[Any]:
    """Each file holds one batch. What is yielded only stands for it."""
    stand_in = np.random.default_rng(0).random((job.batch_size, 155), np.float32)
    files = itertools.islice(itertools.cycle(Path(job.root).glob("*.gz")), 10_000)
    for _ in multiprocessing.Pool(job.workers).imap_unordered(_inflate, files):
        yield stand_in, stand_in[:, 0]
