"""One module per part of the GPU report, each with a function `run(part)`.

To add a part, add its module here and a row to PARTS in gpu_report.py. A part raises if it finds a
wrong batch. A rehearsal should go through as many of its lines as it can.
"""

from __future__ import annotations

import contextlib
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from gpu_report import ROOT, save
from ringload._core._resources import default_workers
from ringload.bench._synthetic import write_images
from workload_files import copied_imagenet

CORES = default_workers()


@dataclass(frozen=True)
class Part:
    name: str
    out: Path
    scratch: Path
    """Shared by all parts."""
    data: Path | None
    rehearsal: bool

    @property
    def device(self) -> str:
        return "cpu" if self.rehearsal else "cuda"

    @property
    def photo_count(self) -> int:
        """Enough that a measurement of ten seconds sees no photo twice."""
        return 512 if self.rehearsal else 32_768

    def report(self, **facts: Any) -> None:
        mark = {"rehearsal": True} if self.rehearsal else {}
        save(self.out, {"part": self.name, **facts, **mark})

    def judge(
        self, figure: str, rounds: Sequence[float], *, least: float = 0, most: float | None = None
    ) -> None:
        """Report the median of the rounds beside its target."""
        value = median(rounds)
        met = value >= least if most is None else value <= most
        self.report(
            figure=figure,
            value=round(value, 4),
            target=f"at least {least:g}" if most is None else f"at most {most:g}",
            verdict="none" if self.rehearsal else "met" if met else "missed",
            rounds=list(rounds),
        )

    def photos(self) -> Path:
        """A labelled folder of distinct JPEGs, named by their numbers from 0."""
        root = self.scratch / "photos"
        if not root.exists():
            work = Path(tempfile.mkdtemp(dir=self.scratch))  # We may be killed half way.
            if not self.data:
                (work / "data" / "imagenet").mkdir(parents=True)
                write_images(work / "data" / "imagenet")
            copied_imagenet(self.data or work / "data", work, self.photo_count).rename(root)
        self.report(photos="real" if self.data else "generated")
        return root

    def gpu(self) -> contextlib.AbstractContextManager[Any]:
        """In a rehearsal, "cuda" within this is the tests' simulated GPU, which only copies."""
        if not self.rehearsal:
            return contextlib.nullcontext()
        sys.path.append(str(ROOT / "tests"))
        import gpus

        return gpus.simulation()


def synchronize(device: str) -> None:
    import torch

    getattr(torch, device).synchronize()
