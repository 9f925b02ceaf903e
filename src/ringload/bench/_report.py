"""The result of a benchmark, and its form on a terminal."""

from collections.abc import Callable
from dataclasses import dataclass

from rich.console import Console
from rich.table import Column, Table

from ringload._core._errors import printable
from ringload._stats._report import Stats
from ringload.bench._device import Transfer
from ringload.bench._measure import Measurement
from ringload.bench._pipeline import Settings

_ROWS: dict[str, Callable[[Measurement], str]] = {
    "samples a second": lambda m: f"{m.samples_per_second:,.0f}",
    "batches a second": lambda m: f"{m.batches_per_second:,.1f}",
    "time to first batch": lambda m: f"{m.first_batch_seconds * 1000:,.0f} ms",
    "the loop waits": lambda m: f"{m.wait_share:.1%}",
    "CPU, trainer": lambda m: f"{m.trainer_cpu_cores:.1%}",
    "CPU, workers": lambda m: f"{m.workers_cpu_cores:.1%}",
    "memory, trainer": lambda m: f"{m.trainer_memory_bytes / 2**20:,.0f} MiB",
    "memory, workers": lambda m: f"{m.workers_memory_bytes / 2**20:,.0f} MiB",
}


@dataclass(frozen=True)
class Report:
    """What `--json` prints, field by field."""

    path: str | None
    synthetic: bool
    samples: int | None
    ops: list[str]
    settings: Settings
    rounds: int
    transfer: Transfer | None
    loaders: dict[str, Measurement]
    speedup: float | None
    recommended_workers: int | None
    stats: Stats


def heading(report: Report) -> list[str]:
    settings, size = report.settings, f"{report.samples:,} " if report.samples else ""
    origin = "synthetic JPEGs" if report.path is None else f"samples from {report.path}"
    workers = "" if report.recommended_workers is not None else f", workers {settings.workers}"
    return [
        size + origin,
        ", ".join(report.ops) or "no ops",
        f"batch size {settings.batch_size or 'from the batch sampler'}{workers}",
    ]


def table(report: Report) -> list[list[str]]:
    return [["", *report.loaders]] + [
        [label, *map(cell, report.loaders.values())]
        for label, cell in _ROWS.items()
        if report.settings.step_ms or label != "the loop waits"
    ]


def print_report(report: Report) -> None:
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    console.print(*map(printable, heading(report)), "", sep="\n")
    top, *rows = table(report)
    columns = (Column(name, justify="right" if name else "left") for name in top)
    figures = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        figures.add_row(*row)
    console.print(figures)
    console.print("\nCPU: 100% is one core. Memory: proportional set size.", style="dim")
    if transfer := report.transfer:
        ours, bare = transfer.bytes_per_second, transfer.bare_bytes_per_second
        console.print(
            f"Transfer: {ours / 1e9:.1f} GB/s, {ours / bare:.0%} of a bare pinned copy "
            f"({bare / 1e9:.1f} GB/s)."
        )
    if report.speedup is not None:
        console.print(
            f"ringload delivers {report.speedup:.2f}x the samples of DataLoader "
            f"(median of {report.rounds} alternating rounds)."
        )
    if (workers := report.recommended_workers) is not None:
        console.print(f"Use num_workers={workers}: the fewest within 5% of the best rate.")
    console.print(f"\n{report.stats}")
