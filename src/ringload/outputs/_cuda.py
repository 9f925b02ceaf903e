"""CUDA as torch offers it. Only the trainer calls this, and never from a finaliser."""

import contextlib
import importlib.util
import sys
from dataclasses import dataclass
from typing import Any

from ringload._core._errors import RingloadError
from ringload.outputs import _driver
from ringload.outputs._driver import Driver, DriverError, Stream

# torch's allocator keeps a pool of memory for each stream, so all loaders share these.
_copy_streams: dict[int, Any] = {}


def missing(index: int | None, may_start: bool) -> str | None:
    """Why that GPU, or any, cannot be used.

    A process that has started CUDA cannot use it in a child that it forks. Without `may_start`,
    CUDA is left alone, and the answer is None wherever only CUDA could tell.
    """
    if not importlib.util.find_spec("torch"):
        return "torch is not installed"
    import torch

    if not (torch.version.cuda or torch.version.hip):
        return "this build of torch has no GPU support"
    if may_start or torch.cuda.is_initialized():
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    else:
        count = _count_without_starting(torch)
    if count < 0 or (index or 0) < count:
        return None
    return f"torch finds only {count} GPU(s)" if count else "torch finds no GPU"


def _count_without_starting(torch: Any) -> int:
    """Negative if unknown. In that case torch's public functions would start CUDA."""
    if torch.version.hip:
        return -1
    try:
        _driver.library()
    except DriverError:
        return 0
    return int(getattr(torch.cuda, "_device_count_nvml", lambda: -1)())


def driver() -> Driver:
    """Raises DriverError if there is none."""
    if sys.modules["torch"].version.hip:
        raise DriverError("ringload does not pin memory on ROCm")
    return _driver.started()


def describe_gpu() -> str:
    """For `doctor`. It starts CUDA."""
    if reason := missing(None, may_start=True):
        return f"none: {reason}"
    cuda = sys.modules["torch"].cuda
    found = f"{cuda.device_count()} x {cuda.get_device_name(0)}"
    with contextlib.suppress(DriverError):  # Pinning reports it.
        found += f", driver for CUDA {driver().version()}"
    return found


def _in_use() -> Any:
    """torch, if the user's code has started CUDA through it."""
    torch = sys.modules.get("torch")
    return torch if torch and torch.cuda.is_initialized() else None


def relaxed_capture() -> contextlib.AbstractContextManager[None]:
    """Within this, querying events and allocating spoil no thread's graph capture."""
    with contextlib.suppress(DriverError):  # ROCm, where pinning has its own warning.
        if _in_use():
            return driver().relaxed_capture()
    return contextlib.nullcontext()


def device_event() -> Any:
    """A timing event behind the work on the current stream. None if the user's code uses no GPU."""
    if not (torch := _in_use()) or torch.cuda.is_current_stream_capturing():
        return None
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def stream_of(stream: Any) -> Stream:
    return Stream(stream.device.index, stream.cuda_stream)


@dataclass
class Upload:
    """Tensors on the device, whose content may be still on its way."""

    tensors: list[Any]
    nbytes: int
    started: Any
    finished: Any

    def done(self) -> bool:
        return bool(self.finished.query())

    def seconds(self) -> float:
        return float(self.started.elapsed_time(self.finished)) / 1000


class Gpu:
    """One device, from a loader's first batch on. Making it starts CUDA."""

    def __init__(self, index: int | None) -> None:
        import torch

        self._torch = torch
        torch.cuda.init()
        self.index: int = torch.cuda.current_device() if index is None else index

    def refuse_capture(self) -> None:
        if self._torch.cuda.is_current_stream_capturing():
            raise RingloadError(
                "A batch was asked for during CUDA graph capture. Take it before the capture, "
                "and copy it into the graph's input."
            )

    def current_stream(self) -> Stream:
        return stream_of(self._torch.cuda.current_stream(self.index))

    def copy_stream(self) -> Any:
        if self.index not in _copy_streams:
            cuda = self._torch.cuda
            try:
                stream = cuda.ExternalStream(driver().new_stream(self.index), self.index)
            except DriverError:  # ROCm, where pinning has its own warning.
                stream = cuda.Stream(self.index)
            _copy_streams.setdefault(self.index, stream)
        return _copy_streams[self.index]

    def pinned_copy(self, tensor: Any) -> Any:
        """A copy in torch's own pinned memory, whose transfers torch keeps track of."""
        return self._torch.empty_like(tensor, pin_memory=True).copy_(tensor)

    def upload(self, tensors: list[Any]) -> Upload:
        """Start copies on the copy stream. Nothing here keeps their sources alive."""
        torch, cuda, stream = self._torch, self._torch.cuda, self.copy_stream()
        started, finished = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
        # Leaving `stream` selects the device that was current, and so makes a context on it, which
        # leaving `device` does not. A batch staged during an evaluation may be trained on later.
        with cuda.device(self.index), cuda.stream(stream), torch.inference_mode(False):
            copies = [torch.empty_like(tensor, device=stream.device) for tensor in tensors]
            started.record(stream)
            for copy, tensor in zip(copies, tensors, strict=True):
                copy.copy_(tensor, non_blocking=True)
            finished.record(stream)
        return Upload(copies, sum(tensor.nbytes for tensor in tensors), started, finished)

    def hand_over(self, upload: Upload) -> list[Any]:
        """Order the user's stream behind the copies, and tell the allocator that it uses them."""
        stream = self._torch.cuda.current_stream(self.index)
        stream.wait_event(upload.finished)
        tensors, upload.tensors = upload.tensors, []
        for tensor in tensors:
            tensor.record_stream(stream)
        return tensors
