"""The iterator that moves a loader through an epoch."""

from time import monotonic_ns
from typing import Any

from ringload._collate._error_log import ErrorLog
from ringload._core._errors import Failure
from ringload._runtime._executor import Executor
from ringload._schedule._progress import Progress
from ringload._schedule._tasks import TaskQueue


class EpochIterator:
    """An iterator over one epoch. Which one is decided by its first `next()`."""

    def __init__(self, progress: Progress, executor: Executor, errors: ErrorLog) -> None:
        self._progress, self._executor, self._errors = progress, executor, errors
        self._queue = TaskQueue()
        self._rewinds = self._epoch = -1
        self._begun = self._ended = False
        self._left_ns = self._rows = 0

    def __iter__(self) -> "EpochIterator":
        return self

    def __len__(self) -> int:
        return len(self._progress.schedule)

    def __next__(self) -> Any:
        with self._executor.lock:
            if self._ended:
                raise StopIteration
            asked_ns, self._rows = monotonic_ns(), 0
            try:
                return self._advance()
            finally:
                self._left_ns = self._executor.clock.book(self._left_ns, asked_ns, self._rows)

    def _advance(self) -> Any:
        progress, executor = self._progress, self._executor
        while True:
            if self._rewinds != progress.rewinds:
                executor.begin_epoch()
                self._queue, self._epoch = progress.queue(), progress.start.epoch
                self._rewinds, self._begun = progress.rewinds, False
            spent = progress.restored and progress.ended
            try:
                made = None if spent else executor.next(self._queue, self._epoch)
            except Exception:
                # As in a generator, or a loop that skips errors would get this one for ever.
                self._ended = self._queue.has_failed()
                raise
            if made is None:
                self._leave_epoch()
                continue
            task, repairs = made.task, made.repairs
            if not self._begun:
                self._begun = True
                # A state leads back to a batch that fails. It may be taken by a signal handler or
                # another thread, and so between these two lines.
                progress.reached = task.start
                progress.begin(task.epoch)
            if repairs:
                self._errors.enter(repairs, executor.clock.samples + task.rows)
            if type(made.batch) is Failure:
                if repairs and progress.schedule.may_lose_steps():
                    continue
                raise made.batch.exception()
            progress.last, progress.repairs, progress.reached = task, repairs, task.after
            self._rows = len(repairs.rows) if repairs else task.rows
            return made.batch

    def _leave_epoch(self) -> None:
        progress = self._progress
        if progress.restored:
            progress.begin(self._epoch)
            if not (progress.chosen or progress.schedule.chosen_by_user()):
                self._rewinds = -1
                return
        elif self._begun and progress.last and progress.last.epoch == self._epoch:
            progress.ended = True
        self._ended = True
        raise StopIteration
