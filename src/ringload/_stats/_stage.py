"""One row of the table."""

from dataclasses import dataclass, replace
from typing import Any

# The kinds of stage that run in workers, and those that are only the result of a slow one.
WORKER_KINDS = ("source", "op", "pass", "batch")
WAITING_KINDS = ("idle", "wait")


@dataclass(frozen=True)
class Row:
    """`kind` is one of the above, or "trainer", "device", "step", "section" or "layer".

    A worker's `seconds` are CPU time, time blocked, and time queued for a core. The trainer does
    not split its own. `python` marks the user's code.
    """

    name: str
    kind: str
    seconds: float
    calls: int
    cpu_seconds: float | None = None
    blocked_seconds: float | None = None
    python: bool = False
    queued_seconds: float | None = None

    @property
    def demand(self) -> float:
        """The seconds that it would have taken with a core to itself."""
        return (self.cpu_seconds or 0) + (self.blocked_seconds or 0)

    def plus(self, other: "Row | None", factor: int = 1) -> "Row":
        sums: dict[str, Any] = {
            name: max(getattr(self, name) + factor * getattr(other, name), 0)
            for name in ("seconds", "calls", "cpu_seconds", "blocked_seconds", "queued_seconds")
            if other and getattr(self, name) is not None
        }
        return replace(self, **sums)
