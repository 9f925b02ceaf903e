"""The measuring loop: a trainer that takes batches, and at most pretends to use them."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass
from statistics import median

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


@dataclass(frozen=True)
class Duration:
    seconds: float
    steps: int | None
    """Replaces `seconds`, and the warm-up."""
    log_interval: int | None


def measure(
    sizes: Iterator[int],
    step: Callable[[], float],
    duration: Duration,
    burst: int,
    advance: Callable[[float], None],
    at_edge: Callable[[], None],
) -> tuple[Measurement, list[tuple[float, int]]]:
    """Time an endless iterator of batch sizes, whose workers have not started.

    `step` runs after each batch, and returns the seconds for which it kept the device busy.
    `advance` is told each further share of the measurement that is done; the shares add up to 1.
    `at_edge` is called just before and after the timed part. Also returns the time and the samples
    so far after each batch.
    """
    start = time.perf_counter()
    next(sizes)
    first_batch_seconds = time.perf_counter() - start
    step()

    # Batches prefetched during start-up would otherwise count as free.
    warm = time.perf_counter() + _WARM_UP_SECONDS
    while not duration.steps and time.perf_counter() < warm:
        for _ in range(burst):
            next(sizes)
            step()

    samples = steps = 0
    elapsed = share = done = shown = progress_cpu = stepping = 0.0
    history, interval = [(0.0, 0)], duration.log_interval
    workers_cpu = _usage.cpu_seconds(_usage.descendants())
    at_edge()
    trainer_cpu, start = time.process_time(), time.perf_counter()
    # Workers that each build a whole batch deliver in bursts. Taking whole bursts makes the
    # interval end at the point of a burst where it began.
    while share < 1 or (steps % burst and not duration.steps):
        samples += next(sizes)
        stepping += step()
        steps += 1
        elapsed = time.perf_counter() - start
        history.append((elapsed, samples))
        share = min(1.0, steps / duration.steps if duration.steps else elapsed / duration.seconds)
        if interval and steps % interval == 0:
            seconds, count = (
                elapsed - history[-1 - interval][0],
                samples - history[-1 - interval][1],
            )
            rates = f"{interval / seconds:,.2f} steps/s, {count / seconds:,.0f} samples/s"
            print(f"step {steps}: {rates}", file=sys.stderr)
        if share == 1 or elapsed > shown + 0.2:
            before = time.thread_time()
            advance(share - done)
            progress_cpu += time.thread_time() - before
            done, shown = share, elapsed
    trainer_cpu = time.process_time() - trainer_cpu - progress_cpu
    at_edge()
    pids = _usage.descendants()  # The loader may have added workers.
    workers_cpu = max(_usage.cpu_seconds(pids) - workers_cpu, 0)

    return Measurement(
        samples_per_second=samples / elapsed,
        batches_per_second=steps / elapsed,
        first_batch_seconds=first_batch_seconds,
        wait_share=max(0.0, 1 - stepping / elapsed),
        trainer_cpu_cores=trainer_cpu / elapsed,
        workers_cpu_cores=workers_cpu / elapsed,
        trainer_memory_bytes=_usage.memory_bytes([os.getpid()]),
        workers_memory_bytes=_usage.memory_bytes(pids),
    ), history


def medians(rounds: Sequence[Measurement]) -> Measurement:
    return Measurement(*map(median, zip(*map(astuple, rounds), strict=True)))


def speedup(ours: Sequence[Measurement], theirs: Sequence[Measurement]) -> float:
    """Return the median of the ratios within each round, which a drifting machine affects least."""
    pairs = zip(ours, theirs, strict=True)
    return median(a.samples_per_second / b.samples_per_second for a, b in pairs)
