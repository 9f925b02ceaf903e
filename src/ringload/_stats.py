"""What a loader reports about its own run."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Stage:
    name: str
    seconds: float
    calls: int


@dataclass(frozen=True, repr=False)
class Stats:
    """A snapshot of a loader's counters. It prints as a table."""

    batches: int
    samples: int
    workers: int
    slots: int
    copied_batches: int
    wait_seconds: float
    transfer_bytes: int
    stages: list[Stage]
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        total = sum(stage.seconds for stage in self.stages) or 1
        width = max(len(stage.name) for stage in self.stages) + 2
        lines = [
            f"{self.samples:,} samples in {self.batches:,} batches, {self.workers} workers, "
            f"{self.slots} slots; the loop waited {self.wait_seconds:.2f} s",
            f"{'stage':<{width}}{'seconds':>9}{'share':>7}{'calls':>12}",
            *(
                f"{stage.name:<{width}}{stage.seconds:9.3f}{stage.seconds / total:7.0%}"
                f"{stage.calls:12,}"
                for stage in self.stages
            ),
        ]
        if self.copied_batches:
            lines.append(f"{self.copied_batches:,} batches were copied, because many were held.")
        return "\n".join(lines + self.warnings)
