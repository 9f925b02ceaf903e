"""The table in shared memory where each worker says what it is doing and has done."""

import os
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringload._native.leaves import Array
from ringload._native.meter import Column, Event, Meter, Now, Stage

_SLOWEST = 5
_SLOW_SAMPLE = np.dtype([("ns", "i8"), ("stage", "i8"), ("name", "S496")])

# In a worker's log, this minus a slot's number says that the slot has become ready.
READY_MARK = -2


def map_counters(ring: Any, workers: int, stages: int, log_entries: int) -> Array:
    """A row for each worker."""
    row = np.dtype(
        [
            ("now", "i8", Now.NOW_WORDS),
            ("events", "i8", Event.EVENTS),
            ("times", "i8", (stages, Column.COLUMNS)),
            ("slowest", _SLOW_SAMPLE, _SLOWEST),
            ("log", "i8", (log_entries, 2)),
        ]
    )
    rows = max(workers, 1)
    return np.ndarray(rows, row, ring.counters(rows * row.itemsize))


def meter_of(row: Any) -> Meter:
    return Meter(row["now"], row["events"], row["times"], row["log"])


def note_slow(row: Any, elapsed_ns: int, stage: int, sample: str) -> int:
    """Enter a sample among a worker's slowest. Returns the time that the next must exceed."""
    slowest, name = row["slowest"], os.fsencode(sample)[: _SLOW_SAMPLE["name"].itemsize]
    listed = np.flatnonzero(slowest["name"] == name)
    at = listed[0] if len(listed) else slowest["ns"].argmin()
    if elapsed_ns > slowest["ns"][at]:
        slowest[at] = elapsed_ns, stage, name
    return int(slowest["ns"].min())


@dataclass(frozen=True)
class Totals:
    """The sums over workers, also over those of earlier rings."""

    times: Array
    events: Array
    slowest: dict[str, tuple[int, int]]
    """Nanoseconds and the longest stage of each sample."""

    @classmethod
    def zero(cls, stages: int) -> "Totals":
        times = np.zeros((stages, Column.COLUMNS), np.int64)
        return cls(times, np.zeros(Event.EVENTS, np.int64), {})

    def plus(self, counters: Array, running: bool) -> "Totals":
        times, now = self.times + counters["times"].sum(axis=0), counters["now"].copy()
        if running:  # A stage is booked when it ends, and a sleep can be long.
            asleep = time.monotonic_ns() - now[now[:, Now.STAGE] == Stage.IDLE, Now.SINCE]
            times[Stage.IDLE, [Column.WALL, Column.BLOCKED]] += asleep.sum()
        slowest = dict(self.slowest)
        for elapsed_ns, stage, name in counters["slowest"].ravel().tolist():
            if elapsed_ns > slowest.get(sample := os.fsdecode(name), (0, 0))[0]:
                slowest[sample] = elapsed_ns, stage
        ranked = sorted(slowest.items(), key=lambda item: item[1], reverse=True)[:_SLOWEST]
        return Totals(times, self.events + counters["events"].sum(axis=0), dict(ranked))
