"""Noticing that a worker has died or is stuck, and finding out what it was doing."""

import logging
import os
import time
from typing import Any, NamedTuple

from ringload._core._errors import TIMED_OUT, WorkerError
from ringload._native.leaves import Array
from ringload._native.memory import Ring
from ringload._native.meter import LoopStage, Now
from ringload._runtime._processes import Processes
from ringload._runtime._recovery import Death, RowPosition
from ringload._runtime._spec import PipelineSpec, Suspect, batch_name
from ringload._schedule._tasks import TaskQueue
from ringload._stats._counters import stages_of

_STALL_S = 60
_STACKS_SHOWN = 4


class _Activity(NamedTuple):
    """A worker's stage, the same in words, and the sample or batch that it has in hand."""

    stage: str = ""
    words: str = ""
    suspect: Suspect | None = None


class Watchdog:
    """Watches one pool's workers from the trainer, which calls `check` between its waits."""

    def __init__(
        self,
        spec: PipelineSpec,
        ring: Ring,
        counters: Array,
        processes: Processes,
        timeout: float | None,
    ) -> None:
        self._spec, self._ring, self._counters, self._now = spec, ring, counters, counters["now"]
        self._processes, self._timeout = processes, timeout
        self._logged: float | None = None

    def check(self, queue: TaskQueue, waiting_since: float | None) -> None:
        """Raises Death, or WorkerError after the timeout."""
        if dead := self._processes.dead():
            activity = self._activity(dead.number, queue)
            raise Death(
                worker=f"Worker {dead.number} (pid {dead.pid})",
                how=dead.how,
                activity=activity.words,
                suspect=activity.suspect,
                where=RowPosition(*self._now[dead.number, [Now.EPOCH, Now.POSITION]].tolist()),
                head=self._head(queue),
                stage=activity.stage,
                stack=self._processes.last_words(),
                ring_bytes=512 * os.fstat(self._ring.fd).st_blocks,
            )
        if waiting_since is None or time.monotonic() < waiting_since + (self._timeout or _STALL_S):
            return
        if self._timeout:
            raise WorkerError(
                f"{TIMED_OUT} of {self._timeout:g} s. Fix what blocks it, or raise timeout=. "
                f"{self._stall(queue)}"
            )
        if self._logged != waiting_since:
            self._logged = waiting_since
            logging.getLogger("ringload").warning(
                "Still waiting for a batch after %g s. %s", _STALL_S, self._stall(queue)
            )

    def _head(self, queue: TaskQueue) -> RowPosition:
        epoch, _, taken = queue.head()
        start, _ = self._spec.order.positions(taken)
        return RowPosition(epoch, start)

    def _stall(self, queue: TaskQueue) -> str:
        """The workers that have been in their stage for longest."""
        parts: list[str] = []
        for number in self._now[:, Now.SINCE].argsort().tolist():
            stage, since = self._now[number, [Now.STAGE, Now.SINCE]].tolist()
            if since and stage != LoopStage.IDLE and len(parts) < _STACKS_SHOWN:
                words = self._activity(number, queue).words or " starting"
                parts.append(f"Worker {number} is{words}:\n{self._processes.stack_of(number)}")
        return "\n".join(parts) or "No worker is at work."

    def _activity(self, number: int, queue: TaskQueue) -> _Activity:
        now = self._now[number].tolist()
        if now[Now.STAGE] == LoopStage.OFF:
            return _Activity()
        stages = stages_of(self._counters[number], self._spec.stages())
        name, kind = stages[now[Now.STAGE]].name, stages[now[Now.OUTER]].kind
        if kind == "idle" or now[Now.POSITION] < 0:
            return _Activity(name, f" in {name}" * (kind != "idle"))
        if kind == "batch":
            batch = batch_name(now[Now.EPOCH], now[Now.POSITION])
            return _Activity(name, f" in {name} of {batch}", batch)
        key = now[Now.KEY] if now[Now.KEY] >= 0 else self._key_at(now, queue)
        origin = self._spec.order.connect(self._ring, False).origin(key, exact=False)
        return _Activity(name, f" in {name} of {origin}", origin.identity)

    def _key_at(self, now: list[int], queue: TaskQueue) -> Any:
        order = self._spec.order
        for task in queue.ahead:
            start, stride = order.positions(task.position)
            row = (now[Now.POSITION] - start) // stride
            if task.epoch == now[Now.EPOCH] and 0 <= row < task.rows:
                return order.keys(task)[row]
        return None
