"""What to do about dead workers.

Batches depend only on their position, so the cure is new workers from the last delivered batch.
A sample that has twice been in a dying worker's hands is tried by one worker alone, since others
may have taken the memory. If it kills that one twice as well, it is *condemned*: from then on it
fails without being run.
"""

import warnings
from collections import Counter
from dataclasses import dataclass, replace

from ringload._core._errors import WorkerError
from ringload._core._resources import memory_report
from ringload._runtime._processes import OUT_OF_MEMORY, Staffing
from ringload._runtime._spec import Job
from ringload._schedule._tasks import Task

_STRIKES = 2
# Deaths in a row that brought neither a batch nor a culprit.
_FRUITLESS_BEFORE_ALONE, _MAX_FRUITLESS = 4, 20


@dataclass
class Death(Exception):
    """`suspect` is the sample or batch in the worker's hands, at `where` (epoch, position)."""

    worker: str
    how: str
    activity: str
    suspect: str | bytes | None
    where: tuple[int, int]
    stage: str
    stack: str
    ring_bytes: int

    def __str__(self) -> str:
        return f"{self.worker} {self.how}{self.activity}"


class Recovery:
    def __init__(self) -> None:
        self.fruitless = 0
        self.alone_until: tuple[int, int] | None = None
        self._strikes: Counter[tuple[tuple[int, int], str | bytes]] = Counter()
        self._condemned: dict[str | bytes, str] = {}

    def prepare(self, job: Job, staffing: Staffing) -> tuple[Job, Staffing]:
        """What the next workers get."""
        alone = self.alone_until is not None
        job = replace(job, condemned=dict(self._condemned), careful=alone or bool(self._condemned))
        alone &= not (job.plan and job.plan.stream._needs_all_workers)
        return job, replace(staffing, workers=min(staffing.workers, 1)) if alone else staffing

    def passed(self, task: Task, job: Job) -> bool:
        """Note a delivered batch. True if all workers can now come back."""
        self.fruitless = 0
        reached = task.epoch, job.order.positions(task.end)[0]
        if self.alone_until is None or reached <= self.alone_until:
            return False
        self.alone_until = None
        return True

    def survive(self, death: Death, job: Job) -> None:
        """Raises WorkerError if new workers cannot help."""
        stack = f"\n\nIn the worker:\n{death.stack}" if death.stack else ""
        if death.how == OUT_OF_MEMORY:  # That is no sample's fault, so none may be blamed.
            raise WorkerError(f"{death}. {death.stack}")
        if job.plan and not job.plan.stream._replays():
            raise WorkerError(
                f"{death}. The source is an iterator, which cannot be read again from the start. "
                f"Pass the function that makes it, to survive this.{stack}"
            )
        self.fruitless += 1
        if death.suspect:
            self._blame(death, death.suspect)
        if self.fruitless >= _FRUITLESS_BEFORE_ALONE and self.alone_until is None:
            self.alone_until = -1, -1
        unstarted = not death.stage and death.how.startswith("exited")
        if self.fruitless >= _MAX_FRUITLESS or unstarted:
            self.fruitless, self.alone_until = 0, None
            problem = "It could not start" if unstarted else "Workers keep dying"
            raise WorkerError(
                f"{death}. {problem}; to see why, run with num_workers=0. If memory is short, "
                f"lower num_workers or batch_size: the ring held {death.ring_bytes / 2**20:,.0f} "
                f"MiB, and {memory_report()}.{stack}"
            )
        replayed = job.plan and job.plan.stream._runs_user_code
        proviso = ", if the iterable gives the same ones again" if replayed else ""
        message = f"{death}. New workers take over; no sample is lost{proviso}."
        warnings.warn(message, RuntimeWarning, stacklevel=5)

    def _blame(self, death: Death, suspect: str | bytes) -> None:
        for old in [key for key in self._strikes if key[0][0] != death.where[0]]:
            del self._strikes[old]
        self._strikes[death.where, suspect] += 1
        strikes = self._strikes[death.where, suspect]
        if strikes >= 2 * _STRIKES and suspect not in self._condemned:
            self._condemned[suspect] = (
                f"It kills its worker, also when that runs alone: the last {death.how} in "
                f"{death.stage}. Remove the sample, or debug with num_workers=0. {death.stack}"
            ).rstrip()
            self.fruitless, self.alone_until = 0, None
        elif strikes >= _STRIKES:
            self.alone_until = max(death.where, self.alone_until or death.where)
