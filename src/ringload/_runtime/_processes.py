"""Starting, watching and ending worker processes."""

import contextlib
import faulthandler
import functools
import gc
import multiprocessing.connection  # `join` would import it late, when descriptors may be short.
import os
import re
import select
import signal
import sys
import time
from multiprocessing import reduction
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from ringload._core._config import WorkerConfig
from ringload._core._errors import Failure, WorkerError
from ringload._core._resources import available_memory, shortage_behind
from ringload._core._seeding import reseed
from ringload._native.leaves import Array
from ringload._native.memory import Ring
from ringload._native.meter import LoopStage, Now
from ringload._native.rows import mix
from ringload._runtime import _spare
from ringload._runtime._spec import PipelineSpec
from ringload._runtime._threads import tokenize_serially, tokenizers_quiet_at_fork, use_one_thread
from ringload._runtime._worker import Worker
from ringload._stats._counters import map_counters

# An idle worker looks up this often, in case the one that was woken has been paused.
_IDLE_NS = 1_000_000_000
_STACK_SIGNAL = signal.SIGRTMIN + 5
_OUT_OF_MEMORY_STATUS = 112
_MAX_WORKERS = 512
_REAPING_S = 5  # A process inside a stuck disk read cannot die.

OUT_OF_MEMORY = "ran out of memory"


class Exit(NamedTuple):
    """A worker that has ended, and how it did."""

    number: int
    pid: int
    how: str


def _has_spare(spec: PipelineSpec, workers: WorkerConfig) -> bool:
    """Only the user's code waits in a way that more workers can hide.

    A `worker_init_fn` may count on numbers below `num_workers`, and a trace has no room for more.
    """
    is_free = workers.is_default and workers.start_method == "fork" and workers.count < _MAX_WORKERS
    is_bound = spec.worker_init_fn or spec.order.needs_all_workers or spec.traces_crash
    may_wait = any(stage.python for stage in spec.stages())
    return is_free and may_wait and not (is_bound or workers.log_entries)


def counters_of(ring: Ring, spec: PipelineSpec, workers: WorkerConfig) -> Array:
    """A row for each worker that there may be, and then one for the spare, if there is one."""
    rows = _MAX_WORKERS + 1 if _has_spare(spec, workers) else workers.count
    producers = len(spec.order.graph.producers)
    return map_counters(ring, rows, len(spec.stages()), producers, workers.log_entries)


class _Descriptors:
    """The ring's file, and the pipe for stack dumps, on their way to a worker."""

    def __init__(self, ring: int, dumps: int) -> None:
        self.ring, self.dumps = ring, dumps

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (reduction.DupFd(self.ring), reduction.DupFd(self.dumps))


def _receive(ring: Any, dumps: Any) -> _Descriptors:
    return _Descriptors(ring.detach(), dumps.detach())


def _main(
    spec: PipelineSpec, descriptors: _Descriptors, number: int, workers: WorkerConfig
) -> None:
    gc.freeze()  # The trainer's garbage, CUDA tensors perhaps, must not be finalised here.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    signal.set_wakeup_fd(-1)
    for inherited in range(1, signal.NSIG):
        if callable(signal.getsignal(inherited)):  # Such as a trainer's "checkpoint and exit".
            ends = inherited in (signal.SIGTERM, signal.SIGALRM)
            signal.signal(inherited, signal.SIG_DFL if ends else lambda *_: None)

    # These need no GIL, so they also work for a worker that is stuck in native code.
    faulthandler.enable(descriptors.dumps, all_threads=False)
    faulthandler.register(_STACK_SIGNAL, descriptors.dumps)

    if number < workers.count:
        return _run(spec, descriptors, workers, number)
    ring = Ring(available_memory, os.dup(descriptors.ring))
    ring.become_worker()
    run = functools.partial(_run, spec, descriptors, workers)
    _spare.serve(counters_of(ring, spec, workers), workers.count, run)


def _run(spec: PipelineSpec, descriptors: _Descriptors, workers: WorkerConfig, number: int) -> None:
    try:
        _work(spec, Ring(available_memory, descriptors.ring), number, workers)
    except MemoryError as error:  # There was not even room to report it in the ring.
        os.write(descriptors.dumps, f"{error} {shortage_behind(error)}".strip().encode())
        sys.exit(_OUT_OF_MEMORY_STATUS)


def _work(spec: PipelineSpec, ring: Ring, number: int, workers: WorkerConfig) -> None:
    ring.become_worker()
    counters = counters_of(ring, spec, workers)[number]
    counters["now"][Now.SINCE] = time.monotonic_ns()  # From now on it may be asked for its stack.
    is_extra = number >= workers.count
    worker = Worker(spec, ring, counters, number, owns_process=True, reads_ahead=not is_extra)
    tokenize_serially()
    if worker.runs_user_code or spec.worker_init_fn:
        use_one_thread()
        with contextlib.suppress(Exception):  # A killed worker would lose what is buffered.
            sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    worker.open()
    if spec.worker_init_fn:
        reseed(mix(spec.order.reading_seed(), number))
        try:
            spec.worker_init_fn(number)
        except Exception as error:
            subject = f"worker {number}"
            worker.broken = Failure.of(error, subject, "worker_init_fn", kind=WorkerError)
    worker.meter.start()
    while worker.work(_IDLE_NS) >= 0 and (not is_extra or counters["is_wanted"]):
        pass
    worker.meter.stop()


def _how(code: int) -> str:
    if code == _OUT_OF_MEMORY_STATUS:
        return OUT_OF_MEMORY
    if code < 0:
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with status {code}"


class Processes:
    """One pool's worker processes, from the trainer."""

    def __init__(self, counters: Array) -> None:
        self._counters = counters
        self._all: dict[int, BaseProcess] = {}
        """Our own children, by their numbers."""
        self._spare: BaseProcess | None = None
        self._starting: _Descriptors | None = None
        self._dumps: tuple[int, ...] = ()

    def start(self, spec: PipelineSpec, fd: int, workers: WorkerConfig) -> None:
        # A forked child inherits the blocked signal, so Ctrl-C cannot reach it before it ignores
        # it, nor reach us before we know of the child.
        blocked = {signal.SIGINT} if workers.start_method == "fork" else set()
        if workers.count:
            self._dumps = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        for number in range(workers.count):
            self._start(spec, fd, workers, number, blocked)
        if _has_spare(spec, workers):
            self._spare = self._start(spec, fd, workers, _MAX_WORKERS, blocked | _spare.SIGNALS)

    def _start(
        self, spec: PipelineSpec, fd: int, workers: WorkerConfig, number: int, blocked: set[Any]
    ) -> BaseProcess:
        context: Any = multiprocessing.get_context(workers.start_method)
        descriptors = _Descriptors(fd, self._dumps[1])
        process: BaseProcess = context.Process(
            target=_main,
            args=(spec, descriptors, number, workers),
            name=f"ringload-worker-{number}",
            daemon=True,
        )
        self._counters["is_wanted"][number] = True
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
        self._starting = descriptors
        try:
            with tokenizers_quiet_at_fork():
                process.start()
                self._all[number] = process
        finally:
            self._starting = None
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._counters["pid"][number] = process.pid
        return process

    def resize(self, count: int) -> None:
        """Have the spare add workers, or let some of those leave. No number is used twice."""
        wanted = self._counters["is_wanted"]
        wanted[:count], wanted[count:-1] = True, False
        self._order_spare()

    def _order_spare(self) -> None:
        if self._spare and self._spare.pid and self._spare.exitcode is None:
            os.kill(self._spare.pid, _spare.ORDER)

    def count(self) -> int:
        return int(self._counters["is_wanted"][:-1].sum())

    def is_changing(self) -> bool:
        """Whether a worker has yet to start or to leave."""
        rows = self._counters[:-1]
        return bool((rows["is_wanted"] != (rows["now"][:, Now.STAGE] != LoopStage.OFF)).any())

    def dead(self) -> Exit | None:
        for number, process in self._all.items():
            if (code := process.exitcode) is None:
                continue
            if process is self._spare and (died := self._counters["has_died"]).any():
                number = int(died.argmax())
                code = self._counters["exit_code"].item(number)
            return Exit(number, self._counters["pid"].item(number), _how(code))
        return None

    def last_words(self, wait_s: float = 0) -> str:
        """The stack dumps that have come in."""
        text, arrivals = b"", select.poll()
        arrivals.register(self._dumps[0])
        while arrivals.poll(1000 * (min(wait_s, 0.05) if text else wait_s)):
            text += os.read(self._dumps[0], 1 << 16)
        # What lies below a forked worker's own frames is the trainer's.
        words = text.decode(errors="replace").partition(f'  File "{__file__}"')[0]
        stacks = re.sub(r"(?m)^Thread 0x\w+", "Thread", words).split("\n\n")
        return "\n\n".join(dict.fromkeys(stacks)).strip()  # Hundreds may wait for the same.

    def stack_of(self, number: int) -> str:
        self.last_words()
        if pid := self._counters["pid"].item(number):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, _STACK_SIGNAL)
        return self.last_words(0.5) or "It does not answer, so it is stopped or inside the kernel."

    def _let_go(self) -> None:
        self._spare, self._counters = None, self._counters[:0].copy()
        dumps, self._dumps = self._dumps, ()
        for fd in dumps:
            os.close(fd)

    def end(self, grace_s: float) -> bool:
        """Give the workers a moment to leave by themselves, then kill and reap them.

        Returns whether all are known to be gone.
        """
        deadline, are_gone = time.monotonic() + grace_s, True
        try:
            if self._spare:  # It must reap its own.
                self._counters["is_wanted"][-1] = False
                self._order_spare()
                has_forked = self._counters["pid"][len(self._all) - 1 : -1].any()
                self._spare.join(_REAPING_S * bool(has_forked))
                are_gone = not has_forked or self._spare.exitcode == 0
            for process in self._all.values():
                process.join(max(0.0, deadline - time.monotonic()))
        finally:
            for process in self._all.values():
                process.kill()
        deadline = time.monotonic() + _REAPING_S
        while self._all:
            _, process = self._all.popitem()
            process.join(max(0.0, deadline - time.monotonic()))
            if process.exitcode is None:
                are_gone = False
            else:
                process.close()
        self._let_go()
        return are_gone

    def disown(self) -> None:
        """In a forked child: keep `multiprocessing` from ending our parent's workers at exit."""
        if self._starting:  # We are the new worker, and the inherited ring is about to be closed.
            self._starting.ring = os.dup(self._starting.ring)
            self._starting.dumps = os.dup(self._starting.dumps)
            self._starting = None
        self._let_go()
        vars(multiprocessing.process)["_children"].difference_update(self._all.values())
        self._all = {}
