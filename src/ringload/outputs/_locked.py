"""What the outputs share whose slots are page-locked, so that a GPU reads them by DMA.

Such a copy may run long after it was started, and torch keeps no reference to a source that it
did not allocate. So a slot is reused only once its `Fence` has passed.

A stream may be stuck behind a collective that needs this rank's next batch. So no wait for a fence
is open-ended: when one runs out, batches are copied out of their slots until the GPU moves again.
"""

import contextlib
import logging
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ringload._collate._description import Description
from ringload._native.leaves import Array
from ringload._native.memory import Ring
from ringload._native.pool import Lease, Pool
from ringload.outputs import _cuda
from ringload.outputs._cuda import Gpu
from ringload.outputs._driver import DriverError, Stream
from ringload.outputs._fence import Fence
from ringload.outputs._host import Output
from ringload.outputs._pins import PinnedMemory, take_spare, unpin_left
from ringload.outputs._slots import PinnedSlots

# With more slots than this waiting for the GPU, it has work for several steps and `next()` waits.
_MAX_FENCED = 6

# How long `next()` and `close()` wait for the GPU, unless the loader's timeout is shorter.
_NEXT_WAIT_S, _CLOSE_WAIT_S = 1.0, 5.0
_PAUSE_S = 0.0002


class Loan(NamedTuple):
    """A batch's arrays at their pinned addresses, and the fence that keeps their slot."""

    arrays: list[Array]
    fence: Fence


class CudaOutput(Output):
    """It makes no CUDA call before its first batch, so that the user may still fork until then."""

    def __init__(self, convert: Callable[[Array], Any], index: int | None) -> None:
        super().__init__(convert)
        self._index = index
        self._gpu: Gpu | None = None
        self._pool: Pool | None = None
        self._ring: Ring | None = None
        self._memory: PinnedMemory | None = None
        self._slots: PinnedSlots | None = None
        self._closed_slots: PinnedSlots | None = None
        self._timeout = 0.0
        self._may_pin = True
        self._stuck = False
        self._named: dict[Stream, object] = {}
        self._announced: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.convert, self._index)

    def new_ring(self) -> Ring:
        self._memory = take_spare() if self._may_pin else None
        self._ring = self._memory.next_ring() if self._memory else super().new_ring()
        return self._ring

    def attach(self, pool: Pool, timeout: float | None) -> None:
        self._pool, self._timeout, self._stuck = pool, timeout or np.inf, False

    def record_stream(self, stream: Any) -> None:
        self._named[_cuda.stream_of(stream)] = stream

    def _announce(self, topic: str, message: str) -> None:
        if topic not in self._announced:
            self._announced.add(topic)
            self.warnings.append(message)
            warnings.warn(message, stacklevel=2)

    def _stop_pinning(self, error: Exception) -> None:
        self._may_pin = False
        self._announce(
            "pinning",
            f"Cannot pin memory ({error}). Batches stay correct, but CUDA copies them through a "
            "buffer of its own, which is slower.",
        )

    def _find_gpu(self) -> Gpu | None:
        """Called for the first batch. None if batches can do without one."""
        raise NotImplementedError

    @contextlib.contextmanager
    def delivering(self) -> Iterator[None]:
        gpu = self._gpu = self._gpu or self._find_gpu()
        if gpu is None:
            yield
            return
        gpu.refuse_capture()
        with _cuda.relaxed_capture():
            if self._slots is None and self._may_pin and self._pool and self._ring:
                try:
                    self._memory = self._memory or PinnedMemory(_cuda.driver(), self._ring)
                    self._slots = PinnedSlots(self._memory, gpu.index, self._pool)
                except (RuntimeError, OSError) as error:  # No driver, or no room for a thread.
                    self._stop_pinning(error)
            self._wait_for_gpu()
            yield

    def _retire(self) -> int:
        """Free the slots whose fences have passed, and count those that still wait."""
        slots = self._slots
        return slots.retire() if slots else 0

    def poll(self) -> None:
        self._retire()

    def _wait_for_gpu(self) -> None:
        started, limit = time.monotonic(), min(_NEXT_WAIT_S, self._timeout)
        while self._retire() > _MAX_FENCED:
            if self._stuck or time.monotonic() >= started + limit:
                self._stuck = True
                self._announce(
                    "stuck",
                    f"The GPU was more than {_MAX_FENCED} batches behind for {limit:g} s, perhaps "
                    "waiting for another rank. While it is that far behind, each batch costs a "
                    "copy on the host.",
                )
                return
            paused = time.monotonic()
            time.sleep(_PAUSE_S)
            self.stalled_s += time.monotonic() - paused
        self._stuck = False

    def _lend(
        self, lease: Lease, description: Description, named: Mapping[Stream, object]
    ) -> Loan | None:
        """None if the slot cannot be pinned."""
        if not (self._gpu and (slots := self._slots) and lease.nbytes):
            return None
        fence = Fence(_cuda.driver(), self._gpu.current_stream(), named)
        try:
            alias = slots.lend(lease, fence, self._may_pin)
        except (DriverError, MemoryError) as error:
            self._stop_pinning(error)
            return None
        return Loan(lease.arrays(description.fields, 0, alias), fence) if alias else None

    def _out_of_slot(self, array: Array) -> Any:
        """A copy that needs no fence: torch tracks its pinned memory, and CUDA stages any other."""
        field = self.convert(array)
        # Code on a stream that the user has named is code that torch does not see.
        if self._gpu and self._may_pin and not (self._named or isinstance(field, np.ndarray)):
            return self._gpu.pinned_copy(field)
        return self.convert(array.copy())

    def detach(self, workers_are_gone: bool) -> None:
        if self._slots:
            self._slots.close(workers_are_gone)
            self._closed_slots = self._slots
        elif self._memory:
            self._memory.leave(self._pool, workers_are_gone)
        self._slots = self._pool = self._ring = self._memory = None

    def close(self) -> None:
        slots, self._closed_slots = self._closed_slots, None
        limit, started = min(_CLOSE_WAIT_S, self._timeout), time.monotonic()
        is_drained = slots is None or slots.wait_drained(limit)
        if self._gpu and not (is_drained and unpin_left(started + limit - time.monotonic())):
            logging.getLogger("ringload").warning(
                "The GPU is still busy %g s after close(), so the loader's memory is still pinned.",
                limit,
            )

    def disown(self) -> None:
        self._slots = self._closed_slots = self._pool = self._ring = self._memory = None
