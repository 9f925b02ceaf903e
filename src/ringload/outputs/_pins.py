"""Page-locked memory, which outlives its ring.

Unpinning waits until the whole GPU is idle, and holds up the CUDA calls of every other thread
meanwhile. Behind a collective that needs this rank's next step, that is a deadlock. So only
`close()` unpins. A ring that ends in another way leaves its file, with the pins, to the next ring.

A slot is pinned through a second mapping, its alias. The ring's own mapping stays pageable, so
CUDA has finished with a source in there when the call that copies it returns.
"""

import atexit
import contextlib
import logging
import os
import threading
from collections.abc import Iterator
from typing import NamedTuple

from ringload._native.memory import Mapping, Ring
from ringload._native.pool import SLOTS, Lease, Pool
from ringload.outputs._driver import Driver, DriverError

THREAD_NAME = "ringload-unpin"
_EXIT_S, _SPARE_WAIT_S = 2, 0.05

# Guards the memory that is left. Held for good from the exit, when CUDA shuts down.
_lock = threading.Lock()
_left: list["PinnedMemory"] = []
# Nothing pinned may be collected. A stale pin would break whatever is next mapped in its place.
_all: set["PinnedMemory"] = set()


def _stop_calling() -> None:
    _lock.acquire(timeout=_EXIT_S)


def _disown() -> None:
    global _lock
    _lock = threading.Lock()
    for memory in _all:
        memory.disown()
    _all.clear()
    _left.clear()


atexit.register(_stop_calling)
os.register_at_fork(after_in_child=_disown)


@contextlib.contextmanager
def in_background(driver: Driver) -> Iterator[None]:
    """Encloses the driver calls of our own threads."""
    with _lock, driver.relaxed_capture():
        yield


def report_failure(error: DriverError) -> None:
    logging.getLogger("ringload").warning("Memory stays pinned until the exit: %s.", str(error))


class _Pin(NamedTuple):
    alias: Mapping
    device: int


class PinnedMemory:
    """The file of one ring after another, and the pins on its slots. It lives in the trainer.

    A pin keeps the pages that it was made on. So a slot's memory is given back only without pins.
    """

    def __init__(self, driver: Driver, ring: Ring) -> None:
        self.driver, self._ring, self._file = driver, ring, ring.twin()
        ring.keeps_slots = True
        self._pins: dict[int, list[_Pin]] = {}
        """For each slot, by size. Those that it has outgrown lie on the same pages."""
        self._pool: Pool | None = None
        self._is_reusable = False
        _all.add(self)

    def alias(self, pool: Pool, lease: Lease, device: int, may_pin: bool) -> Mapping | None:
        """A pinned mapping of all of a batch."""
        pins, nbytes = self._pins.setdefault(lease.slot, []), lease.nbytes
        if pins and pins[-1].alias.nbytes >= nbytes:
            return pins[-1].alias
        if not may_pin:
            return None
        # Batches vary, and pinning is slow.
        alias = pool.alias(lease.slot, nbytes + nbytes // 4 if pins else nbytes)
        pins.append(_Pin(alias, device))  # First: Ctrl-C usually arrives as the slow call returns.
        try:
            self.driver.register(device, alias.address, alias.nbytes)
        except DriverError:
            pins.pop()
            raise
        return alias

    def next_ring(self) -> Ring:
        self._ring = self._file.successor()
        return self._ring

    def leave(self, pool: Pool | None, is_reusable: bool) -> None:
        """Its ring has ended, though `pool` may still have batches."""
        self._pool, self._is_reusable = pool, is_reusable
        _left.append(self)

    def _in_use(self) -> list[int]:
        return self._pool.slots_in_use() if self._pool else []

    def is_spare(self) -> bool:
        return self._is_reusable and self._ring.fd < 0 and not self._in_use()

    def shrink(self, unpins: bool) -> None:
        """Free the slots that no batch or copy uses. Call it `in_background`, once it is left."""
        if self not in _left:
            return
        in_use = self._in_use()
        for slot in set(range(SLOTS)).difference(in_use):
            pins = self._pins.get(slot, [])
            while pins and unpins:
                self.driver.unregister(pins[-1].device, pins[-1].alias.address)
                pins.pop()
            if not pins:
                self._file.discard(slot)
        if not (in_use or any(self._pins.values())):
            _left.remove(self)
            _all.remove(self)
            self._file.close()

    def disown(self) -> None:
        self._pins = {}
        self._file.close()


def take_spare() -> PinnedMemory | None:
    """What an earlier ring has left, if nothing uses it any more."""
    if not (_left and _lock.acquire(timeout=_SPARE_WAIT_S)):
        return None
    try:
        if spare := next(filter(PinnedMemory.is_spare, _left), None):
            _left.remove(spare)
        return spare
    finally:
        _lock.release()


def unpin_left(seconds: float) -> bool:
    """Free all that rings have left. Returns whether that was done in time.

    The driver's wait has no timeout and is deaf to Ctrl-C, so a thread makes the calls.
    """
    done = threading.Event()

    def unpin() -> None:
        try:
            for memory in list(_left):
                with in_background(memory.driver):
                    memory.shrink(unpins=True)
        except DriverError as error:
            report_failure(error)
        finally:
            done.set()

    if not _left:
        return True
    try:
        threading.Thread(target=unpin, name=THREAD_NAME, daemon=True).start()
    except RuntimeError:  # There is no room for a thread.
        unpin()
    return done.wait(seconds)
