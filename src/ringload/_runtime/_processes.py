"""Starting, watching and ending worker processes."""

import contextlib
import faulthandler
import gc
import multiprocessing.connection  # `join` would import it late, when descriptors may be short.
import os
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
from ringload._native.meter import Now
from ringload._native.rows import mix
from ringload._runtime._spec import PipelineSpec
from ringload._runtime._threads import tokenize_serially, tokenizers_quiet_at_fork, use_one_thread
from ringload._runtime._worker import Worker
from ringload._stats._counters import map_counters

# An idle worker looks up this often, in case the one that was woken has been paused.
_IDLE_NS = 1_000_000_000
_STACK_SIGNAL = signal.SIGRTMIN + 5
_OUT_OF_MEMORY_STATUS = 112

OUT_OF_MEMORY = "ran out of memory"


class Exit(NamedTuple):
    """A worker that has ended, and how it did."""

    number: int
    pid: int
    how: str


def counters_of(ring: Ring, spec: PipelineSpec, workers: WorkerConfig) -> Array:
    producers = len(spec.order.graph.producers)
    return map_counters(ring, workers.count, len(spec.stages()), producers, workers.log_entries)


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

    try:
        _work(spec, Ring(available_memory, descriptors.ring), number, workers)
    except MemoryError as error:  # There was not even room to report it in the ring.
        os.write(descriptors.dumps, f"{error} {shortage_behind(error)}".strip().encode())
        sys.exit(_OUT_OF_MEMORY_STATUS)


def _work(spec: PipelineSpec, ring: Ring, number: int, workers: WorkerConfig) -> None:
    ring.become_worker()
    counters = counters_of(ring, spec, workers)[number]
    counters["now"][Now.SINCE] = time.monotonic_ns()  # From now on it may be asked for its stack.
    worker = Worker(spec, ring, counters, number)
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
    while worker.work(_IDLE_NS) >= 0:
        pass


class Processes:
    """One pool's worker processes, from the trainer."""

    def __init__(self) -> None:
        self._all: list[BaseProcess] = []
        self._starting: _Descriptors | None = None
        self._dumps: tuple[int, ...] = ()

    def start(self, spec: PipelineSpec, fd: int, workers: WorkerConfig) -> None:
        context: Any = multiprocessing.get_context(workers.start_method)
        # A forked child inherits the blocked signal, so Ctrl-C cannot reach it before it ignores
        # it, nor reach us before we know of the child.
        blocked = [signal.SIGINT] if workers.start_method == "fork" else []
        if workers.count:
            self._dumps = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        for number in range(workers.count):
            descriptors = _Descriptors(fd, self._dumps[1])
            process = context.Process(
                target=_main,
                args=(spec, descriptors, number, workers),
                name=f"ringload-worker-{number}",
                daemon=True,
            )
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
            self._starting = descriptors
            try:
                with tokenizers_quiet_at_fork():
                    process.start()
                    self._all.append(process)
            finally:
                self._starting = None
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def dead(self) -> Exit | None:
        for number, process in enumerate(self._all):
            if (code := process.exitcode) is not None:
                how = f"exited with status {code}"
                if code == _OUT_OF_MEMORY_STATUS:
                    how = OUT_OF_MEMORY
                elif code < 0:
                    how = f"was killed by signal {-code} ({signal.strsignal(-code)})"
                return Exit(number, process.pid or 0, how)
        return None

    def last_words(self, wait_s: float = 0) -> str:
        """The stack dumps that have come in."""
        text, arrivals = b"", select.poll()
        arrivals.register(self._dumps[0])
        while arrivals.poll(1000 * (min(wait_s, 0.05) if text else wait_s)):
            text += os.read(self._dumps[0], 1 << 16)
        # What lies below a forked worker's own frames is the trainer's.
        return text.decode(errors="replace").partition(f'  File "{__file__}"')[0].strip()

    def stack_of(self, number: int) -> str:
        self.last_words()
        if pid := self._all[number].pid:
            os.kill(pid, _STACK_SIGNAL)
        return self.last_words(0.5) or "It does not answer, so it is stopped or inside the kernel."

    def _close_pipe(self) -> None:
        dumps, self._dumps = self._dumps, ()
        for fd in dumps:
            os.close(fd)

    def end(self, grace_s: float) -> None:
        """Give the workers a moment to leave by themselves, then kill and reap them."""
        deadline = time.monotonic() + grace_s
        try:
            for process in self._all:
                process.join(max(0.0, deadline - time.monotonic()))
        finally:
            for process in self._all:
                process.kill()
        deadline = time.monotonic() + 5  # A process inside a stuck disk read cannot die.
        while self._all:
            process = self._all.pop()
            process.join(max(0.0, deadline - time.monotonic()))
            if process.exitcode is not None:
                process.close()
        self._close_pipe()

    def disown(self) -> None:
        """In a forked child: keep `multiprocessing` from ending our parent's workers at exit."""
        if self._starting:  # We are the new worker, and the inherited ring is about to be closed.
            self._starting.ring = os.dup(self._starting.ring)
            self._starting.dumps = os.dup(self._starting.dumps)
        self._close_pipe()
        vars(multiprocessing.process)["_children"].difference_update(self._all)
        self._all = []
