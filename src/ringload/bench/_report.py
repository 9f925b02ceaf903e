"""The result of a benchmark, and its form on a terminal."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from rich.console import Console
from rich.table import Table
from rich.text import Text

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
    images: int
    settings: Settings
    rounds: int
    transfer: Transfer | None
    loaders: dict[str, Measurement]
    speedup: float | None


def printable(text: str) -> str:
    """Escape what a terminal would act on or cannot encode; a file name may hold any byte."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_report(report: Report) -> None:
    console = Console(highlight=False)
    settings = report.settings
    origin = "synthetic JPEGs" if report.path is None else f"images in {printable(report.path)}"
    console.print(Text(f"{report.images:,} {origin}"), soft_wrap=True)
    console.print(f"Decode, RandomResizedCrop({settings.size}), flip, Normalize, float32 CHW")
    console.print(f"batch size {settings.batch_size}, workers {settings.workers}\n")

    table = Table("", box=None, pad_edge=False)
    for name in report.loaders:
        table.add_column(name, justify="right")
    for label, cell in _ROWS.items():
        if settings.step_ms or label != "the loop waits":
            table.add_row(label, *map(cell, report.loaders.values()))
    console.print(table)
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
