"""The trainer's stopwatch: its time inside `next()`, between batches, and in named sections."""

import contextlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from time import monotonic_ns, sleep
from typing import Any, NamedTuple

from ringload._stats._counters import JoinCount
from ringload.outputs import device_event, relaxed_capture

_MAX_SPANS = 1 << 18

# How long `stats()` waits for the GPU, which may itself be waiting for another rank.
_DEVICE_WAIT_NS = 2_000_000_000


class Mark(NamedTuple):
    """A moment on the host, and the event that marks it on the GPU's stream if one is in use."""

    ns: int
    event: Any = None


@dataclass
class Tally:
    """`ns` is the device's time where that is known, and otherwise the host's."""

    ns: int = 0
    host_ns: int = 0
    calls: int = 0


class Clock:
    """One for each loader. A pickled loader gets a new one."""

    def __init__(self) -> None:
        self.batches = self.samples = self.first_samples = 0
        self.startup_ns = self.inside_ns = self.blocked_ns = self.between_ns = 0
        self.tallies: dict[tuple[str, str], Tally] = {}
        """By kind and name."""
        self.joins: dict[int, JoinCount] = {}
        """By the numbers of the expansions."""
        self.outermost = Tally()
        """The sections that lay between two batches of an epoch, and in no other section."""
        self._outermost_spans: deque[tuple[Mark, Mark]] = deque(maxlen=1024)
        self.spans: list[tuple[str, int, int]] | None = None
        self._depth = 0
        self._pending: deque[tuple[Any, Any, Tally]] = deque()

    def __reduce__(self) -> tuple[Any, ...]:
        return Clock, ()

    def book(self, left_ns: int, asked_ns: int, rows: int) -> int:
        """Account for a `next()` that ends now, and for the step since `left_ns` unless that is 0.

        So the time between epochs, which is validation and checkpoints, counts nowhere.
        """
        now = monotonic_ns()
        if left_ns:
            self.between_ns += asked_ns - left_ns
        while self._outermost_spans:
            span = self._outermost_spans.popleft()
            if left_ns:
                self._enter(self.outermost, *span)
        if self.batches:
            self.inside_ns += now - asked_ns
        else:
            self.startup_ns += now - asked_ns
            self.blocked_ns, self.first_samples = 0, rows
        if rows:
            self.batches += 1
            self.samples += rows
        if self.spans is not None:
            self._log("next()", asked_ns, now)
        return now

    def recount(self, booked: int, rows: int) -> None:
        """The batch just booked has turned out to have another number of rows."""
        self.samples += rows - booked
        if self.batches == 1:
            self.first_samples = self.samples

    def _log(self, name: str, start_ns: int, end_ns: int) -> None:
        if self.spans is not None and len(self.spans) < _MAX_SPANS:
            self.spans.append((name, start_ns, end_ns))

    @staticmethod
    def mark() -> Mark:
        return Mark(monotonic_ns(), device_event())

    def add(self, kind: str, name: str, start: Mark, end: Mark, calls: int = 1) -> None:
        tally = self.tallies.setdefault((kind, name), Tally())
        tally.calls += calls
        self._enter(tally, start, end)
        self._log(name, start.ns, end.ns)
        if kind == "section" and not self._depth:
            self._outermost_spans.append((start, end))

    def add_own_work(self, name: str, started_ns: int, calls: int = 1) -> None:
        """A part of `next()` that ends now, and is timed on the host."""
        ended_ns = monotonic_ns()
        tally = self.tallies.setdefault(("trainer", name), Tally())
        tally.calls += calls
        tally.ns = tally.host_ns = tally.host_ns + ended_ns - started_ns
        self._log(name, started_ns, ended_ns)

    def _enter(self, tally: Tally, start: Mark, end: Mark) -> None:
        tally.host_ns += end.ns - start.ns
        if start.event is None or end.event is None:
            tally.ns += end.ns - start.ns
        else:
            self._pending.append((start.event, end.event, tally))
            self.collect(False)

    def collect(self, wait: bool) -> None:
        """Book the spans that the device has finished. With `wait`, give it a moment for all."""
        if not self._pending:
            return
        deadline_ns = monotonic_ns() + _DEVICE_WAIT_NS * wait
        with relaxed_capture():
            while self._pending:
                start, end, tally = self._pending[0]
                if end.query() and start.query():
                    self._pending.popleft()
                    tally.ns += int(start.elapsed_time(end) * 1e6)
                elif monotonic_ns() < deadline_ns:
                    sleep(0.001)
                else:
                    return

    @contextlib.contextmanager
    def section(self, name: str) -> Iterator[None]:
        start = self.mark()
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            self.add("section", name, start, self.mark())
