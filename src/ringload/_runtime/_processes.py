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
from dataclasses import dataclass
from multiprocessing import reduction
from typing import Any

from ringload._core._errors import Failure, WorkerError
from ringload._core._resources import shortage_behind
from ringload._core._seeding import reseed
from ringload._native.leaves import Array
from ringload._native.memory import Ring
from ringload._native.meter import Now
from ringload._native.rows import mix
from ringload._runtime._spec import Job
from ringload._runtime._threads import use_one_thread
from ringload._runtime._worker import Worker
from ringload._stats._counters import map_counters

# An idle worker looks up this often, in case the one that was woken has been paused.
_IDLE_NS = 1_000_000_000
_STACK_SIGNAL = signal.SIGRTMIN + 5
_OUT_OF_MEMORY_STATUS = 112

OUT_OF_MEMORY = "ran out of memory"


@dataclass(frozen=True)
class Staffing:
    workers: int
    start_method: str
    timeout: float | None
    depth: int | None = None
    """How many batches to order ahead, if that is not left to us."""
    log_entries: int = 0
    """How many changes of stage each worker records for a trace."""

    def counters(self, ring: Ring, job: Job) -> Array:
        return map_counters(ring, self.workers, len(job.stages()), self.log_entries)


class _Descriptors:
    """The ring's file, and the pipe for stack dumps, on their way to a worker."""

    def __init__(self, ring: int, dumps: int) -> None:
        self.ring, self.dumps = ring, dumps

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (reduction.DupFd(self.ring), reduction.DupFd(self.dumps))


def _receive(ring: Any, dumps: Any) -> _Descriptors:
    return _Descriptors(ring.detach(), dumps.detach())


def _main(job: Job, descriptors: _Descriptors, number: int, staffing: Staffing) -> None:
    gc.freeze()  # The trainer's garbage, CUDA tensors perhaps, must not be finalised here.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    signal.set_wakeup_fd(-1)
    for inherited in signal.valid_signals():
        if callable(signal.getsignal(inherited)):  # Such as a trainer's "checkpoint and exit".
            ends = inherited in (signal.SIGTERM, signal.SIGALRM)
            signal.signal(inherited, signal.SIG_DFL if ends else lambda *_: None)

    # These need no GIL, so they also work for a worker that is stuck in native code.
    faulthandler.enable(descriptors.dumps, all_threads=False)
    faulthandler.register(_STACK_SIGNAL, descriptors.dumps)

    try:
        _work(job, Ring(descriptors.ring), number, staffing)
    except MemoryError as error:  # There was not even room to report it in the ring.
        os.write(descriptors.dumps, f"{error} {shortage_behind(error)}".strip().encode())
        sys.exit(_OUT_OF_MEMORY_STATUS)


def _work(job: Job, ring: Ring, number: int, staffing: Staffing) -> None:
    ring.become_worker()
    counters = staffing.counters(ring, job)[number]
    counters["now"][Now.SINCE] = time.monotonic_ns()  # From now on it may be asked for its stack.
    worker = Worker(job, ring, counters, number)
    if worker.runs_user_code or job.worker_init_fn:
        use_one_thread()
        with contextlib.suppress(Exception):  # A killed worker would lose what is buffered.
            sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    if job.worker_init_fn:
        reseed(mix(job.reading_seed(), number))
        try:
            job.worker_init_fn(number)
        except Exception as error:
            subject = f"worker {number}"
            worker.broken = Failure.of(error, subject, "worker_init_fn", kind=WorkerError)
    worker.meter.start()
    while worker.work(_IDLE_NS) >= 0:
        pass


class Processes:
    def __init__(self) -> None:
        self._all: list[Any] = []
        self._starting: _Descriptors | None = None
        self._dumps: tuple[int, ...] = ()

    def start(self, job: Job, fd: int, staffing: Staffing) -> None:
        context: Any = multiprocessing.get_context(staffing.start_method)
        # A forked child inherits the blocked signal, so Ctrl-C cannot reach it before it ignores
        # it, nor reach us before we know of the child.
        blocked = [signal.SIGINT] if staffing.start_method == "fork" else []
        if staffing.workers:
            self._dumps = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        for number in range(staffing.workers):
            descriptors = _Descriptors(fd, self._dumps[1])
            process = context.Process(
                target=_main,
                args=(job, descriptors, number, staffing),
                name=f"ringload-worker-{number}",
                daemon=True,
            )
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
            self._starting = descriptors
            try:
                process.start()
                self._all.append(process)
            finally:
                self._starting = None
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def dead(self) -> tuple[int, int, str] | None:
        """The number and pid of a worker that has ended, and how it did."""
        for number, process in enumerate(self._all):
            if (code := process.exitcode) is not None:
                how = f"exited with status {code}"
                if code == _OUT_OF_MEMORY_STATUS:
                    how = OUT_OF_MEMORY
                elif code < 0:
                    how = f"was killed by signal {-code} ({signal.strsignal(-code)})"
                return number, process.pid, how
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
        os.kill(self._all[number].pid, _STACK_SIGNAL)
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
