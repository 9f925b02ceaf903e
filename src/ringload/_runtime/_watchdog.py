"""Noticing that a worker has died or is stuck, and finding out what it was doing."""

import logging
import os
import time
from typing import Any

from ringload._core._errors import TIMED_OUT, WorkerError
from ringload._native.leaves import Array
from ringload._native.memory import Ring
from ringload._native.meter import Now, Stage
from ringload._runtime._processes import Processes
from ringload._runtime._recovery import Death
from ringload._runtime._spec import Job, batch_name
from ringload._schedule._tasks import Course

_STALL_S = 60
_STACKS_SHOWN = 4


class Watch:
    def __init__(
        self, job: Job, ring: Ring, counters: Array, processes: Processes, timeout: float | None
    ) -> None:
        self._job, self._ring, self._now = job, ring, counters["now"]
        self._processes, self._timeout = processes, timeout
        self._logged: float | None = None

    def check(self, course: Course, waiting_since: float | None) -> None:
        """Raises Death, or WorkerError after the timeout."""
        if dead := self._processes.dead():
            number, pid, how = dead
            stage, activity, suspect = self._activity(number, course)
            epoch, position = self._now[number, [Now.EPOCH, Now.POSITION]].tolist()
            raise Death(
                f"Worker {number} (pid {pid})",
                how,
                activity,
                suspect,
                (epoch, position),
                stage,
                self._processes.last_words(),
                512 * os.fstat(self._ring.fd).st_blocks,
            )
        if waiting_since is None or time.monotonic() < waiting_since + (self._timeout or _STALL_S):
            return
        if self._timeout:
            raise WorkerError(
                f"{TIMED_OUT} of {self._timeout:g} s. Fix what blocks it, or raise timeout=. "
                f"{self._stall(course)}"
            )
        if self._logged != waiting_since:
            self._logged = waiting_since
            logging.getLogger("ringload").warning(
                "Still waiting for a batch after %g s. %s", _STALL_S, self._stall(course)
            )

    def _stall(self, course: Course) -> str:
        """The workers that have been in their stage for longest."""
        parts: list[str] = []
        for number in self._now[:, Now.SINCE].argsort().tolist():
            stage, since = self._now[number, [Now.STAGE, Now.SINCE]].tolist()
            if since and stage != Stage.IDLE and len(parts) < _STACKS_SHOWN:
                activity = self._activity(number, course)[1] or " starting"
                parts.append(f"Worker {number} is{activity}:\n{self._processes.stack_of(number)}")
        return "\n".join(parts) or "No worker is at work."

    def _activity(self, number: int, course: Course) -> tuple[str, str, str | bytes | None]:
        """A worker's stage, the same in words, and the sample or batch that it has in hand."""
        job, now = self._job, self._now[number].tolist()
        if now[Now.STAGE] == Stage.OFF:
            return "", "", None
        name, kind, _ = job.stages()[now[Now.STAGE]]
        if kind == "idle" or now[Now.POSITION] < 0:
            return name, f" in {name}" * (kind != "idle"), None
        if kind == "batch":
            batch = batch_name(now[Now.EPOCH], now[Now.POSITION])
            return name, f" in {name} of {batch}", batch
        key = now[Now.KEY] if now[Now.KEY] >= 0 else self._key_at(now, course)
        origin = job.reader(self._ring).origin_of(key)
        return name, f" in {name} of {origin}", origin.identity

    def _key_at(self, now: list[int], course: Course) -> Any:
        for task in course.ahead:
            start, stride = self._job.order.positions(task.position)
            row = (now[Now.POSITION] - start) // stride
            if task.epoch == now[Now.EPOCH] and 0 <= row < task.rows:
                return self._job.keys(task)[row]
        return None
