"""The few calls of the CUDA driver that torch does not offer safely.

torch's `cudaHostRegister` leaves a failure in the runtime's error slot, where the user's next
kernel finds it, and torch has no event that covers every stream.
"""

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from typing import Any

_PORTABLE, _DISABLE_TIMING = 1, 2
_NOT_READY, _NOT_SUPPORTED = 600, 801


class DriverError(RuntimeError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Driver:
    def __init__(self, library: Any = None) -> None:
        try:
            self._library = library or ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise DriverError(str(error)) from None
        self._records_contexts = hasattr(self._library, "cuCtxRecordEvent")  # Since CUDA 12.5.
        self._call("cuInit", c_uint(0))

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            text = c_char_p()
            self._library.cuGetErrorName(c_int(status), byref(text))
            raise DriverError(f"{name} gave {(text.value or b'error').decode()}", status)

    def _device(self, index: int) -> c_int:
        device = c_int()
        self._call("cuDeviceGet", byref(device), c_int(index))
        return device

    @contextlib.contextmanager
    def _current(self, index: int) -> Iterator[c_void_p]:
        """Make a device's primary context, the one that torch uses, current for a moment."""
        device, context = self._device(index), c_void_p()
        self._call("cuDevicePrimaryCtxRetain", byref(context), device)
        try:
            self._call("cuCtxPushCurrent_v2", context)
            try:
                yield context
            finally:
                self._call("cuCtxPopCurrent_v2", byref(c_void_p()))
        finally:
            self._call("cuDevicePrimaryCtxRelease_v2", device)

    def _devices_in_use(self) -> Iterator[int]:
        count, flags, active = c_int(), c_uint(), c_int()
        self._call("cuDeviceGetCount", byref(count))
        for index in range(count.value):
            self._call(
                "cuDevicePrimaryCtxGetState", self._device(index), byref(flags), byref(active)
            )
            if active.value:
                yield index

    def register(self, index: int, address: int, nbytes: int) -> None:
        with self._current(index):
            self._call(
                "cuMemHostRegister_v2", c_void_p(address), c_size_t(nbytes), c_uint(_PORTABLE)
            )

    def unregister(self, index: int, address: int) -> None:
        with self._current(index):
            self._call("cuMemHostUnregister", c_void_p(address))

    def fence(self) -> list[c_void_p]:
        """Events behind all work queued on any device. An old driver waits for it instead."""
        events = []
        for index in self._devices_in_use():
            with self._current(index) as context:
                if event := self._record(context):
                    events.append(event)
                else:
                    self._call("cuCtxSynchronize")
        return events

    def _record(self, context: c_void_p) -> c_void_p | None:
        if not self._records_contexts:
            return None
        event = c_void_p()
        self._call("cuEventCreate", byref(event), c_uint(_DISABLE_TIMING))
        try:
            self._call("cuCtxRecordEvent", context, event)
        except DriverError as error:
            self._call("cuEventDestroy_v2", event)
            if error.status != _NOT_SUPPORTED:
                raise
            self._records_contexts = False
            return None
        return event

    def passed(self, events: list[c_void_p]) -> bool:
        """Whether all have completed. Those that have are destroyed and removed."""
        while events:
            try:
                self._call("cuEventQuery", events[-1])
            except DriverError as error:
                if error.status == _NOT_READY:
                    return False
                raise
            self._call("cuEventDestroy_v2", events.pop())
        return True
