"""Batches in host memory: NumPy arrays, and torch tensors over the same bytes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ringload._batch._description import Description
from ringload._batch._leaves import RAW_BFLOAT16, Array, is_bfloat16
from ringload._extras import require
from ringload._native.pool import Lease, Pool

# Smaller fields are copied out of the slot, so that keeping labels does not hold it.
SMALL_FIELD_BYTES = 64 << 10


class Output:
    """Makes batches of leases, in two steps. All methods run in the trainer.

    An output that works `ahead` has the next batch staged before it is asked for.
    """

    ahead = False

    def __init__(self, convert: Callable[[Array], Any]) -> None:
        self.convert = convert
        self.warnings: list[str] = []
        self.transfers = self.transfer_bytes = 0
        self.transfer_s = 0.0
        self.stalled_s = 0.0  # Spent waiting for a device that has work for several steps.

    def attach(self, pool: Pool) -> None:
        """Start on a new ring, whose workers are already running."""

    def poll(self) -> None:
        """Free the slots that a device has finished reading."""

    def stage(self, lease: Lease, description: Description, copy: bool) -> Any:
        """With `copy`, the batch must not keep its slot."""
        arrays = lease.arrays(description.fields, lease.nbytes + 1 if copy else SMALL_FIELD_BYTES)
        return description.assemble([*map(self.convert, arrays)])

    def deliver(self, staged: Any) -> Any:
        return staged

    def detach(self, may_block: bool) -> None:
        """Leave the ring, which is about to close."""

    def disown(self) -> None:
        """In a forked child: drop the ring without a call to any device."""


def to_numpy(array: Array) -> Array:
    if array.dtype.names and array.dtype == RAW_BFLOAT16:
        require("ml_dtypes", "bfloat16 outside torch")
    return array


class ToTorch:
    def __init__(self) -> None:
        self._torch = require("torch", 'output="torch"')

    def __reduce__(self) -> tuple[Any, ...]:
        return ToTorch, ()

    def __call__(self, array: Array) -> Any:
        if array.dtype.kind in "biufc":
            return self._torch.from_numpy(array)
        if is_bfloat16(array.dtype):
            return self._torch.from_numpy(array.view(np.int16)).view(self._torch.bfloat16)
        return array  # Dates and records have no tensor type.
