"""A timeline of the trainer, the workers and the slots, in Chrome's trace event format."""

import itertools
import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import ringload as rl
from ringload._loader import coordinator_of
from ringload._native.meter import LoopStage
from ringload._stats._counters import READY_MARK

_LOG_ENTRIES = 1 << 17  # For each worker. A timeline ends where the first log is full.
_TRAINER, _WORKERS, _SLOTS = 1, 2, 3


class _Span(NamedTuple):
    group: int
    track: int
    name: str
    start_ns: int
    end_ns: int


def record(loader: rl.Loader) -> None:
    coordinator = coordinator_of(loader)
    coordinator.change_workers(replace(coordinator.executor.workers, log_entries=_LOG_ENTRIES))
    coordinator.clock.spans = []


def _spans(loader: rl.Loader) -> list[_Span]:
    coordinator = coordinator_of(loader)
    logs = coordinator.executor.logs()
    spans = [_Span(_TRAINER, 0, *span) for span in coordinator.clock.spans or ()]
    slots = defaultdict(list)
    for time_ns, slot, state in logs.moves:
        slots[slot].append((time_ns, state))
    horizon = max(span.end_ns for span in spans)
    for number, worker in enumerate(logs.workers):
        log = worker.switches.tolist()
        if len(log) == _LOG_ENTRIES:
            horizon = min(horizon, log[-1][0])
        for time_ns, code in log:
            if code <= READY_MARK:
                slots[READY_MARK - code].append((time_ns, "ready"))
        for (start, stage), (end, _) in itertools.pairwise(e for e in log if e[1] > READY_MARK):
            if stage not in (LoopStage.OFF, LoopStage.IDLE):
                spans.append(_Span(_WORKERS, number, worker.stages[stage].name, start, end))
    for slot, states in slots.items():
        for (start, state), (end, _) in itertools.pairwise(sorted(states)):
            if state != "free":
                spans.append(_Span(_SLOTS, slot, state, start, end))
    return [span for span in spans if span.start_ns <= horizon]


def write(path: Path, loader: rl.Loader) -> None:
    spans = _spans(loader)
    zero = min(span.start_ns for span in spans)
    groups = {_TRAINER: "trainer", _WORKERS: "worker", _SLOTS: "slot"}
    events: list[dict[str, Any]] = []
    for group, track in sorted({(span.group, span.track) for span in spans}):
        place = {"ph": "M", "pid": group, "tid": 1000 * group + track}
        events.append({**place, "name": "process_name", "args": {"name": groups[group]}})
        events.append(
            {**place, "name": "thread_name", "args": {"name": f"{groups[group]} {track}"}}
        )
    for group, track, name, start, end in spans:
        times = {"ts": (start - zero) / 1000, "dur": (end - start) / 1000}
        events.append({"ph": "X", "pid": group, "tid": 1000 * group + track, "name": name, **times})
    path.write_text(json.dumps({"traceEvents": events}, separators=(",", ":")))
