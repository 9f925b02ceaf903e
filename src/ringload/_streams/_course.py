"""The trainer's side of a stream: sending errands, and ordering batches from what they bring."""

import heapq
import pickle
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringload._batch._leaves import Array
from ringload._errors import Failure, RingloadError
from ringload._native.memory import BLOCKS, Ring
from ringload._native.pool import ERRANDS, Pool
from ringload._order._tasks import Course, Cutting, Place, Task, run_rows
from ringload._streams._lanes import failure_in, summary_of
from ringload._streams._plan import (
    BLOCK,
    BYTES,
    FAILED,
    MORE,
    RECORDS,
    STATE,
    Plan,
    Segment,
    Segments,
)

_MAX_WINDOW_BLOCKS = BLOCKS // 8


class Post:
    """One ring's blocks and errands. Errands are collected in the order in which they were sent."""

    def __init__(self, ring: Ring, pool: Pool, workers: int) -> None:
        self.ring, self._pool, self.workers = ring, pool, max(workers, 1)
        self.sent: deque[tuple[int, int, int, int]] = deque()  # Ticket, block, round and lane.
        self.rounds = 0
        self._free: list[int] = []
        self._blocks = 0
        self._abandoned = False

    def abandon(self) -> None:
        """Give up all blocks. They are free once no worker can be using them."""
        self._abandoned = True

    def is_open(self) -> bool:
        if self._abandoned:
            while self.sent and self._pool.errand_done(self.sent[0][0]):
                self.sent.popleft()
            if not (self.sent or self._pool.draining()):
                self._free, self._abandoned = list(range(self._blocks)), False
        return not self._abandoned

    def send(self, round: int, lap: int, lane: int) -> None:
        if not self._free:
            if self._blocks == BLOCKS:
                raise RingloadError(
                    f"The batches under way span more than {BLOCKS:,} blocks of the stream. "
                    "Use a smaller batch_size, or fewer and larger shards."
                )
            self._free, self._blocks = [self._blocks], self._blocks + 1
        block = heapq.heappop(self._free)
        ticket = self._pool.send_errand(lane % self.workers, round, lap, lane, block)
        self.sent.append((ticket, block, round, lane))

    def collect(self) -> tuple[int, int, list[int]] | None:
        """The round, lane and summary of the oldest errand, if it is done."""
        if not (self.sent and self._pool.errand_done(self.sent[0][0])):
            return None
        _, block, round, lane = self.sent.popleft()
        return round, lane, summary_of(self.ring, block)

    def free(self, block: int) -> None:
        heapq.heappush(self._free, block)


class Streaming(Cutting):
    """Positions count this rank's records."""

    def __init__(self, plan: Plan, *cutting: Any) -> None:
        super().__init__(plan.order, *cutting)
        self.plan, self.step_items = plan, self.batch_size
        self.lap_starts = {0: 0}

    def _items(self) -> int:
        counts = self.plan.counts or self.plan.stream._counts(False)
        if counts is None:
            raise TypeError(
                "The length of this stream is not known. Call the source's count(), if it has "
                "one, or pass steps_per_epoch."
            )
        return -(-sum(counts) // self.order.world_size)

    def is_over(self, place: Place) -> bool:
        return bool((self.steps or self.plan.counts) and super().is_over(place))

    def bookmark(self, place: Place, last: Task | None, over: bool) -> Any:
        if not self.steps:
            return None
        lap, records = self.lap_at(place)
        share = [self.order.rank, self.order.world_size]
        return {"pass": lap, "start": place.origin + place.position - records, "share": share}

    def restore(self, place: Place, bookmark: Any) -> None:
        """Spares reading all earlier passes again, just to learn their lengths."""
        self.lap_starts = starts = {0: 0}
        if not self.steps or not bookmark["pass"]:
            return
        if bookmark["share"] == [self.order.rank, self.order.world_size]:
            starts[bookmark["pass"]] = bookmark["start"]
        elif not self.plan.stream._runs_user_code:
            counts, lap = self.plan.stream._counts(True) or [], 0
            while starts[lap] < place.origin + place.position and any(counts):
                starts[lap + 1] = starts[lap] + self.plan.records_in(lap, counts)
                lap += 1

    def lap_at(self, place: Place) -> tuple[int, int]:
        """The latest pass known to start no later than `place`, and the records between them."""
        if not self.steps:
            return place.epoch, place.position
        offset = place.origin + place.position
        if records := self.plan.records():
            return divmod(offset, records)
        lap = max(lap for lap, start in self.lap_starts.items() if start <= offset)
        return lap, offset - self.lap_starts[lap]

    def course(self, place: Place) -> Course:
        return _StreamCourse(self, place)


@dataclass
class _Window:
    """Block summaries. `taken` of the `records` have gone into batches, or were skipped."""

    blocks: Array
    key: int | None
    records: int
    taken: int = 0


class _Windows:
    """Reads pass after pass. `ready` gets their windows, with None after each pass's last."""

    def __init__(self, streaming: Streaming, post: Post, lap: int) -> None:
        self._streaming, self._plan, self._post = streaming, streaming.plan, post
        self.ready: deque[_Window | None] = deque()
        self.failure: Failure | None = None
        self.waiting = 0  # Records that have arrived, and are in no batch yet.
        self._forming: list[list[int]] = []
        self._forming_bytes = 0
        self._mean_records, self._mean_bytes = 0.0, 0.0
        self._start(lap)

    def _start(self, lap: int) -> None:
        self._post.rounds += 1
        self._round, self._lap, self._windows, self._lap_records = self._post.rounds, lap, 0, 0
        self._turns = deque(range(len(self._plan.lanes(lap))))
        self._live = set(self._turns)
        if not self._live:
            self.ready.append(None)

    def pump(self) -> None:
        while (arrival := self._post.collect()) is not None:
            round, lane, summary = arrival
            if round == self._round and lane in self._live:
                self._accept(lane, summary)
            else:
                self._post.free(summary[BLOCK])
        # User code may act on being iterated, so it is not started on an epoch ahead of time.
        eager = self._streaming.steps or not self._plan.stream._runs_user_code
        # A window's worth of a small stream would be hundreds of passes.
        wanted = self.waiting < self._lap_records + 2 * self._streaming.batch_size
        if (
            not (self._live or self.failure)
            and eager
            and wanted
            and self._lap_records
            and self._shortfall() > 0
        ):
            self._start(self._lap + 1)
        for _ in range(min(self._shortfall(), ERRANDS) - len(self._post.sent)):
            while self._turns and self._turns[0] not in self._live:
                self._turns.popleft()
            if not self._turns:
                break
            self._post.send(self._round, self._lap, self._turns[0])
            self._turns.rotate(-1)

    def _shortfall(self) -> int:
        """How many more blocks would cover the next window and batch, and keep the workers busy."""
        blocks = 2 * self._post.workers + 4.0
        if self._mean_records:
            if self._plan.order.shuffle:
                blocks += min(self._plan.window_bytes / self._mean_bytes, _MAX_WINDOW_BLOCKS)
            blocks += (2 * self._streaming.batch_size - self.waiting) / self._mean_records
        # The means are estimates, and without a whole batch at hand nothing would move.
        formed = sum(window.records - window.taken for window in self.ready if window)
        return max(int(blocks), int(formed < self._streaming.batch_size))

    def _accept(self, lane: int, summary: list[int]) -> None:
        if summary[STATE] == FAILED:
            self.failure = failure_in(self._post.ring, summary[BLOCK])
            self._live.clear()
        elif summary[STATE] != MORE:
            self._live.remove(lane)
        if records := summary[RECORDS]:
            nbytes = max(summary[BYTES] + 16 * records, 4096)
            weight = 0.25 if self._mean_records else 1
            self._mean_records += weight * (records - self._mean_records)
            self._mean_bytes += weight * (nbytes - self._mean_bytes)
            self._forming.append(summary)
            self._forming_bytes += nbytes
            self._lap_records += records
            self.waiting += records
        else:
            self._post.free(summary[BLOCK])

        full = self._forming_bytes >= self._plan.window_bytes or not self._plan.order.shuffle
        if self._forming and (full or len(self._forming) >= _MAX_WINDOW_BLOCKS or not self._live):
            blocks = np.array(self._forming, np.int64)
            key = self._plan.window_key(self._lap, self._windows)
            self.ready.append(_Window(blocks, key, sum(row[RECORDS] for row in self._forming)))
            self._forming, self._forming_bytes, self._windows = [], 0, self._windows + 1
        if not (self._live or self.failure):
            self.ready.append(None)
            starts = self._streaming.lap_starts
            if self._streaming.steps and self._lap in starts:
                starts[self._lap + 1] = starts[self._lap] + self._lap_records

    def is_over(self) -> bool:
        """Whether nothing will follow what is ready."""
        return not self._live and bool(self.failure or not self._lap_records)


class _StreamCourse(Course):
    def __init__(self, streaming: Streaming, place: Place) -> None:
        super().__init__()
        self._streaming, self._place = streaming, place
        self._windows: _Windows | None = None

    def _head(self) -> Place:
        return Place(*self.ahead[0][:3]) if self.ahead else self._place

    def continues(self, place: Place) -> bool:
        stuck = self._streaming.plan.stream._runs_user_code or (
            self._windows and self._windows.is_over()
        )
        return self._head() == place and not stuck

    def expects(self, epoch: int) -> bool:
        return self._place.epoch == epoch

    def attach(self, post: Post) -> None:
        self._place = self._head()
        self.ahead.clear()
        self._post, self._windows, self.failure = post, None, None
        self._segments: list[Segment] = []
        self._rows = self._planned = 0
        self._spent: deque[tuple[int, Array]] = deque()  # Blocks, after the batch that frees them.

    def pump(self) -> None:
        if self._windows is None:
            if not self._post.is_open():
                return
            lap, self._skip = self._streaming.lap_at(self._place)
            self._windows = _Windows(self._streaming, self._post, lap)
        while self._spent and self._spent[0][0] <= self._planned - len(self.ahead):
            for block in self._spent.popleft()[1].tolist():
                self._post.free(block)
        self._windows.pump()

    def extend(self) -> bool:
        if (windows := self._windows) is None:
            return False
        streaming, planned = self._streaming, self._planned
        while windows.ready and planned == self._planned:
            if window := windows.ready[0]:
                self._take_from(window, windows)
                continue
            windows.ready.popleft()
            if not streaming.steps:
                if self._rows and not streaming.drop_last:
                    self._plan_batch()
                self._segments, self._rows, self._skip = [], 0, 0
                self._place = streaming.start_of(self._place.epoch + 1)
        if planned < self._planned:
            windows.pump()
            return True
        if windows.is_over() and not self.ahead:
            if windows.failure and (streaming.steps or self._place.epoch == windows._lap):
                self.failure = windows.failure
            elif streaming.steps:
                raise RingloadError(
                    "The stream has no records for this rank, so steps_per_epoch cannot be met."
                )
        return False

    def _take_from(self, window: _Window, windows: _Windows) -> None:
        left = window.records - window.taken
        count = min(left, self._skip or self._streaming.batch_size - self._rows)
        if self._skip:
            self._skip -= count
        else:
            self._segments.append(Segment(window.blocks, window.key, window.taken, count))
            self._rows += count
        window.taken += count
        windows.waiting -= count
        if count == left:
            windows.ready.popleft()
            self._spent.append((self._planned + bool(self._rows), window.blocks[:, BLOCK]))
        if self._rows == self._streaming.batch_size:
            self._plan_batch()

    def _plan_batch(self) -> None:
        streaming, rows, (epoch, origin, position) = self._streaming, self._rows, self._place
        keys = pickle.dumps(Segments(self._segments))
        end = position + rows
        following = Place(epoch, origin, end)
        if streaming.steps and streaming.is_over(following):
            following = streaming.following(following, True)
        task = Task(epoch, origin, position, rows, run_rows(rows, streaming.whole_runs), keys, end)
        self._place, self._segments, self._rows = following, [], 0
        self.ahead.append(task)
        self._planned += 1
