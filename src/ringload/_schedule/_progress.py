"""Where a loader is in its schedule."""

from typing import Any

from ringload._collate._repairs import Repairs
from ringload._schedule._protocol import Schedule
from ringload._schedule._tasks import Position, Task, TaskQueue


class Progress:
    """`start` is where the next epoch iterator begins. `rewinds` counts its moves by hand.

    A restored `start` may turn out to be the end of its epoch. The iterator then takes the next
    epoch, unless this one was `chosen` with `set_epoch`.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.start = self._anchor = schedule.start_of(0)
        self.rewinds = 0
        self.restored = self.chosen = False
        self.last: Task | None = None
        """The latest batch delivered."""
        self.repairs: Repairs | None = None
        """What `on_error` did to it."""
        self.reached: Position | None = None
        """Where the run stands, if not at `start`."""
        self.ended = False
        """Whether that is known to be the end of its epoch."""
        self._queue: TaskQueue | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_queue": None}

    @property
    def position(self) -> Position:
        return self.reached or self.start

    def _start_of(self, epoch: int) -> Position:
        """Where epochs carry on, a restore under another batch size shifts all later ones."""
        anchor, start_of = self._anchor, self.schedule.start_of
        shift = anchor.origin - start_of(anchor.epoch).origin if epoch >= anchor.epoch else 0
        return Position(epoch, start_of(epoch).origin + shift, 0)

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.start.epoch:
            self.start, self.restored = self._start_of(epoch), False
        self.ended &= self.restored
        self.schedule.epoch_was_set()
        self.chosen, self.reached = True, None
        self.rewinds += 1

    def restore(self, position: Position, ended: bool) -> None:
        self.start, self._anchor = position, self.schedule.following(position, ended)
        self.restored, self.ended = bool(position.taken), ended
        self.last = self.repairs = self.reached = self._queue = None
        self.chosen = False
        self.rewinds += 1

    def queue(self) -> TaskQueue:
        if self._queue is None or not self._queue.continues(self.start):
            self._queue = self.schedule.queue(self.start)
        return self._queue

    def begin(self, epoch: int) -> None:
        self.start = self._start_of(epoch + 1)
        self.restored = self.ended = False
