"""Where a loader is in its run, and the iterators that move it on."""

from time import monotonic_ns
from typing import Any

from ringload._engine import Engine
from ringload._errors import Failure
from ringload._order import Batching, Course, Task
from ringload._samplers import Sampling
from ringload.streams import Streaming


class Progress:
    """`start` is where the next traversal begins. `rewinds` counts its moves by hand."""

    def __init__(self, batching: Batching | Sampling | Streaming) -> None:
        self.batching = batching
        self.start = batching.start_of(0)
        self.rewinds = 0
        self.delivered: Task | None = None
        self._course: Course | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_course": None}

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.start.epoch:
            self.start = self.batching.start_of(epoch)
        self.rewinds += 1

    def course(self) -> Course:
        if self._course is None or not self._course.continues(self.start):
            self._course = self.batching.course(self.start)
        return self._course

    def begin(self, epoch: int) -> None:
        self.start = self.batching.start_of(epoch + 1)


class Traversal:
    """An iterator over one epoch. Which one is decided by its first `next()`."""

    def __init__(self, progress: Progress, engine: Engine) -> None:
        self._progress, self._engine = progress, engine
        self._course = Course()
        self._rewinds = self._epoch = -1
        self._begun = self._ended = False
        self._left_ns = 0

    def __iter__(self) -> "Traversal":
        return self

    def __len__(self) -> int:
        return len(self._progress.batching)

    def __next__(self) -> Any:
        if self._ended:
            raise StopIteration
        asked_ns, before = monotonic_ns(), self._progress.delivered
        try:
            return self._advance()
        finally:
            task = self._progress.delivered
            rows = task.rows if task and task is not before else 0
            self._left_ns = self._engine.clock.book(self._left_ns, asked_ns, rows)

    def _advance(self) -> Any:
        progress = self._progress
        if self._rewinds != progress.rewinds:
            self._course, self._epoch, self._begun = progress.course(), progress.start.epoch, False
            self._rewinds = progress.rewinds
        course = self._course
        if (task := self._engine.upcoming(course, self._epoch)) is None:
            self._ended = True
            raise StopIteration
        batch = self._engine.next(course)
        progress.delivered = task
        if not self._begun:
            self._begun = True
            progress.begin(task.epoch)
        if type(batch) is Failure:
            raise batch.exception()
        return batch
