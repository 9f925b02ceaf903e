"""Making tasks from the feed of a graph's root."""

import pickle
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from ringload._collate._error_log import ErrorLog
from ringload._schedule._protocol import Schedule
from ringload._schedule._tasks import Position, Task, TaskQueue, range_rows
from ringload._schedule.streamed._feed import Context, Feed, Passes, Stream, Taken
from ringload._schedule.streamed._segments import Segments
from ringload._shards._block_pool import BlockPool

_MAX_SKIPPED_AT_ONCE = 1 << 16


class Anchor(NamedTuple):
    """The root's `state` after `total` samples of this rank, in `epoch` or, if endless, in all."""

    epoch: int
    total: int
    state: Any


class Span(NamedTuple):
    """A task's bookmark."""

    start: Anchor
    end: Anchor


class _Spent(NamedTuple):
    """Blocks that are free once this many batches have been delivered."""

    batches: int
    blocks: list[int]


class StreamedQueue(TaskQueue):
    """Reads from `anchor`, and drops what lies before `position`. It `reads_on` into later epochs.

    Its tasks refer to blocks, so it starts over from the first whenever it is attached to a pool.
    """

    def __init__(
        self,
        schedule: Schedule,
        stream: Stream[Any],
        anchor: Anchor,
        position: Position,
        spare_bytes: int,
        errors: ErrorLog,
        warn: Callable[[str], None],
        reads_on: bool,
    ) -> None:
        super().__init__()
        self._schedule, self._stream, self._errors, self._warn = schedule, stream, errors, warn
        self._anchor, self._position, self._spare_bytes = anchor, position, spare_bytes
        self._reads_on = reads_on
        self._passes: Passes | None = None
        self._has_stopped = False

    def head(self) -> Position:
        return self.ahead[0].start if self.ahead else self._position

    def head_anchor(self) -> Anchor:
        """The last one that is not beyond the first task."""
        anchor: Anchor = self.ahead[0].bookmark.start if self.ahead else self._anchor
        return anchor

    def continues(self, position: Position) -> bool:
        has_failed = self._passes is not None and self._passes.feeds[-1].failure is not None
        goes_on = self._reads_on or bool(self._schedule.steps)
        return goes_on and self.head() == position and not (self._has_stopped or has_failed)

    def expects(self, epoch: int) -> bool:
        return self._position.epoch == epoch

    def may_go_on(self, epoch: int) -> bool:
        return self.expects(epoch)  # Only workers can find out.

    def attach(self, blocks: BlockPool) -> None:
        self._anchor, self._position = self.head_anchor(), self.head()
        self.ahead.clear()
        blocks.spare_bytes = self._spare_bytes
        self._pool, self._passes, self.failure = blocks, None, None
        self._planned, self._spent_bytes, self._has_stopped = 0, 0, False
        self._spent: deque[_Spent] = deque()

    def pump(self) -> None:
        if not self._pool.is_open() or self._has_stopped:
            return
        if self._passes is None:
            context = Context(self._pool, self._errors, self._warn)
            number = 0 if self._schedule.steps else self._anchor.epoch
            self._passes = Passes(self._stream, number, self._anchor.state, context, self._reads_on)
        while self._spent and self._spent[0].batches <= self._planned - len(self.ahead):
            self._pool.free(self._spent.popleft().blocks)
        self._passes.pump(2 * self._schedule.batch_size)
        while self._anchor.total < self._position.total and self._skip(self._passes.feeds[0]):
            self._passes.pump(2 * self._schedule.batch_size)

    def _skip(self, feed: Feed[Any]) -> bool:
        anchor, taken = self._anchor, Taken([], [])
        if count := min(feed.ready, self._position.total - anchor.total, _MAX_SKIPPED_AT_ONCE):
            feed.take(count, taken)
            self._pool.free(taken.spent)
            self._anchor = Anchor(anchor.epoch, anchor.total + count, feed.state())
        return bool(count)

    def extend(self) -> bool:
        schedule = self._schedule
        while (passes := self._passes) and not self._has_stopped:
            feed = passes.feeds[0]
            if feed.ready >= schedule.batch_size:
                self._plan_batch(feed, schedule.batch_size)
                return True
            if not feed.ended:
                break
            if feed.failure:
                self.failure = None if self.ahead else feed.failure
                break
            if feed.ready and not schedule.drop_last:
                self._plan_batch(feed, feed.ready)
                return True
            self._next_epoch(passes)
            if not self.ahead:  # Whatever is wrong with the next epoch is not this one's error.
                break
        return False

    def _next_epoch(self, passes: Passes) -> None:
        self._has_stopped = not (self._reads_on and self._position.taken)
        self._position = self._schedule.start_of(epoch := self._position.epoch + 1)
        self._anchor = Anchor(epoch, 0, self._stream.start(epoch))
        if not self._has_stopped:
            self._spend(passes.advance())
            self.pump()

    def _plan_batch(self, feed: Feed[Any], rows: int) -> None:
        schedule, start, taken = self._schedule, self._position, Taken([], [])
        feed.take(rows, taken)
        span = Span(self._anchor, Anchor(start.epoch, start.total + rows, feed.state()))
        keys, end = pickle.dumps(Segments(taken.segments)), start.taken + rows
        ranges = range_rows(rows, schedule.whole_ranges)
        task = Task(start.epoch, start.origin, start.taken, rows, ranges, keys, end, span)
        following = task.after
        if schedule.steps and schedule.is_over(following):
            following = schedule.following(following, True)
        self._position, self._anchor = following, span.end
        self.ahead.append(task)
        self._planned += 1
        if taken.spent:
            self._spend(taken.spent)
        assert self._passes
        self._passes.pump(2 * schedule.batch_size)

    def _spend(self, blocks: list[int]) -> None:
        self._spent.append(_Spent(self._planned, blocks))
        self._spent_bytes += self._pool.used_bytes(blocks)
        self.record_bytes = self._spent_bytes // max(self._planned, 1)
