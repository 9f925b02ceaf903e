"""Keeping the shard readers busy, and grouping their blocks into windows."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ringload._core._errors import Failure
from ringload._native.leaves import Array
from ringload._native.memory import BLOCKS
from ringload._native.pool import REQUESTS
from ringload._schedule._protocol import Schedule
from ringload._schedule.streamed._resharding import MAX_EMPTY_PASSES, Stretches
from ringload._shards._block_pool import BlockPool
from ringload._shards._summary import BLOCK, BOUNDS_BYTES, Summary, remarks_of

_MAX_WINDOW_BLOCKS = BLOCKS // 8
_PAGE_BYTES = 4096  # No block takes less.


@dataclass
class Window:
    """A table of block summaries. `taken` of the `records` are in batches, or were skipped."""

    blocks: Array
    key: int | None
    records: int
    taken: int = 0


class Windows:
    """Reads stretch after stretch, from stretch `number` on, in the trainer.

    `ready` gets their windows, with None after each stretch's last. `warn` hears what the source
    has left out.
    """

    def __init__(
        self,
        schedule: Schedule,
        stretches: Stretches,
        pool: BlockPool,
        number: int,
        warn: Callable[[str], None],
    ) -> None:
        self._schedule, self._stretches, self._pool, self._warn = schedule, stretches, pool, warn
        self._assignment = stretches.assignment
        # User code may act on being iterated, so it is not started on an epoch ahead of time.
        self._reads_on = bool(schedule.steps) or not schedule.order.is_iterable
        dealt_anew = schedule.steps and self._assignment.shuffle and not schedule.order.is_iterable
        self._max_empty = MAX_EMPTY_PASSES if dealt_anew else 0
        self._empty = 0  # Stretches in a row before this one that had no record.
        self.ready: deque[Window | None] = deque()
        self.failure: Failure | None = None
        self.waiting = 0  # Records that have arrived, and are in no batch yet.
        self._forming: list[Summary] = []
        self._forming_bytes = 0
        self._mean_records, self._mean_bytes = 0.0, 0.0
        self._start(number)

    def _start(self, number: int) -> None:
        self._pool.generation += 1
        self.number, self._stretch = number, self._stretches[number]
        self._generation, self._windows = self._pool.generation, 0
        self._arrived = self._formed = 0  # Records of the stretch's part.
        self._blocks = 0  # That have arrived in it.
        self._turns = deque(range(len(self._assignment.readers(self._stretch.part))))
        self._live = set(self._turns)
        if not self._live:
            self.ready.append(None)

    def pump(self) -> None:
        pool = self._pool
        while (filled := pool.collect()) is not None:
            request = filled.request
            if request.generation == self._generation and request.reader in self._live:
                self._accept(request.reader, filled.summary)
            else:
                pool.free(request.block)
        if not (self._live or self.is_over()) and self._wants_next_stretch():
            self._empty = 0 if self._arrived else self._empty + 1
            self._start(self.number + 1)
        if not self._live:
            return
        # A reader may end at any block, so requests go only about as far ahead as it has come.
        limit = min(2 * pool.workers + 4 + len(self._live) + self._blocks, REQUESTS)
        for _ in range(min(self._shortfall(), limit) - pool.pending):
            while self._turns[0] not in self._live:
                self._turns.popleft()
            pool.request(self._stretch.part, self._turns[0])
            self._turns.rotate(-1)

    def _wants_next_stretch(self) -> bool:
        # A window's worth of a small stream would be hundreds of passes.
        wanted = self.waiting < self._arrived + 2 * self._schedule.batch_size
        return self._reads_on and wanted and self._shortfall() > 0

    def _shortfall(self) -> int:
        """How many more blocks would cover the next window and batch, and keep the workers busy."""
        blocks, batch_size = 2 * self._pool.workers + 4.0, self._schedule.batch_size
        if self._mean_records:
            if self._assignment.shuffle:
                blocks += min(self._assignment.window_bytes / self._mean_bytes, _MAX_WINDOW_BLOCKS)
            blocks += (2 * batch_size - self.waiting) / self._mean_records
        if blocks >= 1:
            return int(blocks)
        # The means are estimates, and without a whole batch at hand nothing would move.
        formed = sum(window.records - window.taken for window in self.ready if window)
        return int(formed < batch_size)

    def _accept(self, reader: int, summary: Summary) -> None:
        if summary.remarks_bytes:
            remarks = remarks_of(self._pool.ring, summary)
            self.failure = remarks.failure
            if remarks.warning:
                self._warn(remarks.warning)
        if self.failure:
            self._live.clear()
        elif summary.is_last:
            self._live.remove(reader)
        if records := summary.records:
            nbytes = max(summary.content_bytes + BOUNDS_BYTES * records, _PAGE_BYTES)
            weight = 0.25 if self._mean_records else 1
            self._mean_records += weight * (records - self._mean_records)
            self._mean_bytes += weight * (nbytes - self._mean_bytes)
            self._forming.append(summary)
            self._forming_bytes += nbytes
            self._blocks += 1
            self._arrived += records
            self.waiting += records
        else:
            self._pool.free(summary.block)

        full = self._forming_bytes >= self._assignment.window_bytes or not self._assignment.shuffle
        if self._forming and (full or len(self._forming) >= _MAX_WINDOW_BLOCKS or not self._live):
            self._form_window()
        if not (self._live or self.failure):
            self.ready.append(None)
            starts, stretch = self._stretches.starts, self._stretch
            if self._schedule.steps and self.number in starts:
                delivered = min(self._arrived, stretch.stop) - stretch.start
                starts[self.number + 1] = starts[self.number] + delivered

    def _form_window(self) -> None:
        """Of its records, only those that lie in the stretch are delivered."""
        stretch, before = self._stretch, self._formed
        blocks, records = np.array(self._forming, np.int64), self._arrived - before
        kept = range(max(stretch.start - before, 0), min(stretch.stop - before, records))
        self.waiting -= records - len(kept)
        if kept:
            key = self._assignment.window_key(stretch.part, self._windows)
            self.ready.append(Window(blocks, key, kept.stop, kept.start))
        else:
            for block in blocks[:, BLOCK].tolist():
                self._pool.free(block)
        self._forming, self._forming_bytes = [], 0
        self._formed, self._windows = self._arrived, self._windows + 1
        if self._formed >= stretch.stop:
            self._live.clear()

    def is_over(self) -> bool:
        """Whether nothing will follow what is ready."""
        has_run_dry = not self._arrived and self._empty >= self._max_empty
        return not self._live and bool(self.failure or has_run_dry)
