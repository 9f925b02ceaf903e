"""The table in shared memory where each worker says what it is doing and has done."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ringload._native.leaves import Array
from ringload._native.memory import Ring
from ringload._native.meter import Column, Event, LoopStage, Meter, Now

_SLOWEST = 5
_SLOW_SAMPLE = np.dtype([("ns", "i8"), ("stage", "i8"), ("name", "S496")])
_NAMED_STAGES = 32
_NAMED_STAGE = np.dtype([("name", "S64"), ("outer", "i8"), ("native", "i8")])

# In a worker's log, this minus a slot's number says that the slot has become ready.
READY_MARK = -2


class StageInfo(NamedTuple):
    """`kind` is as in `Row`, and `python` marks the user's code."""

    name: str
    kind: str
    python: bool = False
    reads: bool = False
    """It is part of reading the source."""
    changes_count: bool = False


def map_counters(ring: Ring, workers: int, stages: int, producers: int, log_entries: int) -> Array:
    """A row for each worker. `stages` counts those of its loop and its ops."""
    row = np.dtype(
        [
            ("pid", "i8"),
            ("is_wanted", "i8"),
            ("has_died", "i8"),
            ("exit_code", "i8"),
            ("now", "i8", Now.NOW_WORDS),
            ("events", "i8", Event.EVENTS),
            ("times", "i8", (stages + _NAMED_STAGES, Column.COLUMNS)),
            ("parts", "i8", (producers,)),
            ("named", _NAMED_STAGE, _NAMED_STAGES),
            ("slowest", _SLOW_SAMPLE, _SLOWEST),
            ("log", "i8", (log_entries, 2)),
        ]
    )
    rows = max(workers, 1)
    return np.ndarray(rows, row, memoryview(ring.counters(rows * row.itemsize)))


def meter_of(row: Array) -> Meter:
    return Meter(row["now"], row["events"], row["times"], row["named"], row["log"])


def stages_of(row: Array, known: Sequence[StageInfo]) -> list[StageInfo]:
    """A worker's stages by number: the `known` ones, and then the named ones that it has met."""
    stages = list(known)
    for name, number, native in row["named"].tolist():
        outer = known[number]
        kind = outer.kind if outer.kind in ("source", "batch") else "pass"
        python = outer.python and not native
        stages.append(StageInfo(name.decode(errors="ignore"), kind, python, outer.reads))
    return stages


def note_slow(row: Array, elapsed_ns: int, stage: int, sample: str) -> int:
    """Enter a sample among a worker's slowest. Returns the time that the next must exceed."""
    slowest, name = row["slowest"], os.fsencode(sample)[: _SLOW_SAMPLE["name"].itemsize]
    listed = np.flatnonzero(slowest["name"] == name)
    at = listed[0] if len(listed) else slowest["ns"].argmin()
    if elapsed_ns > slowest["ns"][at]:
        slowest[at] = elapsed_ns, stage, name
    return int(slowest["ns"].min())


class StageTimes(NamedTuple):
    """`times` has an entry for each `Column`."""

    stage: StageInfo
    times: Array


class Slow(NamedTuple):
    """A sample's time, and the stage that took most of it."""

    ns: int
    stage: str


@dataclass(frozen=True)
class Totals:
    """The sums over workers, also over those of earlier rings."""

    stages: dict[int | str, StageTimes] = field(default_factory=dict)
    """By number or, since workers number those differently, by the name of a named stage."""
    events: Array = field(default_factory=lambda: np.zeros(Event.EVENTS, np.int64))
    slowest: dict[str, Slow] = field(default_factory=dict)
    parts: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    """For each leaf of a mix, by its number, the rows that it has filled."""

    def plus(self, counters: Array, known: Sequence[StageInfo], running: bool) -> "Totals":
        sums, slowest = dict(self.stages), dict(self.slowest)
        for row in (row for row in counters if row["now"][Now.SINCE]):
            times, now = row["times"].copy(), row["now"].copy()
            if running and now[Now.STAGE] == LoopStage.IDLE:
                # A stage is booked when it ends, and a sleep can be long.
                asleep_ns = time.monotonic_ns() - now[Now.SINCE]
                times[LoopStage.IDLE, [Column.WALL, Column.BLOCKED]] += asleep_ns
            slow = row["slowest"].tolist()
            stages = stages_of(row, known)  # Last, so that all that was read has its name.
            for number in np.flatnonzero(times.any(axis=1)).tolist():
                key = number if number < len(known) else stages[number].name
                stage, before = sums.get(key, (stages[number], 0))
                sums[key] = StageTimes(stage, before + times[number])
            for elapsed_ns, number, name in slow:
                if elapsed_ns > slowest.get(sample := os.fsdecode(name), Slow(0, "")).ns:
                    slowest[sample] = Slow(elapsed_ns, stages[number].name)
        ranked = sorted(slowest.items(), key=lambda item: item[1], reverse=True)[:_SLOWEST]
        events, parts = (counters[name].sum(axis=0) for name in ("events", "parts"))
        return Totals(sums, self.events + events, dict(ranked), self.parts + parts)


@dataclass
class JoinCount:
    """A `Pack` has made `rows` with so many `tokens` and so much `padding`, also ahead of the loop.

    The latest pass that has ended left out a `remainder` of tokens. The trainer counts these.
    """

    name: str
    rows: int = 0
    tokens: int = 0
    padding: int = 0
    remainder: int = 0

    def __str__(self) -> str:
        share = self.padding / max(self.tokens + self.padding, 1)
        left = f"; {self.remainder:,} left over at the end of a pass" * bool(self.remainder)
        return (
            f"{self.name}: {self.tokens:,} tokens in {self.rows:,} rows, {share:.1%} padding{left}"
        )
