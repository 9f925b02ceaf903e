"""Reading samples on threads while storage is slow, so that a worker computes and does not wait.

The worker claims rows before it needs them, and starts their reads in the order of the claims,
which is that of the batches. With fast storage all this is off, and routes read directly.
"""

import functools
import itertools
import resource
from collections import deque
from dataclasses import dataclass, field
from time import monotonic_ns
from typing import Any

from ringload._core._jobs import Job, Threads
from ringload._core._resources import available_memory, shortage_behind
from ringload._native.claims import Claim
from ringload._native.files import FileJob, FileSamples, FileThread
from ringload._native.leaves import Array
from ringload._native.meter import Column, Event, LoopStage, Now, count, enter
from ringload._runtime._routes import Routes
from ringload._schedule._order import Keys, RowSource

_FIRST_READS, _MAX_READS = 32, 256
_BUDGET_BYTES, _MEMORY_SHARE = 64 << 20, 64

# A thread pays once reads wait this long on average. It stops after a few direct reads in a row
# that were quick, and those are so rare that waiting for them takes a hundredth of the time.
_SLOW_NS, _QUICK_NS, _QUICK_IN_A_ROW = 50_000, 100_000, 3
_PROBE_SPACING, _MAX_PROBE_SPACING_NS = 100, 30_000_000_000


@dataclass(slots=True)
class _Plan:
    """The reads for one claim, which is `aside`, or for one chunk."""

    aside: bytes
    keys: list[Any]
    unstarted: deque[int]
    jobs: dict[int, Job | FileJob] = field(default_factory=dict)


def _bytes_in(sample: Any) -> int:
    if isinstance(sample, bytes | bytearray | str):
        return len(sample)
    if isinstance(sample, dict | tuple):
        return sum(map(_bytes_in, sample.values() if isinstance(sample, dict) else sample))
    return int(getattr(sample, "nbytes", 0))


class ReadAhead:
    """One for each worker that has a `thread_safe` reader. While `is_on`, it makes the claims."""

    def __init__(self, routes: Routes, rows: RowSource, claim: Claim, counters: Array) -> None:
        self._routes, self._rows, self._claim = routes, rows, claim
        self._direct = [route.fetch for route in routes.all]
        self._now, self._times = counters["now"].data, counters["times"].data
        self._threads: Threads | None = None
        self._file_threads: list[FileThread] = []
        self._held: deque[_Plan] = deque()
        self._plan: _Plan | None = None
        self._wanted = self._most = self._budget_bytes = 0
        self._sample_bytes = 0.0
        self._held_rows = self._in_flight = self._since_growth = 0
        self._quick, self._probe_at_ns = _QUICK_IN_A_ROW - 1, 0
        self._blocked_ns = self._calls = 0
        self._switch(True)  # For the first read, which tells whether storage is slow.

    def _switch(self, is_on: bool) -> None:
        self.is_on = is_on
        for number, route in enumerate(self._routes.all):
            if self._routes.readers[number].thread_safe:
                route.fetch = (
                    functools.partial(self._fetch, number) if is_on else self._direct[number]
                )

    @property
    def _limit(self) -> int:
        """How many reads may be under way, or done and not yet used."""
        return min(self._wanted, int(self._budget_bytes / (self._sample_bytes + 1)) + 1)

    def _begin_threads(self, waited_ns: int) -> None:
        self._quick = 0
        self._probe_at_ns = monotonic_ns() + min(_PROBE_SPACING * waited_ns, _MAX_PROBE_SPACING_NS)
        if not self._most:
            self._most = min(_MAX_READS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)
            self._budget_bytes = min(_BUDGET_BYTES, available_memory() // _MEMORY_SHARE)
        self._wanted = self._wanted or min(_FIRST_READS, self._most)
        self._threads = self._threads or Threads()

    def _note_quick(self) -> None:
        self._quick += 1
        if self._quick >= _QUICK_IN_A_ROW:
            self._wanted = 0

    def take(self, ranges: int, timeout_ns: int) -> int:
        """As `Claim.take`. The rows' keys are then `keys`."""
        claim, held = self._claim, self._held
        while not held or self._held_rows - len(held[0].keys) < self._limit:
            if (status := claim.take(ranges, 0 if held else timeout_ns)) < 1:
                if status or not held:
                    return status
                break
            self._now[Now.POSITION] = -1
            enter(LoopStage.READ, 0)
            held.append(self._planned(claim.put_aside(), self._rows.keys(claim)))
            self._held_rows += claim.count
            self._start_reads()
            if not self._in_flight:
                break
        self._plan = held.popleft()
        self._held_rows -= len(self._plan.keys)
        claim.take_up(self._plan.aside)
        return 1

    @property
    def keys(self) -> list[Any]:
        assert self._plan
        return self._plan.keys

    def begin_chunk(self, keys: list[int]) -> None:
        self._plan = self._planned(b"", keys)
        self._start_reads()

    def _planned(self, aside: bytes, keys: Keys) -> _Plan:
        keys = keys if isinstance(keys, list) else keys.tolist()
        reads = dict.fromkeys(filter(self._routes.may_read_ahead, keys))
        unstarted = deque(itertools.filterfalse(self._routes.is_cached, reads))
        if reads and not unstarted:
            self._note_quick()
        elif reads and monotonic_ns() >= self._probe_at_ns:
            self._probe_at_ns = monotonic_ns() + _MAX_PROBE_SPACING_NS
            unstarted.popleft()
        return _Plan(aside, keys, unstarted)

    def _start_reads(self) -> None:
        limit, current = self._limit, self._plan
        for plan in (current, *self._held) if current else self._held:
            # A chunk goes before the claims that are held, and so has a limit of its own.
            while (
                plan.unstarted and (len(plan.jobs) if plan is current else self._in_flight) < limit
            ):
                key = plan.unstarted.popleft()
                try:
                    plan.jobs[key] = self._start(key)
                except RuntimeError:
                    self._wanted = 0
                    return
                self._in_flight += 1
            if plan.unstarted:
                return

    def _start(self, key: int) -> Job | FileJob:
        assert self._threads
        producer, row = self._routes.untagged(key)
        read = self._direct[producer]
        job = read.start(row, self._file_threads) if isinstance(read, FileSamples) else None
        return job or self._threads.start(read, row)

    def _fetch(self, producer: int, row: Any) -> Any:
        plan, key = self._plan, self._routes.tagged(producer, row)
        if plan is None or not self._routes.is_index(key):
            return self._direct[producer](row)
        if (job := plan.jobs.pop(key, None)) is None:
            if plan.unstarted and plan.unstarted[0] == key:
                plan.unstarted.popleft()
            return self._probe(producer, row)
        if not job.is_done:
            self._wait_for(job)
        self._in_flight -= 1
        self._since_growth += 1
        try:
            sample = job.result()
        except Exception as error:
            if not shortage_behind(error):
                raise
            self._most = self._wanted = self._wanted // 2  # The other reads may be its cause.
            return self._alone(producer, row)
        count(Event.READS_AHEAD)
        if not self._since_growth % 4:
            self._weigh(sample)
        if plan.unstarted:
            self._start_reads()
        return sample

    def _weigh(self, sample: Any) -> None:
        weight = 0.125 if self._sample_bytes else 1
        self._sample_bytes += weight * (_bytes_in(sample) - self._sample_bytes)

    def _alone(self, producer: int, row: Any) -> Any:
        for plan in filter(None, (self._plan, *self._held)):
            for job in plan.jobs.values():
                job.wait()
        return self._direct[producer](row)

    def _wait_for(self, job: Job | FileJob) -> None:
        assert self._plan
        has_rows = self._held_rows + len(self._plan.keys) > self._limit
        if has_rows and self._since_growth >= self._wanted:
            self._wanted, self._since_growth = min(2 * self._wanted, self._most), 0
            self._start_reads()
        started_ns = monotonic_ns()
        job.wait()
        if not has_rows:
            count(Event.LACKING_NS, monotonic_ns() - started_ns)

    def _probe(self, producer: int, row: Any) -> Any:
        """A direct read. Only that shows how long storage takes, as threads also queue."""
        before_ns, sample = self._times[LoopStage.READ, Column.BLOCKED], None
        try:
            return (sample := self._direct[producer](row))
        finally:
            enter(LoopStage.READ, 0)
            self._weigh(sample)
            if (waited_ns := self._times[LoopStage.READ, Column.BLOCKED] - before_ns) > _QUICK_NS:
                self._begin_threads(waited_ns)
                self._start_reads()
            elif self._probe_at_ns:
                self._probe_at_ns = 0
                self._note_quick()

    def end(self) -> None:
        """Called after each claim and chunk. It switches the threads on and off."""
        blocked_ns = self._times[LoopStage.READ, Column.BLOCKED]
        if not self.is_on and blocked_ns == self._blocked_ns:
            return
        calls = self._times[LoopStage.READ, Column.CALLS]
        if self.is_on:
            self._in_flight -= len(self._plan.jobs) if self._plan else 0  # Of cancelled rows.
            self._plan = None
            if not (self._wanted or self._held):
                self._threads, self._file_threads = None, []
                self._switch(False)
        elif (waited_ns := blocked_ns - self._blocked_ns) > _SLOW_NS * (calls - self._calls):
            self._begin_threads(waited_ns)
            self._switch(True)
        self._blocked_ns, self._calls = blocked_ns, calls
        self._now[Now.READS_AT_ONCE] = self._limit
