"""A timeline of the trainer, the workers and the slots, in Chrome's trace event format."""

import itertools
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import ringload as rl
from ringload._native.meter import Now, Stage
from ringload._stats._counters import READY_MARK

_LOG_ENTRIES = 1 << 17  # For each worker. A timeline ends where the first log is full.
_TRAINER, _WORKERS, _SLOTS = 1, 2, 3

_Span = tuple[int, int, str, int, int]  # Group, track, name, start and end.


def record(loader: rl.Loader) -> None:
    loader._restaff(log_entries=_LOG_ENTRIES)
    loader._clock.spans = []


def _spans(loader: rl.Loader) -> list[_Span]:
    counters, moves = loader._engine.logs()
    names = [stage.name for stage in loader._engine.job.stages()]
    spans: list[_Span] = [(_TRAINER, 0, *span) for span in loader._clock.spans or ()]
    slots = defaultdict(list)
    for time_ns, slot, place in moves:
        slots[slot].append((time_ns, place))
    horizon = max(end for *_, end in spans)
    for worker, row in enumerate(counters):
        log = row["log"][: row["now"][Now.LOGGED]].tolist()
        if len(log) == _LOG_ENTRIES:
            horizon = min(horizon, log[-1][0])
        for time_ns, code in log:
            if code <= READY_MARK:
                slots[READY_MARK - code].append((time_ns, "ready"))
        for (start, stage), (end, _) in itertools.pairwise(e for e in log if e[1] > READY_MARK):
            if stage not in (Stage.OFF, Stage.IDLE):
                spans.append((_WORKERS, worker, names[stage], start, end))
    for slot, places in slots.items():
        for (start, place), (end, _) in itertools.pairwise(sorted(places)):
            if place != "free":
                spans.append((_SLOTS, slot, place, start, end))
    return [span for span in spans if span[3] <= horizon]


def write(path: Path, loader: rl.Loader) -> None:
    spans = _spans(loader)
    zero = min(span[3] for span in spans)
    groups = {_TRAINER: "trainer", _WORKERS: "worker", _SLOTS: "slot"}
    events: list[dict[str, Any]] = []
    for group, track in sorted({span[:2] for span in spans}):
        place = {"ph": "M", "pid": group, "tid": 1000 * group + track}
        events.append({**place, "name": "process_name", "args": {"name": groups[group]}})
        events.append(
            {**place, "name": "thread_name", "args": {"name": f"{groups[group]} {track}"}}
        )
    for group, track, name, start, end in spans:
        times = {"ts": (start - zero) / 1000, "dur": (end - start) / 1000}
        events.append({"ph": "X", "pid": group, "tid": 1000 * group + track, "name": name, **times})
    path.write_text(json.dumps({"traceEvents": events}, separators=(",", ":")))
