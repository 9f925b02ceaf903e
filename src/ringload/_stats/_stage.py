"""One row of the table."""

from dataclasses import dataclass

# The kinds of stage that run in workers, and those that are only the result of a slow one.
WORKER_KINDS = ("source", "op", "pass", "batch")
WAITING_KINDS = ("idle", "wait")


@dataclass(frozen=True)
class Row:
    """`kind` is one of the above, or "trainer", "device", "step", "section" or "layer".

    A worker's `seconds` are CPU time, time blocked, and time spent waiting for a core. The trainer
    does not split its own. `python` marks the user's code.
    """

    name: str
    kind: str
    seconds: float
    calls: int
    cpu_seconds: float | None = None
    blocked_seconds: float | None = None
    python: bool = False

    @property
    def demand(self) -> float:
        """The seconds that it would have taken with a core to itself."""
        return (self.cpu_seconds or 0) + (self.blocked_seconds or 0)
