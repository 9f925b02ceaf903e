"""How many batches are ordered ahead, and by how many workers, where the user has left that to us.

Neither changes a batch. Both grow only while the trainer waits although the ring is full.
"""

import math
from time import monotonic_ns
from typing import NamedTuple

import numpy as np

from ringload._core._config import WorkerConfig
from ringload._core._launchers import local_ranks
from ringload._core._resources import available_memory, default_workers, private_memory
from ringload._native.leaves import Array
from ringload._native.meter import Column, Event, LoopStage, Now
from ringload._native.pool import SLOTS
from ringload._runtime._processes import Processes
from ringload._schedule._tasks import Task

# Large batches get the least depth that keeps the workers busy. Small ones get more, up to these
# limits, so that nobody sleeps and wakes for every batch.
_MIN_DEPTH, _SMALL_DEPTH, _SMALL_BYTES = 4, 32, 8 << 20
_SMALL_RECORD_BYTES = 64 << 20  # For a stream's records, which stay in the ring with their batch.
_RECORD_STEP_BYTES = 256 << 10  # The depth is fitted anew when a batch's records change by more.
_HUGE_BYTES = 64 << 20
_MAX_DEPTH = SLOTS // 2
# The ring may grow to so many bytes, or batches if that is more, within a share of the memory.
_GROWN_BYTES, _GROWN_DEPTH, _MEMORY_SHARE = 224 << 20, 12, 4

_TICK_NS = 100_000_000
_WAKE_UP_NS = 1_000_000  # A shorter wait is the cost of handing over, which nothing here cures.
_TOLERATED, _STALL_NS = 0.04, 30_000_000  # The share of the time, and what may be lost beyond it.
_LEAST_GROWTH, _MOST_GROWTH = 1.25, 4
_LEAST_WORKER_BYTES = 8 << 20


class _Usage(NamedTuple):
    """Sums in nanoseconds, apart from the samples. `waited` is the trainer's, on a full ring."""

    wall: int
    waited: int
    idle: int
    lacking: int
    cpu: int
    blocked: int
    queued: int
    samples: int

    def since(self, earlier: "_Usage") -> "_Usage":
        return _Usage._make(max(now - then, 0) for now, then in zip(self, earlier, strict=True))


class _Trial(NamedTuple):
    """The workers before the latest growth, and the samples a nanosecond that they could make."""

    workers: int
    capacity: float


def _least_gain(growth: float) -> float:
    """For so many times the workers. A busy machine's drift must not pass for it."""
    return max(1.15, 1 + (growth - 1) / 8)


class Tuner:
    """One for each worker pool, in the trainer."""

    def __init__(self, config: WorkerConfig, counters: Array, processes: Processes) -> None:
        self._config, self._counters, self._processes = config, counters, processes
        self.depth, self.workers = 0, config.count
        self.stalled_ns = 0
        """For how long workers had nothing to do while the trainer waited for a slow sample."""
        self.more_only_queue = False
        self._most_workers = max(len(counters) - 1, config.count)
        self._ranges, self._nbytes, self._record_bytes = 1, -1, 0
        self._waited_ns = self._waited_at_tick_ns = self._lost_ns = self._tick_ns = 0
        self._has_grown = True
        self._at_tick: _Usage | None = None
        self._at_change: _Usage | None = None
        self._trial: _Trial | None = None
        self._cores = self._reserve_bytes = 0

    def expect(self, task: Task) -> None:
        """Before the first batch, whose size is not known."""
        self._ranges = -(-task.rows // task.range_rows)
        self.depth = self._usual_depth(_HUGE_BYTES)

    def saw_batch(self, task: Task, nbytes: int) -> None:
        self._has_grown = False
        if nbytes > self._nbytes:
            self._ranges, self._nbytes = -(-task.rows // task.range_rows), nbytes
            self._fit_depth()

    def saw_records(self, nbytes: int) -> None:
        """What a stream's records take for each batch that is ordered."""
        if abs(nbytes - self._record_bytes) > _RECORD_STEP_BYTES:
            self._record_bytes = nbytes
            if self._nbytes >= 0:
                self._fit_depth()

    def _fit_depth(self) -> None:
        self.depth = max(self._usual_depth(self._nbytes), min(self.depth, self._most_depth()))

    def _usual_depth(self, nbytes: int) -> int:
        if self._config.depth:
            return min(self._config.depth, _MAX_DEPTH)
        workers = self._config.count
        # A worker with a whole batch to itself needs the next one at hand.
        busy = 2 * workers if self._ranges == 1 else -(-workers // self._ranges)
        small = min(max(_SMALL_DEPTH, 2 * workers), _SMALL_BYTES // max(nbytes, 1))
        small = min(small, _SMALL_RECORD_BYTES // max(self._record_bytes, 1))
        return min(max(_MIN_DEPTH if nbytes < _HUGE_BYTES else 2, busy, small), _MAX_DEPTH)

    def _most_depth(self) -> int:
        if self._config.depth or not self._cores:  # Nothing has grown yet, or may.
            return 0
        nbytes = max(self._nbytes + self._record_bytes, 1)
        fitting = available_memory() // (_MEMORY_SHARE * local_ranks().size * nbytes)
        return min(max(_GROWN_BYTES // nbytes, _GROWN_DEPTH), fitting, _MAX_DEPTH)

    def waited(self, nanoseconds: int) -> None:
        """The trainer has, for a batch, with as many ordered as `depth` allows."""
        if nanoseconds > _WAKE_UP_NS and self._nbytes >= 0:
            self._waited_ns += nanoseconds
        self.look()

    def look(self) -> None:
        """Call it often. While the model is the limit, it reads no counter."""
        if (now_ns := monotonic_ns()) < self._tick_ns + _TICK_NS:
            return
        self._tick_ns, has_waited = now_ns, self._waited_ns > self._waited_at_tick_ns
        self._waited_at_tick_ns = self._waited_ns
        if self.workers > self._config.count:
            self._mind_memory()
        if not (has_waited or self._at_tick):
            return
        self._cores = self._cores or default_workers()
        usage = self._usage()
        if self._at_tick:
            self._tune_depth(usage.since(self._at_tick))
        if self._most_workers > self.workers or self._trial:
            self._tune_workers(usage)
        self._at_tick = usage if has_waited else None

    def let_go(self) -> None:
        """Of the ring. What it has chosen can still be read."""
        self._counters = self._counters[:0].copy()

    def _usage(self) -> _Usage:
        rows, now_ns = self._counters, monotonic_ns()
        times, events = rows["times"].sum(axis=0), rows["events"].sum(axis=0)
        stage, since = rows["now"][:, Now.STAGE], rows["now"][:, Now.SINCE]
        # A stage is booked when it ends, and a sleep can be long.
        idle = (
            times[LoopStage.IDLE, Column.BLOCKED] + (now_ns - since[stage == LoopStage.IDLE]).sum()
        )
        busy = np.delete(times, LoopStage.IDLE, axis=0).sum(axis=0)
        wall, blocked, queued = busy[[Column.WALL, Column.BLOCKED, Column.PREEMPTED]].tolist()
        lacking, threads, samples = events[
            [Event.LACKING_NS, Event.THREADS_NS, Event.SAMPLES]
        ].tolist()
        cpu = wall - blocked - queued + threads
        return _Usage(
            now_ns, self._waited_ns, int(idle), lacking, cpu, blocked - lacking, queued, samples
        )

    def _tune_depth(self, used: _Usage) -> None:
        """A deeper ring gives workers something to do behind a slow sample, or to read ahead."""
        lost_ns = 0
        if used.cpu + used.queued < 0.9 * self._cores * used.wall:
            lost_ns = min(used.waited, (used.idle + used.lacking) // self.workers)
            self.stalled_ns += min(used.waited, used.idle // self.workers)
        self._lost_ns = max(self._lost_ns + lost_ns - int(_TOLERATED * used.wall), 0)
        if self._lost_ns > _STALL_NS and not self._has_grown:  # One hiccup is one step.
            self._deepen(self.depth * 3 // 2 + 1)
            self._lost_ns, self._has_grown = 0, True

    def _deepen(self, depth: int) -> None:
        self.depth = max(self.depth, min(depth, self._most_depth()))

    def _tune_workers(self, usage: _Usage) -> None:
        """More workers than cores overlap the waits of the user's code, if those do not queue."""
        if self._at_change is None or self._processes.is_changing():
            self._at_change = usage
            return
        used = usage.since(self._at_change)
        if used.samples < 2 * self.workers or not used.cpu:
            return
        self.workers, self._at_change = self._processes.count(), usage
        busy_ns = used.cpu + used.blocked
        # A worker that is starved of a lock books nothing, so this goes by the clock.
        occupied_ns = self.workers * used.wall - used.idle - used.lacking - used.queued
        capacity = self.workers * used.samples / max(occupied_ns, busy_ns)
        trial, self._trial = self._trial, None
        if trial and capacity < trial.capacity * _least_gain(self.workers / trial.workers):
            self._most_workers, self.more_only_queue = trial.workers, True
            return self._resize(trial.workers)
        if used.waited < _TOLERATED * used.wall or used.idle > busy_ns // 2:
            return
        wanted = min(
            _MOST_GROWTH * self.workers,
            self._cores * busy_ns / used.cpu,
            _LEAST_GROWTH * self.workers * used.wall / max(used.wall - used.waited, 1),
            self._most_workers,
        )
        if wanted >= _LEAST_GROWTH * self.workers and used.blocked > used.cpu // 4:
            self._grow(math.ceil(wanted), capacity)

    def _grow(self, wanted: int, capacity: float) -> None:
        available = available_memory()
        self._reserve_bytes = self._reserve_bytes or available // _MEMORY_SHARE
        each = max(private_memory(self._counters["pid"].item(0)), _LEAST_WORKER_BYTES)
        room = (available - 2 * self._reserve_bytes) // local_ranks().size
        wanted = min(wanted, self.workers + room // each, self._most_depth() * self._ranges)
        if wanted >= _LEAST_GROWTH * self.workers:
            self._trial = _Trial(self.workers, capacity)
            self._deepen(3 * wanted // (2 * self._ranges) + 2)
            self._resize(wanted)

    def _mind_memory(self) -> None:
        """A worker grows as it touches the objects that it shares with the trainer."""
        if available_memory() < self._reserve_bytes and not self._processes.is_changing():
            self._most_workers, self._trial = (self.workers + self._config.count) // 2, None
            self._resize(self._most_workers)

    def _resize(self, workers: int) -> None:
        self.workers, self._at_change = workers, None
        self._processes.resize(workers)
