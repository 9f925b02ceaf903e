"""The snapshot that `Loader.stats()` returns, as text, HTML and a dict."""

import textwrap
from dataclasses import asdict, dataclass
from typing import Any

from ringload._core._errors import printable
from ringload._stats._chart import chart, escaped
from ringload._stats._counters import JoinCount
from ringload._stats._stage import WORKER_KINDS, Row
from ringload._stats._verdict import Verdict

_LAYERS_SHOWN = 12
_HEADINGS = ("seconds", "share", "blocked", "no core", "calls", "each")


def _is_outside(row: Row) -> bool:
    """It is part of neither the workers' working time nor the loop's."""
    return row.kind == "idle" or (row.kind, row.name) == ("wait", "start-up")


def _duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


@dataclass(frozen=True)
class SlowSample:
    sample: str
    seconds: float
    stage: str

    def __str__(self) -> str:
        return f"{_duration(self.seconds)}, most in {self.stage}: {self.sample}"


@dataclass(frozen=True)
class FilterCount:
    """A `Filter` or `FlatMap` has made `kept` samples of `seen`, also ahead of the loop."""

    name: str
    seen: int
    kept: int

    def __str__(self) -> str:
        share = self.kept / max(self.seen, 1)
        return f"{self.name}: {self.kept:,} samples of {self.seen:,} ({share:.1%})"


@dataclass(frozen=True)
class PartShare:
    """A part of a `Mix` has filled `samples` rows, which is `share` of all."""

    name: str
    weight: float
    samples: int
    share: float

    def __str__(self) -> str:
        return (
            f"Part {self.name}: {self.share:.1%} of the samples, for a weight of {self.weight:.1%}"
        )


@dataclass(frozen=True)
class Tuning:
    """What the loader has chosen. `reads_at_once` is of all workers, or 0 if reads are quick."""

    workers: int
    first_workers: int
    batches_ahead: int
    reads_at_once: int
    samples_read_ahead: int
    threads_cpu_seconds: float

    def __str__(self) -> str:
        grown = f", up from {self.first_workers}" * (self.workers > self.first_workers)
        reads = f"; reads at once: {self.reads_at_once:,}" * bool(self.reads_at_once)
        return f"Workers: {self.workers}{grown}; batches ahead: {self.batches_ahead}{reads}"


@dataclass(frozen=True, repr=False)
class Stats:
    """A snapshot of a loader's counters. It prints as a table, also in a notebook."""

    batches: int
    samples: int
    samples_per_second: float
    wait_seconds: float
    wait_share: float
    workers: int
    slots: int
    copied_batches: int
    transfer_bytes: int
    index: dict[str, int]
    cache: dict[str, int]
    remote: dict[str, int]
    tuning: Tuning
    filters: list[FilterCount]
    packs: list[JoinCount]
    parts: list[PartShare]
    verdict: Verdict
    stages: list[Row]
    slowest: list[SlowSample]
    warnings: list[str]
    sources: list[str]
    """How those sources are read that have a choice."""

    def to_dict(self) -> dict[str, Any]:
        """Everything, in types that JSON takes."""
        return asdict(self)

    def _summary(self) -> list[str]:
        lines = [
            f"{self.samples:,} samples in {self.batches:,} batches, "
            f"{self.samples_per_second:,.0f} a second",
            str(self.tuning),
        ]
        if any(remote := self.remote.values()):
            requests, retries, fetched, cached = remote
            lines.append(
                f"Remote: {fetched / 2**20:,.1f} MiB in {requests:,} requests, {retries:,} retries"
                + f"; {cached / 2**20:,.1f} MiB from the FileCache" * bool(cached)
            )
        for title, counts in ("JPEG index", self.index), ("Cache", self.cache):
            if any(counts.values()):
                shown = (f"{n:,} {name}" for name, n in counts.items() if n or name == "hits")
                lines.append(f"{title}: {', '.join(shown)}")
        return lines + [
            printable(str(each))
            for each in (*self.sources, *self.filters, *self.packs, *self.parts)
        ]

    def _working(self) -> list[Row]:
        return [row for row in self.stages if row.kind in WORKER_KINDS]

    def _groups(self) -> list[tuple[str, list[tuple[Row, float | None]]]]:
        """The rows of each table, with their shares: of the working time, or of the loop's."""
        working = [row for row in self.stages if row.kind in (*WORKER_KINDS, "idle")]
        layers = [row for row in self.stages if row.kind == "layer"]
        others = [row for row in self.stages if row.kind not in (*WORKER_KINDS, "idle", "layer")]
        # Sections nest, and a transfer overlaps the rest.
        in_loop = [row.seconds for row in others if not _is_outside(row)]
        loop_s = self.wait_seconds / self.wait_share if self.wait_share else 0
        groups = [
            ("workers", working, sum(row.seconds for row in self._working())),
            ("trainer", others, max([loop_s, *in_loop])),
            ("slowest layers", layers[:_LAYERS_SHOWN], sum(row.seconds for row in layers)),
        ]
        return [
            (
                title,
                [(row, None if _is_outside(row) else row.seconds / (total or 1)) for row in rows],
            )
            for title, rows, total in groups
            if rows
        ]

    @staticmethod
    def _cells(row: Row, share: float | None) -> list[str]:
        waits = (
            (each or 0) / (row.seconds or 1) for each in (row.blocked_seconds, row.queued_seconds)
        )
        return [
            f"{row.seconds:.3f}",
            "" if share is None else f"{share:.0%}",
            *(f"{wait:.0%}" if wait >= 0.005 and row.kind != "idle" else "" for wait in waits),
            f"{row.calls:,}",
            _duration(row.seconds / row.calls),
        ]

    def __repr__(self) -> str:
        groups = self._groups()
        width = max([14, *(len(printable(row.name)) + 2 for _, rows in groups for row, _ in rows)])

        def line(name: str, cells: Any) -> str:
            return f"{printable(name):<{width}}" + "".join(f" {cell:>10}" for cell in cells)

        lines = [*textwrap.wrap(printable(self.verdict.text), 96), "", *self._summary()]
        for title, rows in groups:
            lines += ["", line(title, _HEADINGS)]
            lines += [line(f"  {row.name}", self._cells(row, share)) for row, share in rows]
        if self.slowest:
            lines += ["", "slowest samples", *(f"  {printable(str(s))}" for s in self.slowest)]
        for warning in self.warnings:
            lines += ["", *textwrap.wrap(printable(warning), 96)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return f"<div>{self._lead_html()}{self._details_html()}</div>"

    def _lead_html(self) -> str:
        """The verdict, the chart and the warnings."""
        bars = chart(self.wait_share, self._working()) if self.batches > 1 else ""
        warnings = "".join(f"<p>{escaped(warning)}</p>" for warning in self.warnings)
        return f'<p class="verdict"><b>{escaped(self.verdict.text)}</b></p>{bars}{warnings}'

    def _details_html(self) -> str:
        number = '<td style="text-align:right;padding:1px 8px;white-space:nowrap">{}</td>'.format
        summary = "<br>".join(map(escaped, self._summary()))
        parts = [f'<p>{summary}</p><div style="overflow-x:auto"><table class="stages">']
        for title, rows in self._groups():
            headings = "".join(number(f"<b>{heading}</b>") for heading in _HEADINGS)
            parts.append(f'<tr><th style="text-align:left">{title}</th>{headings}</tr>')
            parts += (
                f'<tr><td style="text-align:left;padding:1px 8px">{escaped(row.name)}</td>'
                f"{''.join(map(number, self._cells(row, share)))}</tr>"
                for row, share in rows
            )
        parts.append("</table></div>")
        if self.slowest:
            items = "".join(f"<li>{escaped(str(sample))}</li>" for sample in self.slowest)
            parts.append(f"<p>Slowest samples:</p><ol>{items}</ol>")
        return "".join(parts)
