"""Turns a queue's tasks into batches, on a worker pool that it starts when needed."""

import os
import threading
import weakref
from dataclasses import dataclass, replace
from time import monotonic_ns
from typing import TYPE_CHECKING, Any

from ringload._collate._description import Description, new_parser
from ringload._collate._repairs import Repairs
from ringload._core._blob_stores import MemoryBlobStore
from ringload._core._config import WorkerConfig
from ringload._core._errors import Failure, RingloadError, WorkerError
from ringload._core._op import AnyOp, Op, name_of, returned
from ringload._core._resources import shortage_behind
from ringload._core._source_epochs import UsersEpochs
from ringload._native.meter import Now
from ringload._native.pool import Lease
from ringload._runtime._recovery import Death, Recovery
from ringload._runtime._spec import PipelineSpec
from ringload._runtime._worker_pool import Logs, WorkerPool
from ringload._schedule._tasks import Task, TaskQueue
from ringload._stats._clock import Clock
from ringload._stats._counters import Totals
from ringload.outputs import Output

if TYPE_CHECKING:
    from ringload._stats._figures import Figures
    from ringload._stats._report import Stats

# The trainer may hold this many slots, and more within the bytes. Further batches are copies.
_HELD_SLOTS, _MAX_HELD_SLOTS, _HELD_BYTES = 4, 64, 1 << 30

_executors: "weakref.WeakSet[Executor]" = weakref.WeakSet()


def _renew_locks() -> None:
    """The thread that holds one does not exist in a forked child."""
    for executor in list(_executors):
        executor.lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)


@dataclass(slots=True)
class Delivery:
    """A task with its batch, or with the `Failure` that stands in for it."""

    task: Task
    batch: Any
    repairs: Repairs | None


class Executor:
    """One for each loader, in the trainer. It outlives the worker pools that it starts."""

    def __init__(
        self,
        spec: PipelineSpec,
        workers: WorkerConfig,
        output: Output,
        device_ops: tuple[AnyOp, ...],
        clock: Clock,
        users_epochs: UsersEpochs | None,
    ) -> None:
        self.lock = threading.RLock()
        """Held by whichever thread moves the loader on."""
        _executors.add(self)
        self.spec, self.workers, self.output, self.clock = spec, workers, output, clock
        self.users_epochs = users_epochs
        self.closed = False
        self._device_ops = device_ops
        self._device_steps = [
            op._make_device_step() if isinstance(op, Op) else op for op in device_ops
        ]
        self._staged: Delivery | None = None
        self._pool: WorkerPool | None = None
        self._raw, self._description = b"", Description([], b"")
        self._parse = new_parser()
        self._earlier = Totals()
        self._copies = self._stalled_ns = 0
        self._recovery = Recovery()
        self._stores: dict[int, MemoryBlobStore] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.spec, self.workers, self.output, self._device_ops
        return Executor, (*parts, self.clock, self.users_epochs)

    @property
    def started(self) -> bool:
        return self._pool is not None

    def begin_epoch(self) -> None:
        """If the user has set the source's epoch, new workers see the source as it now is."""
        if (user := self.users_epochs) is None:
            return
        if user.has_changed() or user.in_charge == self.spec.tells_source:
            self.spec = replace(self.spec, tells_source=not user.in_charge)
            self.end_workers()
        if user.in_charge:
            self.spec.order.check_source()

    def _start(self, queue: TaskQueue) -> WorkerPool:
        if self.closed:
            raise RingloadError("The loader is closed. Make a new one to iterate again.")
        self._earlier = self._totals()
        if self._pool:
            self._pool.counters = self._pool.counters[:0]
            self._stalled_ns += self._pool.tuner.stalled_ns
            self._pool.tuner.stalled_ns = 0
        spec, workers = self._recovery.prepare(self.spec, self.workers)
        try:
            if self._stores is None:
                sizes = spec.order.graph.store_bytes().items()
                self._stores = {number: MemoryBlobStore(size) for number, size in sizes}
            spec = replace(spec, stores=self._stores)
            self._pool = WorkerPool(spec, workers, self.output, self.clock, queue)
        except (OSError, MemoryError) as error:
            remedy = shortage_behind(error) or "Lower num_workers, or raise `ulimit -u`."
            raise WorkerError(f"Cannot start {workers.count} workers: {error}. {remedy}") from error
        return self._pool

    def next(self, queue: TaskQueue, epoch: int) -> Delivery | None:
        """None at the end of the epoch."""
        recovery = self._recovery
        while True:
            try:
                if (pool := self._pool_for(queue, epoch)) is None:
                    return None
                made = self._deliver(queue, pool)
                break
            except Death as caught:
                death = caught.with_traceback(None)
            recovery.survive(death, self.spec.order)
        troubled = recovery.fruitless or recovery.alone_until
        if troubled and recovery.passed(made.task, self.spec.order):
            self.end_workers()
        return made

    def _pool_for(self, queue: TaskQueue, epoch: int) -> WorkerPool | None:
        """A pool at work on the queue's first task, or None if the epoch has no further one."""
        if not (queue.ahead or queue.may_go_on(epoch)):
            return None
        if queue.ahead and queue.ahead[0].epoch != epoch:
            return None
        pool = self._pool
        if pool is None or not pool.running:
            pool = self._start(queue)
        if queue is not pool.queue or not queue.ahead:
            try:
                pool.follow(queue, epoch)
            except BaseException:
                pool.reset()
                raise
        if not queue.ahead and queue.failure:
            raise queue.failure.exception()
        return pool if queue.ahead and queue.ahead[0].epoch == epoch else None

    def _deliver(self, queue: TaskQueue, pool: WorkerPool) -> Delivery:
        """The first task is popped, unless this raises."""
        task, output = queue.ahead[0], self.output
        try:
            if output.delivering is None:
                made = self._hand_over(queue, pool)
            else:
                with output.delivering():
                    made = self._hand_over(queue, pool)
            if queue.ahead or queue.prefetches:
                pool.top_up(queue)
        except BaseException:
            if not queue.ahead or queue.ahead[0] is not task:
                queue.ahead.appendleft(task)
            pool.reset()
            raise
        return made

    def _hand_over(self, queue: TaskQueue, pool: WorkerPool) -> Delivery:
        output = self.output
        if not pool.taken:
            self._staged = self._stage(queue.ahead[0], pool.take(queue), pool.slots.held)
        made, self._staged = self._staged, None
        assert made
        if type(made.batch) is not Failure:
            made.batch = output.deliver(made.batch)
            if self._device_steps:
                made.batch = self._run_device_ops(made.batch)
        pool.taken = 0
        queue.ahead.popleft()
        if output.ahead and (lease := pool.take_early()):
            self._staged = self._stage(queue.ahead[0], lease, 0)
        return made

    def _run_device_ops(self, batch: Any) -> Any:
        for op, step in zip(self._device_ops, self._device_steps, strict=True):
            started_ns = monotonic_ns()
            batch = returned(step(batch))
            self.clock.add_own_work(name_of(op), started_ns)
        return batch

    def _stage(self, task: Task, lease: Lease, held: int) -> Delivery:
        if lease.description != self._raw:
            parsed = self._parse(lease.description)
            if isinstance(parsed, Failure):
                return Delivery(task, parsed, None)
            if parsed.repairs and not parsed.repairs.rows:
                failure = parsed.repairs.failures[0]
                message = (
                    f"Every sample of a batch is bad, and so is every substitute. {failure.message}"
                )
                return Delivery(task, replace(failure, message=message), parsed.repairs)
            self._raw, self._description = lease.description, parsed
        copy = held > _HELD_SLOTS and (held > _MAX_HELD_SLOTS or held * lease.nbytes > _HELD_BYTES)
        self._copies += copy
        description = self._description
        if description.texts_offset is not None:
            description = description.with_texts(lease)
        return Delivery(task, self.output.stage(lease, description, copy), description.repairs)

    def _totals(self) -> Totals:
        if (pool := self._pool) is None:
            return self._earlier
        return self._earlier.plus(pool.counters, self.spec.stages(), pool.running)

    def figures(self) -> "Figures":
        from ringload._stats._figures import Figures

        stalled_ns = self._stalled_ns + (self._pool.tuner.stalled_ns if self._pool else 0)
        return Figures.of(self._totals(), self.clock, self.output, stalled_ns)

    def stats(self, since: "Figures | None" = None) -> "Stats":
        from ringload._stats._costs import Setup
        from ringload._stats._gather import gather

        pool, first, figures = self._pool, self.workers.count, self.figures()
        setup = Setup(first, first, 0, 0, self.spec.order.parallel_readers(), False)
        if pool:
            setup = setup._replace(
                workers=max(pool.tuner.workers, first),
                depth=pool.tuner.depth,
                reads_at_once=int(pool.counters["now"][:, Now.READS_AT_ONCE].sum()),
                more_only_queue=pool.tuner.more_only_queue,
            )
        return gather(
            figures.since(since) if since else figures,
            self._totals(),
            self.clock,
            self.output,
            setup=setup,
            leaves=self.spec.order.graph.leaves,
            slots=pool.slots.slots if pool else 0,
            copies=self._copies,
        )

    def logs(self) -> Logs:
        assert self._pool
        return self._pool.logs()

    def end_workers(self) -> None:
        """The next batch starts new ones, from `spec` and `workers` as they then are."""
        if self._pool:
            self._pool.close()

    def close(self) -> None:
        self.closed, self._staged = True, None
        if self._pool:
            self._pool.close(may_block=True)
        self.output.close()
        for store in (self._stores or {}).values():
            store.close()
