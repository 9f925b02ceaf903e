"""The table in shared memory where each worker says what it is doing and has done."""

from typing import Any

import numpy as np

from ringload._leaves import Array

POSITION, STAGE, _FIRST = 0, 1, 2


def map_counters(ring: Any, workers: int, stages: int) -> Array:
    """A row for each worker: its position and stage, then nanoseconds and calls for each stage."""
    width = -(-(_FIRST + 2 * stages) // 8) * 8  # Rows share no cache line.
    shape = (max(workers, 1), width)
    return np.ndarray(shape, np.int64, ring.counters(8 * shape[0] * width))


def count(row: memoryview, stage: int, elapsed_ns: int) -> None:
    row[_FIRST + 2 * stage] += elapsed_ns
    row[_FIRST + 2 * stage + 1] += 1


def totals(counters: Array, stages: int) -> Array:
    """Nanoseconds and calls of each stage, over all workers."""
    summed: Array = counters[:, _FIRST : _FIRST + 2 * stages].sum(axis=0)
    return summed.reshape(stages, 2)
