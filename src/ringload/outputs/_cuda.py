"""The one interface to CUDA. Only the trainer calls it, and never from a finaliser."""

import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ringload._errors import RingloadError
from ringload.outputs._driver import Driver, DriverError

# True once everything before it is done. It never waits.
Fence = Callable[[], bool]


def missing(index: int | None) -> str | None:
    """Why that GPU, or any, cannot be used. No CUDA context is created to find out."""
    if not importlib.util.find_spec("torch"):
        return "torch is not installed"
    import torch

    if not torch.cuda.is_available():
        built = torch.version.cuda or torch.version.hip
        return "torch finds no GPU" if built else "this build of torch has no GPU support"
    count = torch.cuda.device_count()
    return f"torch finds only {count} GPU(s)" if (index or 0) >= count else None


def device_event() -> Any:
    """A timing event behind the work on the current stream. None if the user's code uses no GPU."""
    torch = sys.modules.get("torch")
    if not (torch and torch.cuda.is_initialized()) or torch.cuda.is_current_stream_capturing():
        return None
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


@dataclass
class Upload:
    """Tensors on the device, whose content may be still on its way."""

    tensors: list[Any]
    started: Any
    finished: Any

    def done(self) -> bool:
        return bool(self.finished.query())

    def seconds(self) -> float:
        return float(self.started.elapsed_time(self.finished)) / 1000


class Cuda:
    def __init__(self, index: int | None) -> None:
        import torch

        self._torch = torch
        self._index = torch.cuda.current_device() if index is None else index
        self._device = torch.device("cuda", self._index)
        self._stream = torch.cuda.Stream(self._device)  # This also creates torch's context.
        self._driver: Driver | None = None

    def refuse_capture(self) -> None:
        if self._torch.cuda.is_current_stream_capturing():
            raise RingloadError(
                "A batch was asked for during CUDA graph capture. Take it before the capture, "
                "and copy it into the graph's input."
            )

    def register(self, address: int, nbytes: int) -> None:
        """Page-lock a range, or raise DriverError and leave no error behind in CUDA."""
        if self._torch.version.hip:
            raise DriverError("ringload does not pin memory on ROCm")
        self._driver = self._driver or Driver()
        self._driver.register(self._index, address, nbytes)

    def unregister(self, address: int) -> None:
        assert self._driver
        self._driver.unregister(self._index, address)

    def fence(self) -> Fence:
        """Behind all work queued so far, on every stream of every device."""
        if not (driver := self._driver):
            return lambda: True  # Nothing is pinned, so no copy reads its source late.
        events = driver.fence()
        return lambda: driver.passed(events)

    def pinned_copy(self, tensor: Any) -> Any:
        """A copy in torch's own pinned memory, whose transfers torch keeps track of."""
        return self._torch.empty_like(tensor, pin_memory=True).copy_(tensor)

    def upload(self, tensors: list[Any]) -> Upload:
        """Start copies on our own stream. Nothing here keeps their sources alive."""
        torch, cuda = self._torch, self._torch.cuda
        started, finished = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
        # Leaving `stream` selects the device that was current, and so makes a context on it, which
        # leaving `device` does not. A batch staged during an evaluation may be trained on later.
        with cuda.device(self._index), cuda.stream(self._stream), torch.inference_mode(False):
            copies = [torch.empty_like(tensor, device=self._device) for tensor in tensors]
            started.record(self._stream)
            for copy, tensor in zip(copies, tensors, strict=True):
                copy.copy_(tensor, non_blocking=True)
            finished.record(self._stream)
        return Upload(copies, started, finished)

    def hand_over(self, upload: Upload) -> list[Any]:
        """Order the user's stream behind the copies, and tell the allocator that it uses them."""
        stream = self._torch.cuda.current_stream(self._device)
        stream.wait_event(upload.finished)
        tensors, upload.tensors = upload.tensors, []
        for tensor in tensors:
            tensor.record_stream(stream)
        return tensors
