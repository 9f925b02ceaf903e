"""Puts the workers' counters and the trainer's clock into one table."""

from dataclasses import replace

from ringload._core._graph import Leaf
from ringload._core._resources import default_workers
from ringload._native.meter import Column, Event
from ringload._stats._clock import Clock
from ringload._stats._counters import StageTimes, Totals
from ringload._stats._report import FilterCount, PartShare, SlowSample, Stats
from ringload._stats._stage import WAITING_KINDS, Row
from ringload._stats._verdict import Costs, judge
from ringload.outputs import Output


def gather(
    totals: Totals,
    clock: Clock,
    output: Output,
    *,
    workers: int,
    readers: int | None,
    leaves: list[Leaf],
    slots: int,
    copies: int,
) -> Stats:
    """`readers` is how many workers can read at once, if the source is a stream."""
    clock.collect(True)
    working, handing = [*map(_worker_row, totals.stages.values())], _trainer_rows(clock, output)
    loop_s = (clock.inside_ns + clock.between_ns) / 1e9
    # The host runs ahead of a GPU, so its time in next() may hide behind the device's work.
    step_s = min(max(clock.between_ns / 1e9 + output.stalled_s, clock.outermost.ns / 1e9), loop_s)
    wait_share = 1 - step_s / loop_s if loop_s else 0.0
    timed = clock.samples - clock.first_samples

    costs = None
    if timed and totals.events[Event.SAMPLES]:
        costs = Costs(
            stages=[_per_sample(each, totals, readers) for each in totals.stages.values()],
            reading_stages={each.stage.name for each in totals.stages.values() if each.stage.reads},
            step=step_s / timed,
            trainer=max(handing, key=lambda row: row.seconds),
            handing=sum(row.seconds for row in handing) / timed,
            readers=readers,
            cores=default_workers(),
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
        sources=[
            f"{leaf.place}: {how}" if leaf.place else how
            for leaf in leaves
            if (how := leaf.as_read._how_it_is_read())
        ],
        filters=_filters(totals),
        packs=[replace(counts) for _, counts in sorted(clock.joins.items())],
        parts=_parts(totals, leaves),
        verdict=judge(costs, workers, wait_share),
        stages=sorted(rows, key=lambda row: (row.kind in WAITING_KINDS, -row.seconds)),
        slowest=[
            SlowSample(sample, slow.ns / 1e9, slow.stage) for sample, slow in totals.slowest.items()
        ],
        warnings=_lost_fast_paths(totals, copies) + output.warnings,
    )


def _counts(totals: Totals, group: str, *names: str) -> dict[str, int]:
    return {name: int(totals.events[Event[f"{group}_{name.upper()}"]]) for name in names}


def _filters(totals: Totals) -> list[FilterCount]:
    return [
        FilterCount(stage.name, int(times[Column.CALLS]), int(times[Column.KEPT]))
        for stage, times in totals.stages.values()
        if stage.changes_count
    ]


def _parts(totals: Totals, leaves: list[Leaf]) -> list[PartShare]:
    if not (total := int(totals.parts.sum())):
        return []
    counts = [int(totals.parts[leaf.number]) for leaf in leaves]
    pairs = zip(leaves, counts, strict=True)
    return [PartShare(leaf.name, leaf.share, count, count / total) for leaf, count in pairs]


def _worker_row(entry: StageTimes) -> Row:
    stage, (wall, calls, blocked, preempted, _) = entry.stage, entry.times.tolist()
    cpu = max(0, wall - blocked - preempted)
    return Row(stage.name, stage.kind, wall / 1e9, calls, cpu / 1e9, blocked / 1e9, stage.python)


def _per_sample(entry: StageTimes, totals: Totals, readers: int | None) -> Row:
    row = _worker_row(entry)
    ahead = readers is not None and entry.stage.reads  # A stream's readers run ahead of batches.
    samples = max(1, int(totals.events[Event.RECORDS if ahead else Event.SAMPLES]))
    cpu, blocked = row.cpu_seconds or 0, 0 if row.kind == "idle" else row.blocked_seconds or 0
    return replace(row, cpu_seconds=cpu / samples, blocked_seconds=blocked / samples)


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
    if rows := totals.events[Event.BULK_FAILED]:
        lost.append(
            f"{rows:,} good samples were read one by one, because reading them in bulk raised "
            "ValueError or OSError. Check the source's read_rows, read_batch or parser."
        )
    if copies:
        lost.append(
            f"{copies:,} batches were copied, because many were held at once. "
            "Drop each batch after use, or copy the parts that you keep."
        )
    return lost
