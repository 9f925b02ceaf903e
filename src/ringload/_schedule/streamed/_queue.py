"""Making tasks from the windows of a stream."""

import pickle
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from ringload._core._errors import RingloadError
from ringload._native.leaves import Array
from ringload._schedule._protocol import Schedule
from ringload._schedule._tasks import Position, Task, TaskQueue, range_rows
from ringload._schedule.streamed._resharding import Stretches
from ringload._schedule.streamed._segments import Segment, Segments
from ringload._schedule.streamed._windows import Window, Windows
from ringload._shards._block_pool import BlockPool
from ringload._shards._summary import BLOCK


class _Spent(NamedTuple):
    """Blocks that are free once this many batches have been delivered."""

    batches: int
    blocks: Array


class StreamedQueue(TaskQueue):
    """Its tasks refer to blocks, so it starts over whenever it is attached to a pool."""

    poll_ns = 3_000_000  # A read request wakes nobody when it is done.

    def __init__(
        self,
        schedule: Schedule,
        stretches: Stretches,
        position: Position,
        warn: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._schedule, self._stretches, self._warn = schedule, stretches, warn
        self._position = position
        self._windows: Windows | None = None

    def _head(self) -> Position:
        return self.ahead[0].start if self.ahead else self._position

    def continues(self, position: Position) -> bool:
        stuck = self._schedule.order.is_iterable or (self._windows and self._windows.is_over())
        return self._head() == position and not stuck

    def expects(self, epoch: int) -> bool:
        return self._position.epoch == epoch

    def may_go_on(self, epoch: int) -> bool:
        return self.expects(epoch)  # Only workers can find out.

    def attach(self, blocks: BlockPool) -> None:
        self._position = self._head()
        self.ahead.clear()
        self._pool, self._windows, self.failure = blocks, None, None
        self._segments: list[Segment] = []
        self._rows = self._planned = 0
        self._spent: deque[_Spent] = deque()

    def pump(self) -> None:
        if self._windows is None:
            if not self._pool.is_open():
                return
            schedule, at = self._schedule, self._position
            number, self._skip = (
                self._stretches.find(at.total) if schedule.steps else (at.epoch, at.taken)
            )
            self._windows = Windows(schedule, self._stretches, self._pool, number, self._warn)
        while self._spent and self._spent[0].batches <= self._planned - len(self.ahead):
            for block in self._spent.popleft().blocks.tolist():
                self._pool.free(block)
        self._windows.pump()

    def extend(self) -> bool:
        if (windows := self._windows) is None:
            return False
        schedule, planned = self._schedule, self._planned
        while windows.ready and planned == self._planned:
            if window := windows.ready[0]:
                self._take_from(window, windows)
                continue
            windows.ready.popleft()
            if not schedule.steps:
                if self._rows and not schedule.drop_last:
                    self._plan_batch()
                self._segments, self._rows, self._skip = [], 0, 0
                self._position = schedule.start_of(self._position.epoch + 1)
        if planned < self._planned:
            windows.pump()
            return True
        if windows.is_over() and not self.ahead:
            if windows.failure and (schedule.steps or self._position.epoch == windows.number):
                self.failure = windows.failure
            elif schedule.steps:
                raise RingloadError(
                    "The stream has no records for this rank, so steps_per_epoch cannot be met. "
                    "Leave empty shards out, pass shuffle=True, or use fewer ranks."
                )
        return False

    def _take_from(self, window: Window, windows: Windows) -> None:
        left = window.records - window.taken
        count = min(left, self._skip or self._schedule.batch_size - self._rows)
        if self._skip:
            self._skip -= count
        else:
            self._segments.append(Segment(window.blocks, window.key, window.taken, count))
            self._rows += count
        window.taken += count
        windows.waiting -= count
        if count == left:
            windows.ready.popleft()
            self._spent.append(_Spent(self._planned + bool(self._rows), window.blocks[:, BLOCK]))
        if self._rows == self._schedule.batch_size:
            self._plan_batch()

    def _plan_batch(self) -> None:
        schedule, rows, start = self._schedule, self._rows, self._position
        keys = pickle.dumps(Segments(self._segments))
        ranges = range_rows(rows, schedule.whole_ranges)
        task = Task(start.epoch, start.origin, start.taken, rows, ranges, keys, start.taken + rows)
        following = task.after
        if schedule.steps and schedule.is_over(following):
            following = schedule.following(following, True)
        self._position, self._segments, self._rows = following, [], 0
        self.ahead.append(task)
        self._planned += 1
