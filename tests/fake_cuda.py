"""A stand-in for ringload's CUDA interface, as unkind as the real one may be.

A copy from pinned memory keeps only its source's address, and reads it when it completes, which
is as late as possible: when it is `lag` copies old, or someone has asked after it many times.
"""

import ctypes
from collections import deque

import torch
from support import ring_mappings

from ringload.outputs import _cuda
from ringload.outputs._driver import DriverError


class Upload(_cuda.Upload):
    def done(self):
        return self.finished()

    def seconds(self):
        return 0.001


class FakeCuda:
    def __init__(self, lag=12):
        self.lag, self.fences_work, self.pin_limit = lag, True, 1 << 40
        self.pinned, self.registrations = {}, 0
        self.queue, self.started, self.completed, self.asked = deque(), 0, 0, 0

    def is_pinned(self, tensor):
        return any(0 <= tensor.data_ptr() - start < size for start, size in self.pinned.items())

    def copy_async(self, source):
        target = torch.full_like(source, -7)
        if not self.is_pinned(source):
            return target.copy_(source)
        assert self.is_pinned(source.view(-1)[-1:]), "the source is only partly pinned"
        self.queue.append((target, source.data_ptr(), source.nbytes))
        self.started += 1
        self.synchronize(self.started - self.lag)
        return target

    def synchronize(self, until=None):
        while self.completed < (self.started if until is None else until):
            target, address, nbytes = self.queue.popleft()
            ctypes.memmove(target.data_ptr(), address, nbytes)
            self.completed += 1

    def refuse_capture(self):
        pass

    def register(self, address, nbytes):
        assert nbytes and address % 4096 == nbytes % 4096 == 0
        assert all(address + nbytes <= at or at + n <= address for at, n in self.pinned.items())
        if sum(self.pinned.values()) + nbytes > self.pin_limit:
            raise DriverError("cuMemHostRegister_v2 gave CUDA_ERROR_OUT_OF_MEMORY")
        self.pinned[address] = nbytes
        self.registrations += 1

    def unregister(self, address):
        nbytes = self.pinned.pop(address)
        assert any(address in mapping for mapping in ring_mappings()), "already unmapped"
        if self.fences_work:
            assert not any(0 <= source - address < nbytes for _, source, _ in self.queue)
        self.synchronize(0 if self.fences_work else None)

    def fence(self):
        mark = self.started

        def passed():
            self.asked += 1
            if self.asked % 8 == 0 and self.fences_work:
                self.synchronize(min(mark, self.completed + 2))
            return self.completed >= mark or not self.fences_work

        return passed

    def pinned_copy(self, tensor):
        return tensor.clone()

    def upload(self, tensors):
        return Upload([self.copy_async(tensor) for tensor in tensors], None, self.fence())

    def hand_over(self, upload):
        tensors, upload.tensors = upload.tensors, []
        return tensors
