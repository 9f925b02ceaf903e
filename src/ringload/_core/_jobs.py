"""Calls that mostly wait, each on a thread of its own.

`ThreadPoolExecutor` cannot stand in. Its threads keep a process from ending while a read is stuck.
"""

import _thread
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any


class Job:
    """One call. Only one thread may wait for it."""

    __slots__ = ("_argument", "_error", "_function", "_running", "_value", "is_done")

    def __init__(self, function: Callable[[Any], Any], argument: Any) -> None:
        self._function, self._argument = function, argument
        self._error: BaseException | None = None
        self.is_done = False
        self._running = _thread.allocate_lock()
        self._running.acquire()

    def run(self) -> None:
        try:
            self._value = self._function(self._argument)
        except BaseException as error:
            self._error = error
        self.is_done = True
        self._running.release()

    def wait(self, timeout_s: float = -1) -> bool:
        """Whether it is done."""
        return self.is_done or self._running.acquire(True, timeout_s)

    def result(self) -> Any:
        """Wait, and give what the call has returned or raised."""
        self.wait()
        if self._error is not None:
            raise self._error
        return self._value


def _serve(queues: "tuple[SimpleQueue[Job | None], deque[None]]") -> None:
    jobs, idle = queues
    while (job := jobs.get()) is not None:
        job.run()
        del job
        idle.append(None)
    jobs.put(None)


class Threads:
    """As many as there have been jobs at once. They end when this is dropped."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._idle: deque[None] = deque()
        self._has_any = False

    def start(self, function: Callable[[Any], Any], argument: Any) -> Job:
        """Raises RuntimeError if the system allows no thread at all. Otherwise jobs queue up."""
        if self._idle:
            self._idle.pop()
        else:
            try:  # A `Thread` would wait until it has had a core.
                _thread.start_new_thread(_serve, ((self._jobs, self._idle),))
                self._has_any = True
            except RuntimeError:
                if not self._has_any:
                    raise
        self._jobs.put(job := Job(function, argument))
        return job

    def __del__(self) -> None:
        self._jobs.put(None)
