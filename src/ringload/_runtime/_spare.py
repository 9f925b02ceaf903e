"""The spare: a process that is forked with the workers, and sleeps until more of them are needed.

Workers forked from it see the user's objects as the first ones did. Forked from the trainer, they
would see later changes, and a batch would depend on timing.

The trainer sets `is_wanted` in rows of the counters, and sends `ORDER`. The spare forks a worker
for each such row. One whose flag is cleared again leaves by itself. If one dies, the spare notes
how, ends the others, and exits; the trainer takes that as any death. The spare's own row is the
last, and clearing its flag ends them all.
"""

import contextlib
import os
import signal
import traceback
from collections.abc import Callable

from ringload._native.leaves import Array
from ringload._runtime._threads import use_one_thread

ORDER = signal.SIGRTMIN + 6
SIGNALS = {ORDER, signal.SIGCHLD}
"""They must be blocked from the fork on."""

LEFT_STATUS = 113


def serve(counters: Array, first: int, work: Callable[[int], None]) -> None:
    """`work(number)` is a worker's whole life. Those before `first` are the trainer's own."""
    children: dict[int, int] = {}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it were ignored, they could not be reaped.
    try:
        while (
            signal.sigwait(SIGNALS) and counters["is_wanted"][-1] and _are_well(children, counters)
        ):
            rows = counters[first:-1]
            for number in (first + (rows["is_wanted"] > rows["pid"]).nonzero()[0]).tolist():
                use_one_thread()
                try:
                    pid = _fork(work, number)
                except OSError:
                    counters["is_wanted"][number:-1] = False
                    break
                children[pid], counters["pid"][number] = number, pid
    finally:
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        for pid in children:
            os.waitpid(pid, 0)


def _are_well(children: dict[int, int], counters: Array) -> bool:
    while children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        number, code = children.pop(ended[0]), os.waitstatus_to_exitcode(ended[1])
        if code != LEFT_STATUS or counters["is_wanted"][number]:
            counters["exit_code"][number], counters["has_died"][number] = code, True
            return False
    return True


def _fork(work: Callable[[int], None], number: int) -> int:
    if pid := os.fork():
        return pid
    status = 1
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        work(number)
        status = LEFT_STATUS
    except SystemExit as error:
        status = error.code if isinstance(error.code, int) else 1
    except BaseException:
        with contextlib.suppress(Exception):
            traceback.print_exc()
    finally:
        os._exit(status)
