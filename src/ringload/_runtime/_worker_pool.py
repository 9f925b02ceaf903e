"""The trainer's end of a running ring: it keeps batches ordered, and waits for the next one."""

import atexit
import contextlib
import multiprocessing.util  # noqa: F401  Its exit hook, which can hang, must run after ours.
import os
import time
import weakref

from ringload._core._errors import WorkerError
from ringload._core._seeding import generators_restored
from ringload._native.memory import Ring
from ringload._native.meter import Now, Stage
from ringload._native.pool import SLOTS, Lease, Pool
from ringload._runtime._processes import Processes, Staffing
from ringload._runtime._recovery import Death
from ringload._runtime._spec import Job
from ringload._runtime._watchdog import Watch
from ringload._runtime._worker import Worker
from ringload._schedule._tasks import Course, Task
from ringload._shards import Post
from ringload._stats._clock import Clock
from ringload.outputs import Output

_POLL_NS = 50_000_000
_STREAM_POLL_NS = 3_000_000  # Errands wake nobody when they are done.
_CHECK_S = 0.25
_GRACE_S = 0.2

# Large batches get the least depth that keeps the workers busy. Small ones get more, up to these
# limits, so that nobody sleeps and wakes for every batch.
_MIN_DEPTH, _SMALL_DEPTH, _SMALL_BYTES = 4, 32, 8 << 20
_HUGE_BYTES = 64 << 20
_MAX_DEPTH = SLOTS // 2


_feeds: "weakref.WeakSet[Feed]" = weakref.WeakSet()


def _disown_feeds() -> None:
    for feed in list(_feeds):
        feed.disown()


def _close_feeds() -> None:
    for feed in list(_feeds):
        feed.close()


os.register_at_fork(after_in_child=_disown_feeds)
atexit.register(_close_feeds)


class Feed:
    """One ring and its workers.

    Of the tasks ahead in the course, the first `taken` are leased and the next `pool.pending` are
    ordered. The caller lowers `taken` when it pops one.
    """

    running = False

    def __init__(self, job: Job, staffing: Staffing, output: Output, clock: Clock) -> None:
        self._job, self._staffing, self._output, self._clock = job, staffing, output, clock
        self.taken = 0
        ring = Ring()
        self.pool = Pool(ring)
        self.pool.log = [] if staffing.log_entries else None
        self.counters = staffing.counters(ring, job)
        self.counters["now"][:, Now.STAGE] = Stage.OFF
        self.course: Course | None = None
        self._depth, self._nbytes, self._checked = 0, -1, time.monotonic()
        self._processes = Processes()
        self._post = Post(ring, self.pool, staffing.workers)
        self._poll_ns = _STREAM_POLL_NS if job.plan else _POLL_NS
        self._worker = None if staffing.workers else Worker(job, ring, self.counters[0], 0)
        self._watch = None
        if staffing.workers:
            self._watch = Watch(job, ring, self.counters, self._processes, staffing.timeout)
        _feeds.add(self)
        self.running = True
        try:
            self._processes.start(job, ring.fd, staffing)
            output.attach(self.pool, staffing.timeout)
        except BaseException:
            self.close()
            raise

    def follow(self, course: Course, epoch: int) -> None:
        """Work on this course, and wait until it is known whether `epoch` has another task."""
        if course is not self.course:
            self.pool.cancel()
            self._post.abandon()
            course.attach(self._post)
            self.course, self.taken = course, 0
        started = time.monotonic()
        while not course.ahead:
            course.pump()
            if course.extend() or course.failure or not course.expects(epoch):
                break
            if not (self._worker and self._work(self._worker)):
                self._block()
            self._check(course, started)

    def take(self, course: Course) -> Lease:
        """Lease the batch of `course.ahead[0]`."""
        pool = self.pool
        if self._worker:
            lease = self._make(course.ahead[0], self._worker)
        else:
            lease = pool.take(0) or self._wait(course)
            if lease.nbytes > self._nbytes:
                self._nbytes = lease.nbytes
                self._depth = self._depth_for(course.ahead[0], lease.nbytes)
            if time.monotonic() > self._checked + _CHECK_S:
                self._check(course)
        self.taken = 1
        return lease

    def take_early(self) -> Lease | None:
        """The same, only if it is ready."""
        lease = self.pool.take(0)
        self.taken = int(lease is not None)
        return lease

    def reset(self) -> None:
        """Forget what was ordered, after an exception has left it in doubt."""
        self.course = None
        if self._worker:  # Its claim will never be finished.
            self.close()

    def top_up(self, course: Course) -> None:
        pool, ahead = self.pool, course.ahead
        course.pump()
        # Waking a worker is the dearest part of a batch, so a deep ring is filled in bursts.
        if not self._staffing.depth and pool.pending >= self._depth - self._depth // 8:
            return
        while pool.pending < self._depth:
            ordered = self.taken + pool.pending
            if not ((ordered < len(ahead) or course.extend()) and pool.order(ahead[ordered])):
                break

    def _depth_for(self, task: Task, nbytes: int) -> int:
        workers, runs = self._staffing.workers, -(-task.rows // task.range_rows)
        if self._staffing.depth:
            return min(self._staffing.depth, _MAX_DEPTH)
        # A worker with a whole batch to itself needs the next one at hand.
        busy = 2 * workers if runs == 1 else -(-workers // runs)
        small = min(max(_SMALL_DEPTH, 2 * workers), _SMALL_BYTES // max(nbytes, 1))
        return min(max(_MIN_DEPTH if nbytes < _HUGE_BYTES else 2, busy, small), _MAX_DEPTH)

    def _work(self, worker: Worker) -> bool:
        """Do all that there is to do, in this process. False if that was nothing."""
        started = time.monotonic_ns()
        with generators_restored() if worker.runs_user_code else contextlib.nullcontext():
            worker.meter.start()
            try:
                return sum(iter(lambda: worker.work(0) == 1, False)) > 0
            finally:
                worker.meter.stop()
                self._clock.blocked_ns += time.monotonic_ns() - started

    def _block(self, for_batch: bool = False) -> Lease | None:
        started, lease = time.monotonic_ns(), None
        if for_batch:
            lease = self.pool.take(self._poll_ns)
        else:
            time.sleep(0.001)
        self._clock.blocked_ns += time.monotonic_ns() - started
        return lease

    def _make(self, task: Task, worker: Worker) -> Lease:
        self.pool.order(task)
        self._work(worker)
        lease = self.pool.take(0)
        assert lease is not None
        return lease

    def _wait(self, course: Course) -> Lease:
        self._depth = self._depth or self._depth_for(course.ahead[0], _HUGE_BYTES)
        started = time.monotonic()
        while True:
            self._output.poll()
            self.top_up(course)
            # Nothing is pending if every slot is fenced, or its work is being cancelled.
            if lease := self._block(bool(self.pool.pending)):
                return lease
            self._check(course, started)

    def _check(self, course: Course, waiting_since: float | None = None) -> None:
        self._checked = time.monotonic()
        try:
            if self._watch:
                self._watch.check(course, waiting_since)
        except (Death, WorkerError):
            self.close()
            raise

    def close(self, may_block: bool = False) -> None:
        if self.running:
            self.running = False
            self.pool.stop()
            try:
                self._processes.end(_GRACE_S if may_block else 0)
                self._output.detach(may_block)
            finally:
                self._let_go()
                self.pool.close()

    def __del__(self) -> None:
        self.close()

    def disown(self) -> None:
        self.running = False
        self._processes.disown()
        self._output.disown()
        self._let_go()
        self.pool.disown()

    def _let_go(self) -> None:
        if self._worker:
            vars(self._worker).clear()  # It is in cycles, and holds mappings and descriptors.
        self.counters, self._worker, self._watch = self.counters.copy(), None, None
