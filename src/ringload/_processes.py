"""Starting, watching and ending worker processes."""

import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import time
from dataclasses import dataclass
from multiprocessing import reduction
from typing import Any

from ringload._cores import use_one_thread
from ringload._counters import map_counters
from ringload._errors import Failure, WorkerError
from ringload._job import Job
from ringload._leaves import Array
from ringload._native.memory import Ring
from ringload._native.runs import mix
from ringload._seeding import reseed
from ringload._worker import Worker

# An idle worker looks up this often, in case the one that was woken has been paused.
_IDLE_NS = 1_000_000_000


@dataclass(frozen=True)
class Staffing:
    workers: int
    start_method: str
    timeout: float | None
    log_entries: int = 0
    """How many changes of stage each worker records for a trace."""

    def counters(self, ring: Ring, job: Job) -> Array:
        return map_counters(ring, self.workers, len(job.stages()), self.log_entries)


class _Descriptor:
    """The ring's file on its way to a worker."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (reduction.DupFd(self.fd),)


def _receive(duplicate: Any) -> _Descriptor:
    return _Descriptor(duplicate.detach())


def _main(job: Job, descriptor: _Descriptor, number: int, staffing: Staffing) -> None:
    gc.freeze()  # The trainer's garbage, CUDA tensors perhaps, must not be finalised here.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    signal.set_wakeup_fd(-1)
    for inherited in signal.valid_signals():
        if callable(signal.getsignal(inherited)):  # Such as a trainer's "checkpoint and exit".
            ends = inherited in (signal.SIGTERM, signal.SIGALRM)
            signal.signal(inherited, signal.SIG_DFL if ends else lambda *_: None)

    ring = Ring(descriptor.fd)
    ring.become_worker()
    worker = Worker(job, ring, staffing.counters(ring, job)[number], number)
    if worker.runs_user_code or job.worker_init_fn:
        use_one_thread()
        with contextlib.suppress(Exception):  # A killed worker would lose what is buffered.
            sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    if job.worker_init_fn:
        reseed(mix(job.order.seed, number))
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
        self._starting: _Descriptor | None = None

    def start(self, job: Job, fd: int, staffing: Staffing) -> None:
        context: Any = multiprocessing.get_context(staffing.start_method)
        # A forked child inherits the blocked signal, so Ctrl-C cannot reach it before it ignores
        # it, nor reach us before we know of the child.
        blocked = [signal.SIGINT] if staffing.start_method == "fork" else []
        for number in range(staffing.workers):
            descriptor = _Descriptor(fd)
            process = context.Process(
                target=_main,
                args=(job, descriptor, number, staffing),
                name=f"ringload-worker-{number}",
                daemon=True,
            )
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
            self._starting = descriptor
            try:
                process.start()
                self._all.append(process)
            finally:
                self._starting = None
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def dead(self) -> tuple[int, str] | None:
        """The number of a worker that has ended, and how it did."""
        for number, process in enumerate(self._all):
            if (code := process.exitcode) is not None:
                if code >= 0:
                    return number, f"exited with status {code}"
                return number, f"was killed by {signal.strsignal(-code)} (signal {-code})"
        return None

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

    def disown(self) -> None:
        """In a forked child: keep `multiprocessing` from ending our parent's workers at exit."""
        if self._starting:  # We are the new worker, and the inherited ring is about to be closed.
            self._starting.fd = os.dup(self._starting.fd)
        vars(multiprocessing.process)["_children"].difference_update(self._all)
        self._all = []
