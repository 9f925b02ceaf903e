"""pyarrow by itself: it reads a file, takes its rows in a random order, and gives NumPy arrays."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from workloads import Job

VERSIONS = {"pyarrow": pa.__version__}


def _shuffled(path: Path) -> dict[str, Any]:
    rows = pq.read_table(path)
    rows = rows.take(np.random.default_rng().permutation(len(rows)))
    return {
        name: (column.fill_null(0) if column.null_count else column).to_numpy()
        for name, column in zip(rows.column_names, rows.columns, strict=True)
    }


def _ahead(paths: Iterator[Path], threads: int) -> Iterator[dict[str, Any]]:
    pool = ThreadPoolExecutor(threads)
    pending = collections.deque(pool.submit(_shuffled, next(paths)) for _ in range(threads))
    for path in paths:
        pending.append(pool.submit(_shuffled, path))
        yield pending.popleft().result()


def table(job: Job) -> Iterator[Any]:
    pa.set_cpu_count(job.workers)
    paths = itertools.cycle(sorted(Path(job.root).iterdir()))
    for columns in _ahead(paths, job.workers) if job.variant else map(_shuffled, paths):
        for end in range(job.batch_size, len(columns["label"]) + 1, job.batch_size):
            batch = {name: column[end - job.batch_size : end] for name, column in columns.items()}
            yield batch["I3"], batch["label"]


table_text = table
