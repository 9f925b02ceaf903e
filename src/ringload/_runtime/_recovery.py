"""What to do about dead workers.

Batches depend only on their position, so the cure is new workers from the last delivered batch.
A sample that has twice been in a dying worker's hands is tried by one worker alone, since others
may have taken the memory. If it kills that one twice as well, it is *quarantined*: from then on it
fails without being run.
"""

import warnings
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from ringload._core._config import WorkerConfig
from ringload._core._errors import WorkerError
from ringload._core._resources import memory_report
from ringload._runtime._processes import OUT_OF_MEMORY
from ringload._runtime._spec import IN_CHUNK, PipelineSpec, Suspect
from ringload._schedule._order import Order
from ringload._schedule._tasks import Task

_STRIKES = 2
_CHUNKS_AHEAD_ROWS = 1 << 16
# Deaths in a row that brought neither a batch nor a culprit.
_FRUITLESS_BEFORE_ALONE, _MAX_FRUITLESS = 4, 20


class RowPosition(NamedTuple):
    """A row, by the position for which it draws. They sort in the order of delivery."""

    epoch: int
    position: int


@dataclass(kw_only=True)
class Death(Exception):
    """`suspect` is the sample or batch in the worker's hands, at `where`.

    A chunk's samples have no position yet, and `where` has the epoch `IN_CHUNK`. They lie somewhere
    beyond `head`, the start of the next batch.
    """

    worker: str
    how: str
    activity: str
    suspect: Suspect | None
    where: RowPosition
    head: RowPosition
    stage: str
    stack: str
    ring_bytes: int

    def __str__(self) -> str:
        return f"{self.worker} {self.how}{self.activity}"


class Recovery:
    """One for each executor. It remembers the deaths across worker pools."""

    def __init__(self) -> None:
        self.fruitless = 0
        self.alone_until: RowPosition | None = None
        self._strikes: Counter[tuple[RowPosition, Suspect]] = Counter()
        self._quarantined: dict[Suspect, str] = {}

    def prepare(
        self, spec: PipelineSpec, workers: WorkerConfig
    ) -> tuple[PipelineSpec, WorkerConfig]:
        """What the next workers get."""
        alone, quarantined = self.alone_until is not None, dict(self._quarantined)
        spec = replace(spec, quarantined=quarantined, traces_crash=alone)
        if alone and not spec.order.needs_all_workers:
            workers = replace(workers, count=min(workers.count, 1))
        return spec, workers

    def passed(self, task: Task, order: Order) -> bool:
        """Note a delivered batch. True if all workers can now come back."""
        self.fruitless = 0
        start, _ = order.positions(task.end)
        reached = RowPosition(task.epoch, start)
        if self.alone_until is None or reached <= self.alone_until:
            return False
        self.alone_until = None
        return True

    def survive(self, death: Death, order: Order) -> None:
        """Raises WorkerError if new workers cannot help."""
        stack = f"\n\nIn the worker:\n{death.stack}" if death.stack else ""
        if death.how == OUT_OF_MEMORY:  # That is no sample's fault, so none may be blamed.
            raise WorkerError(f"{death}. {death.stack}")
        if not order.replays:
            raise WorkerError(
                f"{death}. The source is an iterator, which cannot be read again from the start. "
                f"Pass the function that makes it, to survive this.{stack}"
            )
        self.fruitless += 1
        if death.suspect:
            self._blame(death, death.suspect)
        if self.fruitless >= _FRUITLESS_BEFORE_ALONE and self.alone_until is None:
            self.alone_until = RowPosition(-1, -1)
        unstarted = not death.stage and death.how.startswith("exited")
        if self.fruitless >= _MAX_FRUITLESS or unstarted:
            self.fruitless, self.alone_until = 0, None
            problem = "It could not start" if unstarted else "Workers keep dying"
            raise WorkerError(
                f"{death}. {problem}; to see why, run with num_workers=0. If memory is short, "
                f"lower num_workers or batch_size: the ring held {death.ring_bytes / 2**20:,.0f} "
                f"MiB, and {memory_report()}.{stack}"
            )
        proviso = ", if the iterable gives the same ones again" if order.is_iterable else ""
        message = f"{death}. New workers take over; no sample is lost{proviso}."
        warnings.warn(message, RuntimeWarning, stacklevel=5)

    def _blame(self, death: Death, suspect: Suspect) -> None:
        for old in [(at, who) for at, who in self._strikes if at.epoch != death.where.epoch]:
            del self._strikes[old]
        self._strikes[death.where, suspect] += 1
        strikes = self._strikes[death.where, suspect]
        if strikes >= 2 * _STRIKES and suspect not in self._quarantined:
            self._quarantined[suspect] = (
                f"It kills its worker, also when that runs alone: the last {death.how} in "
                f"{death.stage}. Remove the sample, or debug with num_workers=0. {death.stack}"
            ).rstrip()
            self.fruitless, self.alone_until = 0, None
        elif strikes >= _STRIKES:
            until = death.where
            if until.epoch == IN_CHUNK:
                until = death.head._replace(position=death.head.position + _CHUNKS_AHEAD_ROWS)
            self.alone_until = max(until, self.alone_until or until)
