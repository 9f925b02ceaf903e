"""The measuring loop: a trainer that takes batches, and at most pretends to use them."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass
from statistics import median
from typing import Any

from ringload.bench import _usage

_WARM_UP_SECONDS = 0.5


@dataclass(frozen=True)
class Measurement:
    samples_per_second: float
    batches_per_second: float
    first_batch_seconds: float
    wait_share: float
    trainer_cpu_cores: float
    workers_cpu_cores: float
    trainer_memory_bytes: float
    workers_memory_bytes: float


def measure(
    batches: Iterator[Any],
    step: Callable[[], float],
    *,
    seconds: float,
    workers: int,
    advance: Callable[[float], None],
) -> Measurement:
    """Time an endless iterator of images, whose workers have not started, for `seconds` or more.

    `step` runs after each batch, and returns the seconds for which it kept the device busy.
    `advance` is told each further share of the measurement that is done; the shares add up to 1.
    """
    start = time.perf_counter()
    next(batches)
    first_batch_seconds = time.perf_counter() - start
    pids = _usage.descendants()

    # Workers that each build a whole batch deliver in bursts. Taking one batch per worker at a
    # time makes the interval end at the point of a burst where it began.
    burst = max(1, workers)

    stepping = 0.0

    def take_burst() -> int:
        nonlocal stepping
        samples = 0
        for _ in range(burst):
            samples += len(next(batches))
            stepping += step()
        return samples

    # Batches prefetched during start-up would otherwise count as free.
    warm = time.perf_counter() + _WARM_UP_SECONDS
    while time.perf_counter() < warm:
        take_burst()

    samples = bursts = 0
    elapsed = done = progress_cpu = stepping = 0.0
    workers_cpu, trainer_cpu = _usage.cpu_seconds(pids), time.process_time()
    start = time.perf_counter()
    while elapsed < seconds:
        samples += take_burst()
        bursts += 1
        elapsed = time.perf_counter() - start
        share = min(1.0, elapsed / seconds)
        if share == 1 or (share - done) * seconds > 0.2:
            before = time.thread_time()
            advance(share - done)
            progress_cpu += time.thread_time() - before
            done = share
    trainer_cpu = time.process_time() - trainer_cpu - progress_cpu
    workers_cpu = _usage.cpu_seconds(pids) - workers_cpu

    return Measurement(
        samples_per_second=samples / elapsed,
        batches_per_second=bursts * burst / elapsed,
        first_batch_seconds=first_batch_seconds,
        wait_share=max(0.0, 1 - stepping / elapsed),
        trainer_cpu_cores=trainer_cpu / elapsed,
        workers_cpu_cores=workers_cpu / elapsed,
        trainer_memory_bytes=_usage.memory_bytes([os.getpid()]),
        workers_memory_bytes=_usage.memory_bytes(pids),
    )


def medians(rounds: Sequence[Measurement]) -> Measurement:
    return Measurement(*map(median, zip(*map(astuple, rounds), strict=True)))


def speedup(ours: Sequence[Measurement], theirs: Sequence[Measurement]) -> float:
    """Return the median of the ratios within each round, which a drifting machine affects least."""
    pairs = zip(ours, theirs, strict=True)
    return median(a.samples_per_second / b.samples_per_second for a, b in pairs)
