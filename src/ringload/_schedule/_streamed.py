"""The trainer's side of a stream: which records to ask for, and ordering batches from them."""

import pickle
import warnings
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringload._core._errors import Failure, RingloadError
from ringload._native.leaves import Array
from ringload._native.memory import BLOCKS
from ringload._native.pool import REQUESTS
from ringload._schedule._resharding import Handover, Routes, Stretch
from ringload._schedule._tasks import Course, Cutting, Place, Task, range_rows
from ringload._shards._assignment import (
    BLOCK,
    BYTES,
    MORE,
    RECORDS,
    REMARKS,
    STATE,
    Plan,
    Segment,
    Segments,
)
from ringload._shards._block_pool import Post
from ringload._shards._readers import remarks_in

_MAX_WINDOW_BLOCKS = BLOCKS // 8


class Streaming(Cutting):
    """Positions count this rank's records.

    It reads one *stretch* after another. They are its parts of the passes, and have their numbers,
    unless the number of ranks has changed under `steps`.
    """

    def __init__(self, plan: Plan, *cutting: Any) -> None:
        super().__init__(plan.order, *cutting)
        self.plan, self.step_items = plan, self.batch_size
        self.has_warned = False
        self._restored: tuple[int, Any] | None = None
        self._take_over(Handover())

    def _take_over(self, handover: Handover) -> None:
        self._handover = handover
        self._inherited = handover.share(self.order.rank, self.order.world_size)
        self.starts = {0: handover.offset}
        """Where stretches are known to start."""

    def stretch(self, number: int) -> Stretch:
        if number < len(self._inherited):
            return self._inherited[number]
        return Stretch(self.plan.own_part(self._handover.lap + number - len(self._inherited)))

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
        offset = place.origin + place.position
        # The ranks may change again before anything is read, as when a process group is made.
        if self._restored and self._restored[0] == offset:
            return self._restored[1]
        number, records = self.stretch_at(place)
        share = [self.order.rank, self.order.world_size]
        bookmark = {"pass": number, "start": offset - records, "share": share}
        if 0 < self._handover.offset <= offset:
            bookmark["handover"] = self._handover.to_json()
        return bookmark

    def can_change_ranks(self, place: Place, bookmark: Any) -> bool:
        carried = self.steps and place.origin + place.position
        return not (carried and self.plan.stream._runs_user_code)

    def restore(self, place: Place, bookmark: Any) -> None:
        if not self.steps:
            return
        offset, (rank, world_size) = place.origin + place.position, bookmark["share"]
        handover = Handover.from_json(saved) if (saved := bookmark.get("handover")) else Handover()
        if offset and world_size != self.order.world_size:
            handover = Routes(self.plan, handover, world_size).hand_over(offset)
        self._take_over(handover)
        self._restored = offset, bookmark
        # The rest spares reading all earlier passes again, just to learn their lengths.
        if world_size != self.order.world_size or not bookmark["pass"]:
            return
        if rank == self.order.rank:
            self.starts[bookmark["pass"]] = bookmark["start"]
        elif not self.plan.stream._runs_user_code:
            number, _, done = Routes(self.plan, handover, world_size).find(self.order.rank, offset)
            self.starts[number] = offset - done

    def stretch_at(self, place: Place) -> tuple[int, int]:
        """The last stretch known to start no later than `place`, and the records between them."""
        if not self.steps:
            return place.epoch, place.position
        offset = place.origin + place.position
        if offset < self._handover.offset:
            return 0, offset
        if not self._handover.offset and (records := self.plan.records()):
            return divmod(offset, records)
        number = max(number for number, start in self.starts.items() if start <= offset)
        return number, offset - self.starts[number]

    def course(self, place: Place) -> Course:
        if place.origin + place.position < self._handover.offset:  # `set_epoch` has gone back.
            self._restored = None
            self._take_over(Handover())
        return _StreamCourse(self, place)


@dataclass
class _Window:
    """Block summaries. `taken` of the `records` have gone into batches, or were skipped."""

    blocks: Array
    key: int | None
    records: int
    taken: int = 0


class _Windows:
    """Reads stretch after stretch. `ready` gets their windows, with None after each one's last."""

    def __init__(self, streaming: Streaming, post: Post, number: int) -> None:
        self._streaming, self._plan, self._post = streaming, streaming.plan, post
        self.ready: deque[_Window | None] = deque()
        self.failure: Failure | None = None
        self.waiting = 0  # Records that have arrived, and are in no batch yet.
        self._forming: list[list[int]] = []
        self._forming_bytes = 0
        self._mean_records, self._mean_bytes = 0.0, 0.0
        self._start(number)

    def _start(self, number: int) -> None:
        self._post.rounds += 1
        self.number, self._stretch = number, self._streaming.stretch(number)
        self._round, self._windows = self._post.rounds, 0
        self._arrived = self._formed = 0  # Records of the stretch's part.
        self._turns = deque(range(len(self._plan.lanes(self._stretch.part))))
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
        wanted = self.waiting < self._arrived + 2 * self._streaming.batch_size
        if (
            not (self._live or self.failure)
            and eager
            and wanted
            and self._arrived
            and self._shortfall() > 0
        ):
            self._start(self.number + 1)
        for _ in range(min(self._shortfall(), REQUESTS) - len(self._post.sent)):
            while self._turns and self._turns[0] not in self._live:
                self._turns.popleft()
            if not self._turns:
                break
            self._post.send(self._round, self._stretch.part, self._turns[0])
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
        if summary[REMARKS]:
            self.failure, warning = remarks_in(self._post.ring, summary[BLOCK])
            if warning and not self._streaming.has_warned:
                self._streaming.has_warned = True
                warnings.warn(warning, stacklevel=2)
        if self.failure:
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
            self._arrived += records
            self.waiting += records
        else:
            self._post.free(summary[BLOCK])

        full = self._forming_bytes >= self._plan.window_bytes or not self._plan.order.shuffle
        if self._forming and (full or len(self._forming) >= _MAX_WINDOW_BLOCKS or not self._live):
            self._form_window()
        if not (self._live or self.failure):
            self.ready.append(None)
            starts, (_, start, stop) = self._streaming.starts, self._stretch
            if self._streaming.steps and self.number in starts:
                starts[self.number + 1] = starts[self.number] + min(self._arrived, stop) - start

    def _form_window(self) -> None:
        """Of its records, only those that lie in the stretch are delivered."""
        part, start, stop = self._stretch
        blocks, records = np.array(self._forming, np.int64), self._arrived - self._formed
        kept = range(max(start - self._formed, 0), min(stop - self._formed, records))
        self.waiting -= records - len(kept)
        if kept:
            key = self._plan.window_key(part, self._windows)
            self.ready.append(_Window(blocks, key, kept.stop, kept.start))
        else:
            for block in blocks[:, BLOCK].tolist():
                self._post.free(block)
        self._forming, self._forming_bytes = [], 0
        self._formed, self._windows = self._arrived, self._windows + 1
        if self._formed >= stop:
            self._live.clear()

    def is_over(self) -> bool:
        """Whether nothing will follow what is ready."""
        return not self._live and bool(self.failure or not self._arrived)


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
            number, self._skip = self._streaming.stretch_at(self._place)
            self._windows = _Windows(self._streaming, self._post, number)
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
            if windows.failure and (streaming.steps or self._place.epoch == windows.number):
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
        task = Task(
            epoch, origin, position, rows, range_rows(rows, streaming.whole_ranges), keys, end
        )
        self._place, self._segments, self._rows = following, [], 0
        self.ahead.append(task)
        self._planned += 1
