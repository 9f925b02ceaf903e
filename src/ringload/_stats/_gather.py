"""Puts the workers' counters and the trainer's clock into one table."""

from dataclasses import replace

from ringload._core._resources import default_workers
from ringload._native.meter import Event, Stage
from ringload._runtime._spec import Job
from ringload._stats._clock import Clock
from ringload._stats._counters import Totals
from ringload._stats._report import SlowSample, Stats
from ringload._stats._stage import WAITING_KINDS, Row
from ringload._stats._verdict import Costs, judge
from ringload.outputs import Output


def gather(
    job: Job, workers: int, slots: int, copies: int, totals: Totals, clock: Clock, output: Output
) -> Stats:
    clock.collect(True)
    working, handing = _worker_rows(job, totals), _trainer_rows(clock, output)
    loop_s = (clock.inside_ns + clock.between_ns) / 1e9
    # The host runs ahead of a GPU, so its time in next() may hide behind the device's work.
    step_s = min(max(clock.between_ns / 1e9 + output.stalled_s, clock.outermost.ns / 1e9), loop_s)
    wait_share = 1 - step_s / loop_s if loop_s else 0.0
    timed = clock.samples - clock.first_samples

    costs = None
    if timed and totals.events[Event.SAMPLES]:
        costs = Costs(
            _per_sample(job, working, totals),
            step_s / timed,
            max(handing, key=lambda row: row.seconds),
            sum(row.seconds for row in handing) / timed,
            len(job.plan.lanes(job.plan.own_part(0))) if job.plan else None,
            bool(working[Stage.INFLATE].calls),
            default_workers(),
        )
    rows = [row for row in working + handing + _loop_rows(clock, output) if row.calls]
    return Stats(
        batches=clock.batches,
        samples=clock.samples,
        samples_per_second=timed / loop_s if loop_s else 0.0,
        wait_seconds=loop_s - step_s,
        wait_share=wait_share,
        workers=workers,
        slots=slots,
        copied_batches=copies,
        transfer_bytes=output.transfer_bytes,
        index=_counts(totals, "INDEX", "hits", "built", "full", "unused"),
        cache=_counts(totals, "CACHE", "hits", "stored", "full"),
        verdict=judge(costs, workers, wait_share),
        stages=sorted(rows, key=lambda row: (row.kind in WAITING_KINDS, -row.seconds)),
        slowest=[
            SlowSample(sample, elapsed_ns / 1e9, working[stage].name)
            for sample, (elapsed_ns, stage) in totals.slowest.items()
        ],
        warnings=_lost_fast_paths(totals, copies) + output.warnings,
    )


def _counts(totals: Totals, group: str, *names: str) -> dict[str, int]:
    return {name: int(totals.events[Event[f"{group}_{name.upper()}"]]) for name in names}


def _worker_rows(job: Job, totals: Totals) -> list[Row]:
    rows = []
    for (name, kind, python), times in zip(job.stages(), totals.times.tolist(), strict=True):
        wall, calls, blocked, preempted = times
        cpu = max(0, wall - blocked - preempted)
        rows.append(Row(name, kind, wall / 1e9, calls, cpu / 1e9, blocked / 1e9, python))
    return rows


def _per_sample(job: Job, rows: list[Row], totals: Totals) -> list[Row]:
    scaled = []
    for stage, row in enumerate(rows):
        # A stream's readers run ahead of the batches.
        ahead = job.plan and stage in (Stage.READ, Stage.INFLATE)
        samples = max(1, int(totals.events[Event.RECORDS if ahead else Event.SAMPLES]))
        cpu, blocked = row.cpu_seconds or 0, 0 if stage == Stage.IDLE else row.blocked_seconds or 0
        scaled.append(replace(row, cpu_seconds=cpu / samples, blocked_seconds=blocked / samples))
    return scaled


def _trainer_rows(clock: Clock, output: Output) -> list[Row]:
    """The parts of `next()` that are work."""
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


def _lost_fast_paths(totals: Totals, copies: int) -> list[str]:
    lost = []
    if images := totals.events[Event.PILLOW]:
        lost.append(
            f"{images:,} images went through Pillow, which is slower. The native path takes grey "
            "and colour JPEG and 8-bit PNG, if ringload was built with their libraries."
        )
    if images := totals.events[Event.INDEX_FULL]:
        lost.append(
            f"The JPEG index had no room for {images:,} images. "
            "Keep it on a disk that has room, with Decode(index=folder)."
        )
    if copies:
        lost.append(
            f"{copies:,} batches were copied, because many were held at once. "
            "Drop each batch after use, or copy the parts that you keep."
        )
    return lost
