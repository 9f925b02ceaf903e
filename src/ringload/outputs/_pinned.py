"""`pin_memory=True`: batches on the host, for copies that the user starts."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ringload._collate._description import Description, SkeletonReader
from ringload._native.leaves import Array
from ringload._native.pool import Lease
from ringload.outputs import _cuda
from ringload.outputs._cuda import Gpu
from ringload.outputs._driver import DriverError
from ringload.outputs._fence import Fence
from ringload.outputs._host import SMALL_FIELD_BYTES, to_numpy
from ringload.outputs._locked import CudaOutput


class _PinnedReader(SkeletonReader):
    """Gives no pinned address to a part of the batch that cannot note who reads it."""

    def __init__(
        self, pageable: Callable[[int], Array], unwatched: Callable[[Any], Any], file: Any
    ) -> None:
        super().__init__(file)
        self._pageable, self._unwatched = pageable, unwatched

    def as_numpy(self, number: int) -> Any:
        return self._pageable(number)

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        # These make a tensor of another class or layout over the memory of their arguments.
        if name == "_as_subclass" or (module == "torch._utils" and name.startswith("_rebuild")):
            return lambda *arguments: found(*self._unwatched(arguments))
        return found


class PinnedOutput(CudaOutput):
    def _find_gpu(self) -> Gpu | None:
        if not self._may_pin:
            return None
        if reason := _cuda.missing(None, may_start=True):
            self._may_pin = False
            self._announce("pinning", f"pin_memory=True has no effect: {reason}.")
            return None
        gpu = Gpu(None)
        with contextlib.suppress(DriverError):  # Pinning reports it.
            # A new thread starts on device 0, which may be another rank's.
            in_use = _cuda.driver().devices_in_use()
            if in_use and gpu.index not in in_use:
                return Gpu(in_use[0])
        return gpu

    def stage(self, lease: Lease, description: Description, copy: bool) -> Any:
        arrays: list[Array] = lease.arrays(description.fields, 0)
        keeps = not (copy or self._stuck)
        in_slot = [keeps and array.nbytes >= SMALL_FIELD_BYTES for array in arrays]
        loan = self._lend(lease, description, self._named) if any(in_slot) else None
        fields = []
        for number, array in enumerate(arrays):
            if not in_slot[number]:
                fields.append(self._out_of_slot(array))
            elif loan:
                fields.append(self._pinned(loan.arrays[number], array, loan.fence))
            else:
                fields.append(self.convert(array))

        def pageable(number: int) -> Array:
            return arrays[number] if in_slot[number] else arrays[number].copy()

        reader = functools.partial(_PinnedReader, pageable, self._unwatched)
        return description.assemble(fields, reader)

    def _pinned(self, array: Array, pageable: Array, fence: Fence) -> Any:
        from ringload.outputs._tensor import PinnedField, watch

        field = self.convert(array)
        if self.convert is to_numpy:
            fence.new_field()
            if not self._named:
                self._announce(
                    "numpy",
                    "ringload cannot see who copies pinned NumPy arrays. Copy them on the current "
                    'or default stream, name yours with record_stream(), or use output="torch".',
                )
            return field
        if isinstance(field, np.ndarray):  # Dates, for instance, which no GPU takes.
            return pageable
        start = field.data_ptr()
        watch(field, PinnedField(range(start, start + array.nbytes), pageable, fence.new_field()))
        return field

    def _unwatched(self, value: Any) -> Any:
        """The same, with copies in torch's pinned memory in place of tensors in the slot."""
        from ringload.outputs._tensor import PinnedTensor

        if type(value) is tuple:
            return tuple(map(self._unwatched, value))
        if type(value) is not PinnedTensor or not self._gpu:
            return value
        self._announce(
            "subclass",
            "A large tensor that is sparse or of a subclass costs a copy on the host when it is "
            "pinned. For tv_tensors, end your transforms with v2.ToPureTensor() to avoid that.",
        )
        return self._gpu.pinned_copy(value)
