"""`device="cuda"`: batches on a GPU, copied there ahead of time on the copy stream."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ringload._collate._description import Description
from ringload._core._errors import RingloadError
from ringload._native.leaves import Array
from ringload._native.pool import Lease
from ringload.outputs import _cuda
from ringload.outputs._cuda import Gpu, Upload
from ringload.outputs._locked import CudaOutput

_inherited: list[Any] = []  # CUDA objects in a forked child, which must never destroy them.


class _Staged(NamedTuple):
    upload: Upload
    description: Description
    on_host: list[Array | None]
    """The fields that no GPU takes, and None for each of the upload's tensors."""


class DeviceOutput(CudaOutput):
    ahead = True

    def __init__(self, convert: Callable[[Array], Any], index: int | None) -> None:
        super().__init__(convert, index)
        self._uploads: deque[Upload] = deque()

    def _find_gpu(self) -> Gpu:
        require_gpu(self._index, may_start=True)
        return Gpu(self._index)

    def record_stream(self, stream: Any) -> None:
        raise ValueError(
            "The loader makes the copies to this device itself. To use a batch on another "
            "stream, call record_stream() on its tensors, as for any GPU tensor."
        )

    def _retire(self) -> int:
        while self._uploads and self._uploads[0].done():
            upload = self._uploads.popleft()
            self.transfers += 1
            self.transfer_bytes += upload.nbytes
            self.transfer_s += upload.seconds()
        return super()._retire()

    def stage(self, lease: Lease, description: Description, copy: bool) -> _Staged:
        gpu = self._gpu
        assert gpu
        loan = None if self._stuck else self._lend(lease, description, {})
        if loan:
            loan.fence.new_field().streams.add(_cuda.stream_of(gpu.copy_stream()))
        convert = self._out_of_slot if self._stuck else self.convert
        fields = [*map(convert, loan.arrays if loan else lease.arrays(description.fields, 0))]
        upload = gpu.upload([field for field in fields if type(field) is not np.ndarray])
        self._uploads.append(upload)
        on_host = [field.copy() if type(field) is np.ndarray else None for field in fields]
        return _Staged(upload, description, on_host)

    def deliver(self, staged: _Staged) -> Any:
        assert self._gpu
        tensors = iter(self._gpu.hand_over(staged.upload))
        fields = [next(tensors) if kept is None else kept for kept in staged.on_host]
        return staged.description.assemble(fields)

    def disown(self) -> None:
        super().disown()
        _inherited.append(self._uploads)


def require_gpu(index: int | None, may_start: bool) -> None:
    if reason := _cuda.missing(index, may_start):
        place = "cuda" if index is None else f"cuda:{index}"
        raise RingloadError(f'Cannot use device={place!r}: {reason}. Use device="cpu" here.')
