"""Outputs whose slots are page-locked, so that a GPU reads them by DMA.

Such a copy may run long after it was started, and torch keeps no reference to a source that it
did not allocate. So a slot is reused only once a fence has passed:

- `DeviceOutput` makes the copies itself, and holds the lease until their event completes.
- `PinnedOutput` cannot see the user's copies. When the last view of a slot has died no new one can
  start, and a fence behind all work on all streams then covers those that did.

A finaliser may run during graph capture, so it makes no CUDA call. The pins of a ring that was
collected or replaced wait in `_abandoned` for the next `next()` or `close()` that uses CUDA.
"""

import time
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from ringload._batch._description import Description
from ringload._batch._leaves import Array
from ringload._native.memory import Mapping
from ringload._native.pool import Lease, Pool
from ringload.outputs import _cuda
from ringload.outputs._driver import DriverError
from ringload.outputs._host import SMALL_FIELD_BYTES, Output

_PAGE = 1 << 16

# With this many slots waiting for the GPU, it has work for several steps and the trainer waits.
_MAX_FENCED = 6

_abandoned: list["_Pins"] = []
_inherited: list[Any] = []  # CUDA objects in a forked child, which must never destroy them.


class _Pins:
    """The registrations of one ring's slots, and the leases that copies are still reading."""

    def __init__(self, cuda: _cuda.Cuda) -> None:
        self.cuda = cuda
        self.ranges: dict[int, tuple[Mapping, int]] = {}
        self.reading: deque[tuple[_cuda.Upload, Lease, int]] = deque()

    def cover(self, lease: Lease, may_pin: bool) -> None:
        """Pin all of a lease's bytes or none, since CUDA refuses a source that is partly pinned.

        Its slot was free until now, so no copy is reading it.
        """
        mapping, nbytes = self.ranges.get(lease.slot, (None, 0))
        if not lease.nbytes or (mapping is lease.mapping and nbytes >= lease.nbytes):
            return
        wanted = lease.nbytes
        if mapping is not None:
            self._unpin(lease.slot)
            wanted += wanted // 4  # Batches vary, and registering is slow.
        if may_pin:
            wanted = min(-(-wanted // _PAGE) * _PAGE, lease.mapping.nbytes)
            self.cuda.register(lease.mapping.address, wanted)
            self.ranges[lease.slot] = lease.mapping, wanted

    def _unpin(self, slot: int) -> None:
        mapping, _ = self.ranges.pop(slot)  # Perhaps its last reference, so it must be kept here.
        self.cuda.unregister(mapping.address)

    def release(self) -> None:
        """Wait for the copies, and unpin everything. Views that remain are then pageable.

        Returning in between would let the user start a copy from such a view, behind the fence.
        """
        fence = self.cuda.fence()
        while not (fence() and all(upload.done() for upload, _, _ in self.reading)):
            time.sleep(0.001)
        for slot in list(self.ranges):
            self._unpin(slot)
        self.reading.clear()


def _release_abandoned() -> None:
    while _abandoned:
        _abandoned[0].release()
        del _abandoned[0]


class _CudaOutput(Output):
    def __init__(self, convert: Callable[[Array], Any], index: int | None) -> None:
        super().__init__(convert)
        self._index = index
        self._pins: _Pins | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.convert, self._index)

    def attach(self, pool: Pool) -> None:
        self._pins = _Pins(_cuda.Cuda(self._index))

    def _retire(self, pins: _Pins) -> int:
        """Free the slots whose fences have passed, and return how many still wait."""
        raise NotImplementedError

    def poll(self) -> None:
        if pins := self._pins:
            pins.cuda.refuse_capture()
            while self._retire(pins) > _MAX_FENCED:
                started = time.monotonic()
                time.sleep(0.0002)
                self.stalled_s += time.monotonic() - started
            _release_abandoned()

    def _pin(self, lease: Lease) -> _Pins:
        pins = self._pins
        assert pins
        try:
            pins.cover(lease, may_pin=not self.warnings)
        except DriverError as error:
            self.warnings.append(
                f"Cannot pin {lease.nbytes / 2**20:,.0f} MiB of memory ({error}). Batches stay "
                "correct, but CUDA copies them through a buffer of its own, which is slower."
            )
            warnings.warn(self.warnings[0], stacklevel=2)
        return pins

    def detach(self, may_block: bool) -> None:
        pins, self._pins = self._pins, None
        if pins:
            _abandoned.append(pins)
            if may_block:
                pins.cuda.refuse_capture()
                _release_abandoned()

    def disown(self) -> None:
        for pins in [*_abandoned, *filter(None, [self._pins])]:
            _inherited.extend([pins.cuda, *(upload for upload, _, _ in pins.reading)])
        _abandoned.clear()
        self._pins = None


class PinnedOutput(_CudaOutput):
    def attach(self, pool: Pool) -> None:
        super().attach(pool)
        self._pool, pool.fencing = pool, True
        self._fences: deque[tuple[_cuda.Fence, list[int]]] = deque()
        self._unfenced: list[int] = []

    def _retire(self, pins: _Pins) -> int:
        self._unfenced += self._pool.newly_fenced()
        if self._unfenced:
            self._fences.append((pins.cuda.fence(), self._unfenced))
            self._unfenced = []
        while self._fences and self._fences[0][0]():
            for slot in self._fences.popleft()[1]:
                self._pool.release(slot)
        return sum(len(slots) for _, slots in self._fences)

    def stage(self, lease: Lease, description: Description, copy: bool) -> Any:
        cuda, fields = self._pin(lease).cuda, []
        for array in lease.arrays(description.fields, 0):
            field = self.convert(array)
            if copy or array.nbytes < SMALL_FIELD_BYTES:
                plain = self.warnings or isinstance(field, np.ndarray)
                field = self.convert(array.copy()) if plain else cuda.pinned_copy(field)
            fields.append(field)
        return description.assemble(fields)


class DeviceOutput(_CudaOutput):
    ahead = True

    def _retire(self, pins: _Pins) -> int:
        while pins.reading and pins.reading[0][0].done():
            upload, _, nbytes = pins.reading.popleft()
            self.transfers += 1
            self.transfer_bytes += nbytes
            self.transfer_s += upload.seconds()
        return len(pins.reading)

    def stage(self, lease: Lease, description: Description, copy: bool) -> Any:
        pins = self._pin(lease)
        arrays = lease.arrays(description.fields, 0)
        fields = [*map(self.convert, arrays)]
        upload = pins.cuda.upload([field for field in fields if type(field) is not np.ndarray])
        pins.reading.append((upload, lease, sum(array.nbytes for array in arrays)))
        on_host = [field.copy() if type(field) is np.ndarray else None for field in fields]
        return pins.cuda, upload, description, on_host

    def deliver(self, staged: Any) -> Any:
        cuda, upload, description, on_host = staged
        tensors = iter(cuda.hand_over(upload))
        return description.assemble([next(tensors) if kept is None else kept for kept in on_host])
