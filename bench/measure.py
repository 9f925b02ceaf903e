"""Time one contender on one workload. run.py starts this in the contender's environment."""

from __future__ import annotations

import importlib
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workloads import WORKLOADS, Job, Workload


def _checked_samples(batch: tuple[Any, Any], workload: Workload) -> NDArray[Any]:
    samples, labels = (np.asarray(field) for field in batch)
    shapes = [(workload.batch_size, *shape) for shape in workload.shapes]
    matches = any(
        len(shape) == samples.ndim
        and all(size in (-1, actual) for size, actual in zip(shape, samples.shape, strict=True))
        for shape in shapes
    )
    if not matches or samples.dtype != workload.dtype:
        raise ValueError(
            f"Got {samples.dtype} {samples.shape}; the workload needs {workload.dtype} {shapes}."
        )
    if labels.size != workload.batch_size:
        raise ValueError(f"Got {labels.size} labels for {workload.batch_size} samples.")
    return samples


def check(batches: Iterator[Any], workload: Workload) -> None:
    """Raise ValueError unless the contender delivers what the workload defines."""
    for _ in range(2):  # Datasets repeat their samples, so one small batch can be alike by chance.
        samples = _checked_samples(next(batches), workload)
        if not all(np.array_equal(samples[0], sample) for sample in samples):
            return
    raise ValueError("The samples of a batch are all the same.")


def consume(batches: Iterator[Any], seconds: float, workers: int) -> tuple[int, float]:
    """Drop batches for at least `seconds`; return their number and the time taken.

    Workers that each build a whole batch deliver in bursts. Taking one batch per worker between
    looks at the clock makes the interval end at the point of a burst where it began.
    """
    count = 0
    start = time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        for _ in range(workers):
            next(batches)
        count += workers
    return count, elapsed


def warmed_up(request: dict[str, Any]) -> Iterator[Any]:
    """A contender's endless batches."""
    workload = WORKLOADS[request["workload"]]
    job = Job(request["root"], workload.batch_size, request["workers"], request["variant"])
    module = importlib.import_module(f"contenders.{request['module']}")
    batches: Iterator[Any] = getattr(module, request["workload"].replace("-", "_"))(job)
    check(batches, workload)
    # This empties whatever was prefetched during start-up, which would otherwise count as free.
    consume(batches, workload.warm_up_seconds, job.workers)
    return batches


def main() -> None:
    request = json.loads(sys.argv[1])
    workload, batches = WORKLOADS[request["workload"]], warmed_up(request)
    count, elapsed = consume(batches, request["seconds"], request["workers"])
    check(batches, workload)

    versions = sys.modules[f"contenders.{request['module']}"].VERSIONS
    result = {"rate": count * workload.batch_size / elapsed, "versions": versions}
    Path(request["result"]).write_text(json.dumps(result))
    # Some loaders take seconds to shut down; run.py ends the whole process group instead.
    os._exit(0)


if __name__ == "__main__":
    main()
