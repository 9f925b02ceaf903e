"""Puts the figures, the counts and the verdict into one snapshot."""

from dataclasses import replace

from ringload._core._graph import Leaf
from ringload._core._resources import default_workers
from ringload._native.leaves import Array
from ringload._native.meter import Column, Event
from ringload._stats._clock import Clock
from ringload._stats._costs import Costs, Setup
from ringload._stats._counters import Totals
from ringload._stats._figures import Figures
from ringload._stats._report import FilterCount, PartShare, SlowSample, Stats, Tuning
from ringload._stats._stage import WAITING_KINDS, Row
from ringload._stats._verdict import judge
from ringload.outputs import Output


def gather(
    figures: Figures,
    totals: Totals,
    clock: Clock,
    output: Output,
    *,
    setup: Setup,
    leaves: list[Leaf],
    slots: int,
    copies: int,
) -> Stats:
    events, loop_s = figures.events, figures.loop_s
    wait_share = 1 - figures.step_s / loop_s if loop_s else 0.0
    rows = [row for row in figures.working + figures.handing + figures.looping if row.calls]
    slowest = [
        SlowSample(sample, slow.ns / 1e9, _row_of(slow.stage, rows))
        for sample, slow in totals.slowest.items()
    ]
    costs = None
    if figures.timed and events[Event.SAMPLES]:
        costs = Costs.of(figures, setup, default_workers(), slowest[0].seconds if slowest else 0)
    return Stats(
        batches=figures.batches,
        samples=figures.samples,
        samples_per_second=figures.timed / loop_s if loop_s else 0.0,
        wait_seconds=loop_s - figures.step_s,
        wait_share=wait_share,
        workers=setup.workers,
        slots=slots,
        copied_batches=copies,
        transfer_bytes=output.transfer_bytes,
        index=_counts(events, "INDEX_", "hits", "built", "full", "unused"),
        cache=_counts(events, "CACHE_", "hits", "stored", "full"),
        remote=_counts(events, "", "requests", "retries", "fetched_bytes", "cached_bytes"),
        tuning=Tuning(
            workers=setup.workers,
            first_workers=setup.first_workers,
            batches_ahead=setup.depth,
            reads_at_once=setup.reads_at_once,
            samples_read_ahead=events.item(Event.READS_AHEAD),
            threads_cpu_seconds=events.item(Event.THREADS_NS) / 1e9,
        ),
        sources=[
            f"{leaf.place}: {how}" if leaf.place else how
            for leaf in leaves
            if (how := leaf.as_read._how_it_is_read())
        ],
        filters=_filters(totals),
        packs=[replace(counts) for _, counts in sorted(clock.joins.items())],
        parts=_parts(totals, leaves),
        verdict=judge(costs, wait_share),
        stages=sorted(rows, key=lambda row: (row.kind in WAITING_KINDS, -row.seconds)),
        slowest=slowest,
        warnings=_lost_fast_paths(events, copies) + output.warnings,
    )


def _row_of(stage: str, rows: list[Row]) -> str:
    """The name of the row that has a stage's time."""
    names = [row.name for row in rows]
    return stage if stage in names else next((name for name in names if stage in name), stage)


def _counts(events: Array, prefix: str, *names: str) -> dict[str, int]:
    return {name: events.item(Event[prefix + name.upper()]) for name in names}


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


def _lost_fast_paths(events: Array, copies: int) -> list[str]:
    lost = []
    if images := events[Event.PILLOW]:
        lost.append(
            f"{images:,} images went through Pillow, which is slower. The native path takes grey "
            "and colour JPEG and 8-bit PNG, if ringload was built with their libraries."
        )
    if images := events[Event.INDEX_FULL]:
        lost.append(
            f"The JPEG index had no room for {images:,} images. "
            "Keep it on a disk that has room, with Decode(index=folder)."
        )
    if rows := events[Event.BULK_FAILED]:
        lost.append(
            f"{rows:,} good samples were read one by one, because reading them in bulk raised "
            "ValueError or OSError. Check the source's read_rows, read_batch or parser."
        )
    if nbytes := events[Event.UNCACHED_BYTES]:
        lost.append(
            f"{nbytes / 2**20:,.1f} MiB were not kept in the FileCache, so they are fetched again. "
            "Raise its max_bytes, or make room on its disk."
        )
    if copies:
        lost.append(
            f"{copies:,} batches were copied, because many were held at once. "
            "Drop each batch after use, or copy the parts that you keep."
        )
    return lost
