"""The workers' counters and the trainer's clock as rows and sums, of which a span can be taken."""

from collections import Counter
from dataclasses import dataclass, replace

from ringload._native.leaves import Array
from ringload._stats._clock import Clock
from ringload._stats._counters import StageTimes, Totals
from ringload._stats._stage import Row
from ringload.outputs import Output

# These ops only plan. Their pixels are computed later, in a named stage.
_PLANNED = "Decode", "Resize"


@dataclass(frozen=True)
class Figures:
    """`reading` names the workers' rows that read the source. `timed` leaves out a first batch."""

    working: list[Row]
    handing: list[Row]
    """The parts of `next()` that are work."""
    looping: list[Row]
    reading: set[str]
    events: Array
    batches: int
    samples: int
    timed: int
    loop_s: float
    step_s: float
    stalled_s: float

    @classmethod
    def of(cls, totals: Totals, clock: Clock, output: Output, stalled_ns: int) -> "Figures":
        clock.collect(True)
        loop_s = (clock.inside_ns + clock.between_ns) / 1e9
        # The host runs ahead of a GPU, so its time in next() may hide behind the device's work.
        step_s = max(clock.between_ns / 1e9 + output.stalled_s, clock.outermost.ns / 1e9)
        return cls(
            working=_worker_rows(totals),
            handing=_trainer_rows(clock, output),
            looping=_loop_rows(clock, output),
            reading={each.stage.name for each in totals.stages.values() if each.stage.reads},
            events=totals.events,
            batches=clock.batches,
            samples=clock.samples,
            timed=clock.samples - clock.first_samples,
            loop_s=loop_s,
            step_s=min(step_s, loop_s),
            stalled_s=stalled_ns / 1e9,
        )

    def since(self, earlier: "Figures") -> "Figures":
        changed = {
            name: getattr(self, name) - getattr(earlier, name)
            for name in ("events", "batches", "samples", "timed", "loop_s", "step_s", "stalled_s")
        }
        for name in ("working", "handing", "looping"):
            before = {(row.name, row.kind): row for row in getattr(earlier, name)}
            rows = getattr(self, name)
            changed[name] = [row.plus(before.get((row.name, row.kind)), -1) for row in rows]
        return replace(self, **changed)


def _worker_rows(totals: Totals) -> list[Row]:
    """One for each stage, and each with a name of its own."""
    numbered = sorted(key for key in totals.stages if isinstance(key, int))
    rows = [_worker_row(totals.stages[key]) for key in numbered]
    for name, entry in totals.stages.items():
        if name in _PLANNED:
            rows = _with_pixels(rows, _worker_row(entry))
        elif isinstance(name, str):
            rows.append(_worker_row(entry))
    seen: Counter[str] = Counter()
    for at, row in enumerate(rows):
        seen[row.name] += 1
        rows[at] = (
            replace(row, name=f"{row.name} ({seen[row.name]})") if seen[row.name] > 1 else row
        )
    return rows


def _with_pixels(rows: list[Row], pixels: Row) -> list[Row]:
    """They go to the op that has planned them. Of several, only those of that name are joined."""
    plans = [row for row in rows if row.kind == "op" and not row.python and pixels.name in row.name]
    name = plans[0].name if len(plans) == 1 else pixels.name
    plans = [row for row in plans if len(plans) == 1 or row.name.rpartition(": ")[2] == name]
    joined = replace(pixels, name=name, kind="op", python=False)
    for row in plans:
        joined = joined.plus(row)
    calls = pixels.calls or joined.calls
    return [*(row for row in rows if row not in plans), replace(joined, calls=calls)]


def _worker_row(entry: StageTimes) -> Row:
    stage, (wall, calls, blocked, queued, _) = entry.stage, entry.times.tolist()
    cpu = max(0, wall - blocked - queued)
    return Row(
        stage.name,
        stage.kind,
        wall / 1e9,
        calls,
        cpu / 1e9,
        blocked / 1e9,
        stage.python,
        queued / 1e9,
    )


def _trainer_rows(clock: Clock, output: Output) -> list[Row]:
    rows = [
        Row(name, kind, tally.host_ns / 1e9, tally.calls, python=True)
        for (kind, name), tally in clock.tallies.items()
        if kind == "trainer"
    ]
    rest = (clock.inside_ns - clock.blocked_ns) / 1e9 - output.stalled_s
    rest -= sum(row.seconds for row in rows)
    return [*rows, Row("deliver", "trainer", max(0.0, rest), clock.batches)]


def _loop_rows(clock: Clock, output: Output) -> list[Row]:
    unnamed_s = max(0, clock.between_ns - clock.outermost.host_ns) / 1e9 + output.stalled_s
    return [
        *(
            Row(name, kind, tally.ns / 1e9, tally.calls, python=True)
            for (kind, name), tally in clock.tallies.items()
            if kind != "trainer"
        ),
        Row("your step", "step", unnamed_s, clock.batches, python=True),
        Row("transfer", "device", output.transfer_s, output.transfers),
        Row("wait", "wait", clock.blocked_ns / 1e9, clock.batches),
        Row("start-up", "wait", clock.startup_ns / 1e9, min(clock.batches, 1)),
    ]
