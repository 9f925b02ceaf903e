"""Makes the batches of a course, on a feed that it starts when needed."""

from time import perf_counter
from typing import Any

import numpy as np

from ringload._counters import totals
from ringload._description import Description, parse
from ringload._errors import Failure, RingloadError
from ringload._feed import Feed, Staffing
from ringload._job import Job
from ringload._op import Op, returned
from ringload._order import Course, Task
from ringload._stats import Stage, Stats
from ringload.outputs import Output

# The trainer may hold this many slots, and more within the bytes. Further batches are copies.
_HELD_SLOTS, _MAX_HELD_SLOTS, _HELD_BYTES = 4, 64, 1 << 30


class Engine:
    def __init__(
        self, job: Job, staffing: Staffing, output: Output, device_ops: tuple[Any, ...]
    ) -> None:
        self.job, self.staffing, self._output = job, staffing, output
        self._device_ops = device_ops
        self._finishers = [op._on_batch() if isinstance(op, Op) else op for op in device_ops]
        self._staged: Any = None
        self._feed: Feed | None = None
        self.closed = False
        self._raw, self._description = b"", Description([], b"")
        self._earlier = np.zeros((len(job.stages()), 2), np.int64)
        self._batches = self._samples = self._copies = 0
        self._wait_s = self._asked = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.job, self.staffing, self._output, self._device_ops)

    def _start(self) -> Feed:
        if self.closed:
            raise RingloadError("The loader is closed. Make a new one to iterate again.")
        self._earlier, self._feed = self._totals(), None
        self._feed = Feed(self.job, self.staffing, self._output)
        return self._feed

    def upcoming(self, course: Course, epoch: int) -> Task | None:
        """The next task, or None at the end of the epoch. Starts the workers if need be."""
        self._asked = perf_counter()
        if not (course.ahead or (course.expects(epoch) if self.job.plan else course.extend())):
            return None
        if course.ahead and course.ahead[0].epoch != epoch:
            return None
        feed = self._feed
        if feed is None or not feed.running:
            feed = self._start()
        if course is not feed.course or not course.ahead:
            try:
                feed.follow(course, epoch)
            except BaseException:
                feed.reset()
                raise
        if not course.ahead and course.failure:
            raise course.failure.exception()
        return course.ahead[0] if course.ahead and course.ahead[0].epoch == epoch else None

    def next(self, course: Course) -> Any:
        """The batch or the Failure of the upcoming task, which is popped unless this raises."""
        feed, task, output = self._feed, course.ahead[0], self._output
        assert feed
        try:
            output.poll()
            if not feed.taken:
                self._staged = self._stage(feed.take(course), feed.pool.held)
            batch, self._staged = self._staged, None
            if type(batch) is not Failure:
                batch = output.deliver(batch)
                for finish in self._finishers:
                    batch = returned(finish(batch))
            feed.taken = 0
            course.ahead.popleft()
            if output.ahead and (lease := feed.take_early()):
                self._staged = self._stage(lease, 0)
            if course.ahead or self.job.plan or not self.job.order.sampled:
                feed.top_up(course)
        except BaseException:
            if not course.ahead or course.ahead[0] is not task:
                course.ahead.appendleft(task)
            feed.reset()
            raise
        self._batches += 1
        self._samples += task.rows
        self._wait_s += perf_counter() - self._asked
        return batch

    def _stage(self, lease: Any, held: int) -> Any:
        if lease.description != self._raw:
            parsed = parse(lease.description)
            if isinstance(parsed, Failure):
                return parsed
            self._raw, self._description = lease.description, parsed
        copy = held > _HELD_SLOTS and (held > _MAX_HELD_SLOTS or held * lease.nbytes > _HELD_BYTES)
        self._copies += copy
        return self._output.stage(lease, self._description, copy)

    def _totals(self) -> Any:
        if self._feed is None:
            return self._earlier
        return self._earlier + totals(self._feed.counters, len(self._earlier))

    def stats(self) -> Stats:
        output = self._output
        stages = zip(self.job.stages(), self._totals().tolist(), strict=True)
        return Stats(
            self._batches,
            self._samples,
            self.staffing.workers,
            self._feed.pool.slots if self._feed else 0,
            self._copies,
            self._wait_s,
            output.transfer_bytes,
            [Stage(name, elapsed_ns / 1e9, calls) for name, (elapsed_ns, calls) in stages]
            + [Stage("transfer", output.transfer_s, output.transfers)] * output.ahead,
            list(output.warnings),
        )

    def close(self, may_block: bool) -> None:
        self.closed, self._staged = True, None
        if self._feed:
            self._feed.close(may_block)
