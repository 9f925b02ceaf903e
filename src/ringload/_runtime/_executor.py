"""Makes the batches of a course, on a feed that it starts when needed."""

import os
import threading
import weakref
from dataclasses import replace
from time import monotonic_ns
from typing import TYPE_CHECKING, Any

from ringload._collate._description import Description, parse
from ringload._collate._error_policy import Mended
from ringload._core._blob_stores import MemoryBlobStore
from ringload._core._errors import Failure, RingloadError, WorkerError
from ringload._core._op import Op, name_of, returned
from ringload._core._resources import shortage_behind
from ringload._core._source_epochs import UsersEpochs
from ringload._native.meter import Stage
from ringload._runtime._processes import Staffing
from ringload._runtime._recovery import Death, Recovery
from ringload._runtime._spec import Job
from ringload._runtime._worker_pool import Feed
from ringload._schedule._tasks import Course, Task
from ringload._stats._clock import Clock
from ringload._stats._counters import Totals
from ringload.outputs import Output

if TYPE_CHECKING:
    from ringload._stats._report import Stats

# The trainer may hold this many slots, and more within the bytes. Further batches are copies.
_HELD_SLOTS, _MAX_HELD_SLOTS, _HELD_BYTES = 4, 64, 1 << 30

_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


def _renew_locks() -> None:
    """The thread that holds one does not exist in a forked child."""
    for engine in list(_engines):
        engine.lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)


class Engine:
    def __init__(
        self,
        job: Job,
        staffing: Staffing,
        output: Output,
        device_ops: tuple[Any, ...],
        clock: Clock,
        users_epochs: UsersEpochs | None,
    ) -> None:
        self.users_epochs = users_epochs
        self.lock = threading.RLock()
        """Held by whichever thread moves the loader on."""
        _engines.add(self)
        self.job, self.staffing, self._output, self.clock = job, staffing, output, clock
        self._device_ops = device_ops
        self._finishers = [op._on_batch() if isinstance(op, Op) else op for op in device_ops]
        self._staged: Any = None
        self._feed: Feed | None = None
        self.closed = False
        self._raw, self._description = b"", Description([], b"")
        self._earlier = Totals.zero(Stage.OPS + len(job.ops) + len(job.batch_ops))
        self._copies = 0
        self._recovery = Recovery()
        self._stores: dict[int, MemoryBlobStore] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.job, self.staffing, self._output, self._device_ops
        return Engine, (*parts, self.clock, self.users_epochs)

    @property
    def started(self) -> bool:
        return self._feed is not None

    def begin_epoch(self) -> None:
        """If the user has set the source's epoch, new workers see the source as it now is."""
        if (user := self.users_epochs) is None:
            return
        if user.has_changed() or user.in_charge == self.job.tells_source:
            self.job = replace(self.job, tells_source=not user.in_charge)
            self.restaff()
        if user.in_charge:
            self.job.check_size()

    def _start(self) -> Feed:
        if self.closed:
            raise RingloadError("The loader is closed. Make a new one to iterate again.")
        self._earlier = self._totals()
        if self._feed:
            self._feed.counters = self._feed.counters[:0]
        job, staffing = self._recovery.prepare(self.job, self.staffing)
        try:
            if self._stores is None:
                sizes = enumerate(op._prepare() if isinstance(op, Op) else 0 for op in job.ops)
                self._stores = {number: MemoryBlobStore(size) for number, size in sizes if size}
            job = replace(job, stores=self._stores)
            self._feed = Feed(job, staffing, self._output, self.clock)
        except (OSError, MemoryError) as error:
            remedy = shortage_behind(error) or "Lower num_workers, or raise `ulimit -u`."
            raise WorkerError(
                f"Cannot start {staffing.workers} workers: {error}. {remedy}"
            ) from error
        return self._feed

    def next(self, course: Course, epoch: int) -> tuple[Task, Any, Mended | None] | None:
        """The next task with its batch or Failure, or None at the end of the epoch."""
        recovery = self._recovery
        while True:
            try:
                if (task := self._upcoming(course, epoch)) is None:
                    return None
                batch, mended = self._deliver(course)
                break
            except Death as caught:
                death = caught.with_traceback(None)
            recovery.survive(death, self.job)
        if (recovery.fruitless or recovery.alone_until) and recovery.passed(task, self.job):
            self.restaff()
        return task, batch, mended

    def _upcoming(self, course: Course, epoch: int) -> Task | None:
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

    def _deliver(self, course: Course) -> tuple[Any, Mended | None]:
        """The upcoming task is popped, unless this raises."""
        feed, task, output = self._feed, course.ahead[0], self._output
        assert feed
        try:
            with output.delivering():
                if not feed.taken:
                    self._staged = self._stage(feed.take(course), feed.pool.held)
                (batch, mended), self._staged = self._staged, None
                if type(batch) is not Failure:
                    batch = output.deliver(batch)
                    if self._finishers:
                        batch = self._finish(batch)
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
        return batch, mended

    def _finish(self, batch: Any) -> Any:
        for op, finish in zip(self._device_ops, self._finishers, strict=True):
            started = monotonic_ns()
            batch = returned(finish(batch))
            self.clock.add("trainer", name_of(op), (started, None), (monotonic_ns(), None))
        return batch

    def _stage(self, lease: Any, held: int) -> Any:
        if lease.description != self._raw:
            parsed = parse(lease.description)
            if isinstance(parsed, Failure):
                return parsed, None
            if parsed.mended and not parsed.mended.rows:
                failure = parsed.mended.failures[0]
                message = (
                    f"Every sample of a batch is bad, and so is every substitute. {failure.message}"
                )
                return replace(failure, message=message), parsed.mended
            self._raw, self._description = lease.description, parsed
        copy = held > _HELD_SLOTS and (held > _MAX_HELD_SLOTS or held * lease.nbytes > _HELD_BYTES)
        self._copies += copy
        return self._output.stage(lease, self._description, copy), self._description.mended

    def _totals(self) -> Totals:
        feed = self._feed
        return self._earlier.plus(feed.counters, feed.running) if feed else self._earlier

    def stats(self) -> "Stats":
        from ringload._stats._gather import gather

        slots, workers = self._feed.pool.slots if self._feed else 0, self.staffing.workers
        totals = self._totals()
        return gather(self.job, workers, slots, self._copies, totals, self.clock, self._output)

    def record_stream(self, stream: Any) -> None:
        if not (hasattr(stream, "cuda_stream") and hasattr(stream, "device")):
            raise TypeError(
                f"record_stream takes a torch.cuda.Stream, not {stream!r}. For the stream of "
                "another library, pass torch.cuda.ExternalStream(its handle)."
            )
        self._output.record_stream(stream)

    def restaff(self, **changes: Any) -> None:
        """Change the staffing, from the next batch on."""
        if self._feed:
            self._feed.close()
        self.staffing = replace(self.staffing, **changes)

    def logs(self) -> tuple[Any, list[tuple[int, int, str]]]:
        """For a trace: the workers' counters, and the moves of the slots."""
        assert self._feed
        return self._feed.counters, self._feed.pool.log or []

    def close(self, may_block: bool) -> None:
        self.closed, self._staged = True, None
        if self._feed:
            self._feed.close(may_block)
        for store in (self._stores or {}).values():
            store.close()
