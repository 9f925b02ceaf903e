"""The trainer's end of a running ring: it keeps batches ordered, and waits for the next one."""

import atexit
import contextlib
import multiprocessing.util  # noqa: F401  Its exit hook, which can hang, must run after ours.
import os
import time
import weakref
from typing import NamedTuple

from ringload._core._config import WorkerConfig
from ringload._core._errors import WorkerError
from ringload._core._seeding import generators_restored
from ringload._native.leaves import Array
from ringload._native.meter import LoopStage, Now
from ringload._native.pool import Lease, Pool
from ringload._runtime._processes import Processes, counters_of
from ringload._runtime._recovery import Death
from ringload._runtime._spec import PipelineSpec
from ringload._runtime._tuner import Tuner
from ringload._runtime._watchdog import Watchdog
from ringload._runtime._worker import Worker
from ringload._schedule._tasks import Task, TaskQueue
from ringload._shards._block_pool import BlockPool
from ringload._stats._clock import Clock
from ringload._stats._counters import StageInfo, stages_of
from ringload.outputs import Output

# How often the workers are looked at while batches are ready, and at most while none is.
_CHECK_S, _LEAST_CHECK_S = 1, 0.04
_GRACE_S = 0.2
# Workers wake the trainer for batches and requests, but not when they die or a slot comes free.
_WAIT_NS, _WAIT_FOR_SLOTS_NS = 50_000_000, 1_000_000


class WorkerLog(NamedTuple):
    """`switches` has a time and a stage's number, or a `READY_MARK`, in each row."""

    stages: list[StageInfo]
    switches: Array


class Logs(NamedTuple):
    """For a trace. `moves` has a time, a slot and its new state in each entry."""

    workers: list[WorkerLog]
    moves: list[tuple[int, int, str]]


_pools: "weakref.WeakSet[WorkerPool]" = weakref.WeakSet()


def _disown_pools() -> None:
    for pool in list(_pools):
        pool.disown()


def _close_pools() -> None:
    for pool in list(_pools):
        pool.close()


os.register_at_fork(after_in_child=_disown_pools)
atexit.register(_close_pools)


class WorkerPool:
    """One ring and its workers. The executor replaces it as a whole when a worker dies.

    Of the tasks ahead in the queue, the first `taken` are leased and the next `slots.pending` are
    ordered. The caller lowers `taken` when it pops one.
    """

    running = False

    def __init__(
        self,
        spec: PipelineSpec,
        config: WorkerConfig,
        output: Output,
        clock: Clock,
        queue: TaskQueue,
    ) -> None:
        self._spec, self._config, self._output, self._clock = spec, config, output, clock
        self.taken = 0
        ring = output.new_ring()
        self.slots = Pool(ring)
        self.slots.log = [] if config.log_entries else None
        self.counters = counters_of(ring, spec, config)
        self.counters["now"][:, Now.STAGE] = LoopStage.OFF
        self.queue: TaskQueue | None = None
        self._checked = time.monotonic()
        self._processes = Processes(self.counters)
        self.tuner = Tuner(config, self.counters, self._processes)
        self._blocks = BlockPool(ring, self.slots, config.count)
        self._worker = self._watchdog = None
        if not config.count:
            self._worker = Worker(
                spec, ring, self.counters[0], 0, owns_process=False, reads_ahead=True
            )
        else:
            self._watchdog = Watchdog(spec, ring, self.counters, self._processes, config.timeout)
        _pools.add(self)
        self.running = True
        try:
            if self._worker:
                self._worker.open()
            else:  # The first workers find work while the others are being started.
                self._adopt(queue)
                queue.pump()
                if queue.ahead:
                    self.slots.order(queue.ahead[0])
            self._processes.start(spec, ring.fd, config)
            output.attach(self.slots, config.timeout)
        except BaseException:
            self.close()
            raise

    def _adopt(self, queue: TaskQueue) -> None:
        self.slots.cancel()
        self._blocks.abandon()
        queue.attach(self._blocks)
        self.queue, self.taken = queue, 0

    def follow(self, queue: TaskQueue, epoch: int) -> None:
        """Work on this queue, and wait until it is known whether `epoch` has another task."""
        if queue is not self.queue:
            self._adopt(queue)
        started = time.monotonic()
        while not queue.ahead:
            queue.pump()
            if queue.extend() or queue.failure or not queue.expects(epoch):
                break
            if not (self._worker and self._work(self._worker)):
                self._block(False)
            self._check(queue, started)

    def take(self, queue: TaskQueue) -> Lease:
        """Lease the batch of `queue.ahead[0]`."""
        slots = self.slots
        if self._worker:
            lease = self._make(queue.ahead[0], self._worker)
        else:
            # The first batch may be ready, but only `_wait` orders the ones behind it.
            lease = (slots.take(0) if self.tuner.depth else None) or self._wait(queue)
            self.tuner.saw_batch(queue.ahead[0], lease.nbytes)
            if time.monotonic() > self._checked + _CHECK_S:
                self._check(queue)
        self.taken = 1
        return lease

    def take_early(self) -> Lease | None:
        """The same, only if it is ready."""
        lease = self.slots.take(0)
        self.taken = int(lease is not None)
        return lease

    def reset(self) -> None:
        """Forget what was ordered, after an exception has left it in doubt."""
        self.queue = None
        if self._worker:  # Its claim will never be finished.
            self.close()

    def top_up(self, queue: TaskQueue) -> None:
        queue.pump()
        if queue.record_bytes:
            self.tuner.saw_records(queue.record_bytes)
        slots, ahead, depth = self.slots, queue.ahead, self.tuner.depth
        # Waking a worker is the dearest part of a batch, so a deep ring is filled in bursts.
        if not self._config.depth and slots.pending >= depth - depth // 8:
            return
        while slots.pending < depth:
            ordered = self.taken + slots.pending
            if not ((ordered < len(ahead) or queue.extend()) and slots.order(ahead[ordered])):
                break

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

    def _block(self, for_batch: bool) -> Lease | None:
        started, slots, lease = time.monotonic_ns(), self.slots, None
        if for_batch and slots.pending:
            lease = slots.take(_WAIT_NS)
        elif for_batch or slots.draining():  # Every slot is fenced, or its work is being cancelled.
            slots.await_requests(_WAIT_FOR_SLOTS_NS)
        else:
            slots.await_requests(_WAIT_NS)
        self._clock.blocked_ns += time.monotonic_ns() - started
        return lease

    def _make(self, task: Task, worker: Worker) -> Lease:
        self.slots.order(task)
        self._work(worker)
        lease = self.slots.take(0)
        assert lease is not None
        return lease

    def _wait(self, queue: TaskQueue) -> Lease:
        tuner, clock = self.tuner, self._clock
        if not tuner.depth:
            tuner.expect(queue.ahead[0])
        started = time.monotonic()
        while True:
            self._output.poll()
            self.top_up(queue)
            is_full, before_ns = (
                self.slots.pending >= tuner.depth - tuner.depth // 8,
                clock.blocked_ns,
            )
            lease = self._block(True)
            if is_full:
                tuner.waited(clock.blocked_ns - before_ns)
            if lease:
                return lease
            self._check(queue, started)

    def _check(self, queue: TaskQueue, waiting_since: float | None = None) -> None:
        if (now := time.monotonic()) < self._checked + _LEAST_CHECK_S:
            return
        self._checked = now
        self.tuner.look()
        try:
            if self._watchdog:
                self._watchdog.check(queue, waiting_since)
        except (Death, WorkerError):
            self.close()
            raise

    def logs(self) -> Logs:
        known = self._spec.stages()
        workers = [
            WorkerLog(stages_of(row, known), row["log"][: row["now"][Now.LOGGED]])
            for row in self.counters
        ]
        return Logs(workers, self.slots.log or [])

    def close(self, may_block: bool = False) -> None:
        if self.running:
            self.running = False
            self.slots.stop()
            try:
                self._output.detach(self._processes.end(_GRACE_S if may_block else 0))
            finally:
                self._let_go()
                self.slots.close()

    def __del__(self) -> None:
        self.close()

    def disown(self) -> None:
        self.running = False
        self._processes.disown()
        self._output.disown()
        self._let_go()
        self.slots.disown()

    def _let_go(self) -> None:
        if self._worker:
            self._worker.close()
        self.tuner.let_go()
        self.counters, self._worker, self._watchdog = self.counters.copy(), None, None
