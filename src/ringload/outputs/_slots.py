"""The page-locked slots of one ring, each of which is reused only once its fence has passed.

Batches and copies may outlive the ring. So each ring has a thread, which takes over its fences when
it closes, and ends with the last of them.
"""

import contextlib
import threading
from queue import Empty, SimpleQueue

from ringload._native.memory import Mapping
from ringload._native.pool import Lease, Pool
from ringload.outputs._driver import DriverError
from ringload.outputs._fence import Fence
from ringload.outputs._pins import THREAD_NAME, PinnedMemory, in_background, report_failure

_POLL_S = 0.01


class PinnedSlots:
    """Lives in the trainer, from a ring's first batch until its last fence has passed."""

    def __init__(self, memory: PinnedMemory, device: int, pool: Pool) -> None:
        self._memory, self._device, self._pool = memory, device, pool
        self._lock = threading.Lock()  # Any thread may close the ring, also during a `next()`.
        self._fences: dict[int, Fence] = {}
        self._closed = self._workers_are_gone = False
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._drained = threading.Event()
        threading.Thread(target=self._clean, name=THREAD_NAME, daemon=True).start()
        pool.fencing = True

    def lend(self, lease: Lease, fence: Fence, may_pin: bool) -> Mapping | None:
        """The slot's pinned alias, if it has one. The slot is then kept until `fence` passes."""
        with self._lock:
            if self._closed:
                return None
            if alias := self._memory.alias(self._pool, lease, self._device, may_pin):
                self._fences[lease.slot] = fence
            return alias

    def retire(self) -> int:
        """Free the slots that the GPU has finished with, and count those that still wait."""
        with self._lock:
            for slot in self._pool.fenced_slots():
                if slot not in self._fences or self._fences[slot].passed():
                    self._fences.pop(slot, None)
                    self._pool.release(slot)
            return self._pool.fenced

    def close(self, workers_are_gone: bool) -> None:
        """Leave the rest to the thread. A finaliser may call this: it uses no lock and no CUDA."""
        self._workers_are_gone = workers_are_gone
        self._closed, self._pool.wakeups = True, self._wakeups
        self._wakeups.put(None)

    def wait_drained(self, seconds: float) -> bool:
        """After `close`: whether the copies of all but the held batches have run in time."""
        return self._drained.wait(seconds)

    def _clean(self) -> None:
        self._wakeups.get()
        memory, is_left = self._memory, False
        try:
            while True:
                with in_background(memory.driver):
                    waiting = self.retire()
                    if not is_left:
                        memory.leave(self._pool, self._workers_are_gone)
                    memory.shrink(unpins=False)
                    is_left, in_use = True, self._pool.slots_in_use()
                if not in_use:
                    return
                if not waiting:
                    self._drained.set()
                with contextlib.suppress(Empty):
                    self._wakeups.get(timeout=_POLL_S if waiting else None)
        except DriverError as error:
            report_failure(error)
        finally:
            self._drained.set()
