"""Where a loader is in its run, and the iterators that move it on."""

from time import monotonic_ns
from typing import Any

from ringload._collate._error_policy import Ledger, Mended
from ringload._core._errors import Failure
from ringload._runtime._executor import Engine
from ringload._schedule._tasks import Course, Cutting, Place, Task


class Progress:
    """`start` is where the next traversal begins. `rewinds` counts its moves by hand.

    A restored `start` may turn out to be the end of its epoch. The traversal then takes the next
    epoch, unless this one was `chosen` with `set_epoch`.
    """

    def __init__(self, cutting: Cutting) -> None:
        self.cutting = cutting
        self.start = self._anchor = cutting.start_of(0)
        self.rewinds = 0
        self.restored = self.chosen = False
        self.last: Task | None = None
        """The latest batch delivered."""
        self.mended: Mended | None = None
        self.reached: Place | None = None
        """Where the run stands, if not at `start`."""
        self.ended = False
        """Whether that is known to be the end of its epoch."""
        self._course: Course | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_course": None}

    @property
    def place(self) -> Place:
        return self.reached or self.start

    def _start_of(self, epoch: int) -> Place:
        """Where epochs carry on, a restore under another batch size shifts all later ones."""
        anchor, start_of = self._anchor, self.cutting.start_of
        shift = anchor.origin - start_of(anchor.epoch).origin if epoch >= anchor.epoch else 0
        return Place(epoch, start_of(epoch).origin + shift, 0)

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.start.epoch:
            self.start, self.restored = self._start_of(epoch), False
        self.ended &= self.restored
        self.cutting.epoch_was_set()
        self.chosen, self.reached = True, None
        self.rewinds += 1

    def restore(self, place: Place, ended: bool) -> None:
        self.start, self._anchor = place, self.cutting.following(place, ended)
        self.restored, self.ended = bool(place.position), ended
        self.last = self.mended = self.reached = self._course = None
        self.chosen = False
        self.rewinds += 1

    def course(self) -> Course:
        if self._course is None or not self._course.continues(self.start):
            self._course = self.cutting.course(self.start)
        return self._course

    def begin(self, epoch: int) -> None:
        self.start = self._start_of(epoch + 1)
        self.restored = self.ended = False


class Traversal:
    """An iterator over one epoch. Which one is decided by its first `next()`."""

    def __init__(self, progress: Progress, engine: Engine, ledger: Ledger) -> None:
        self._progress, self._engine, self._ledger = progress, engine, ledger
        self._course = Course()
        self._rewinds = self._epoch = -1
        self._begun = self._ended = False
        self._left_ns = self._rows = 0

    def __iter__(self) -> "Traversal":
        return self

    def __len__(self) -> int:
        return len(self._progress.cutting)

    def __next__(self) -> Any:
        with self._engine.lock:
            if self._ended:
                raise StopIteration
            asked_ns, self._rows = monotonic_ns(), 0
            try:
                return self._advance()
            finally:
                self._left_ns = self._engine.clock.book(self._left_ns, asked_ns, self._rows)

    def _advance(self) -> Any:
        progress = self._progress
        while True:
            if self._rewinds != progress.rewinds:
                self._engine.begin_epoch()
                self._course, self._epoch = progress.course(), progress.start.epoch
                self._rewinds, self._begun = progress.rewinds, False
            spent = progress.restored and progress.ended
            try:
                made = None if spent else self._engine.next(self._course, self._epoch)
            except Exception:
                # As in a generator, or a loop that skips errors would get this one for ever.
                self._ended = self._course.has_failed()
                raise
            if made is None:
                self._leave_epoch()
                continue
            task, batch, mended = made
            if not self._begun:
                self._begun = True
                # A state leads back to a batch that fails. It may be taken by a signal handler or
                # another thread, and so between these two lines.
                progress.reached = Place(*task[:3])
                progress.begin(task.epoch)
            if mended:
                self._ledger.enter(mended, self._engine.clock.samples + task.rows)
            if type(batch) is Failure:
                if mended and self._engine.job.may_lose_steps:
                    continue
                raise batch.exception()
            progress.last, progress.mended, progress.reached = task, mended, task.after
            self._rows = len(mended.rows) if mended else task.rows
            return batch

    def _leave_epoch(self) -> None:
        progress = self._progress
        if progress.restored:
            progress.begin(self._epoch)
            if not (progress.chosen or progress.cutting.chosen_by_user()):
                self._rewinds = -1
                return
        elif self._begun and progress.last and progress.last.epoch == self._epoch:
            progress.ended = True
        self._ended = True
        raise StopIteration
