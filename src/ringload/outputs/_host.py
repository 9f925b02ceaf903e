"""Batches in host memory: NumPy arrays, and torch tensors over the same bytes."""

import contextlib
from collections.abc import Callable
from typing import Any

from ringload._collate._description import Description
from ringload._core._extras import require
from ringload._core._resources import available_memory
from ringload._native.leaves import Array, extra_type_name, to_tensor
from ringload._native.memory import Ring
from ringload._native.pool import Lease, Pool

# Smaller fields are copied out of the slot, so that keeping labels does not hold it.
SMALL_FIELD_BYTES = 64 << 10


class Output:
    """Makes batches of leases, in two steps. All methods run in the trainer.

    An output that works `ahead` has the next batch staged before it is asked for.
    """

    ahead = False
    delivering: Callable[[], contextlib.AbstractContextManager[None]] | None = None
    """If set, it encloses all that `next()` does with a batch. It may first wait for the device."""

    def __init__(self, convert: Callable[[Array], Any]) -> None:
        self.convert = convert
        self.warnings: list[str] = []
        self.transfers = self.transfer_bytes = 0
        self.transfer_s = 0.0
        self.stalled_s = 0.0  # Spent waiting for a device that has work for several steps.

    def new_ring(self) -> Ring:
        return Ring(available_memory)

    def attach(self, pool: Pool, timeout: float | None) -> None:
        """Start on a new ring, whose workers are already running."""

    def record_stream(self, stream: Any) -> None:
        """The user says that this stream reads batches. Only pinned memory needs to know."""

    def poll(self) -> None:
        """Free the slots that a device has finished reading. It never waits."""

    def stage(self, lease: Lease, description: Description, copy: bool) -> Any:
        """With `copy`, the batch must not keep its slot."""
        arrays = lease.arrays(description.fields, lease.nbytes + 1 if copy else SMALL_FIELD_BYTES)
        convert = self.convert
        if description.has_only_numbers and type(convert) is ToTorch:
            arrays = [*map(convert.from_numpy, arrays)]
        elif not (description.has_only_numbers and convert is to_numpy):
            arrays = [*map(convert, arrays)]
        return description.assemble(arrays)

    def deliver(self, staged: Any) -> Any:
        return staged

    def detach(self, workers_are_gone: bool) -> None:
        """Leave the ring, which is about to close. It never waits."""

    def close(self) -> None:
        """The user has closed the loader, so this may wait for a device."""

    def disown(self) -> None:
        """In a forked child: drop the ring without a call to any device."""


def to_numpy(array: Array) -> Array:
    if array.dtype.names and (name := extra_type_name(array.dtype)):
        if "float" in name:
            require("ml_dtypes", f"{name} outside torch", "bfloat16")
        raise TypeError(
            f'NumPy has no type for {name}. Pass output="torch", or convert the field in an op.'
        )
    return array


class ToTorch:
    def __init__(self) -> None:
        self.from_numpy = require("torch", 'output="torch"', "torch").from_numpy

    def __reduce__(self) -> tuple[Any, ...]:
        return ToTorch, ()

    __call__ = staticmethod(to_tensor)
