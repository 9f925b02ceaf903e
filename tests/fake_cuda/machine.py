"""Devices, streams, events, pinned memory and graph capture.

A copy from pinned memory keeps only its source's address, and reads it when it runs. Work runs as
late as it may: when it is `lag` steps old, or someone has waited for it or asked after it often.
"""

import contextlib
import ctypes
import itertools
import os
import threading
from collections import Counter, deque
from dataclasses import dataclass, field

from support import ring_mappings

GLOBAL, THREAD_LOCAL, RELAXED = range(3)


class CudaError(RuntimeError):
    """Its argument is the name of the status, without CUDA_ERROR_."""


@dataclass(eq=False)
class Step:
    action: object = None
    ready: object = None
    """If set, the stream stands still until this returns True."""
    source: range = range(0)
    done: bool = False


@dataclass(eq=False)
class Capture:
    mode: int
    thread: int = field(default_factory=threading.get_ident)
    spoiled_by: str = ""


@dataclass(eq=False)
class Stream:
    device: int
    handle: int
    steps: deque = field(default_factory=deque)
    capture: Capture | None = None
    asked: int = 0


@dataclass(eq=False)
class Event:
    marks: list = field(default_factory=list)
    """A stream and the step to wait for, for each stream that it covers."""
    capture: Capture | None = None


class PerThread(threading.local):
    def __init__(self):
        self.device, self.context, self.streams, self.capture_mode = 0, None, {}, GLOBAL


class Machine:
    def __init__(self, devices=2, version=13000, lag=40):
        self.devices, self.version, self.lag = devices, version, lag
        self.started_in, self.contexts = None, set()
        self.pinned, self.pin_limit = {}, 1 << 40
        self.streams, self.events, self.handles = {}, {}, itertools.count(1000)
        self.reserved, self.calls = {}, Counter()
        self.whole_device_waits = []
        """The name of each thread that has waited for all streams."""
        self.faults = []
        """What would have been undefined behaviour. A test ends with none."""
        self.thread, self.changed = PerThread(), threading.Condition(threading.RLock())
        self.unpinning = False
        """As on a real driver, all that other threads queue, allocate or pin then waits."""
        self.before = {}
        """By the name of a driver call: what another thread does just before it."""
        for device in range(devices):
            self.streams[device, 0] = Stream(device, 0)

    def start(self):
        if self.started_in not in (None, os.getpid()):
            raise CudaError("NOT_INITIALIZED")
        self.started_in = os.getpid()

    def new_stream(self, device):
        self.contexts.add(device)
        stream = Stream(device, next(self.handles))
        self.streams[device, stream.handle] = stream
        return stream

    def current_stream(self, device):
        return self.thread.streams.get(device, self.streams[device, 0])

    def wait_for_unpinning(self):
        with self.changed:
            while self.unpinning:
                self.changed.wait(0.01)

    def queue(self, stream, step):
        with self.changed:
            self.wait_for_unpinning()
            self.contexts.add(stream.device)
            if not stream.capture:
                stream.steps.append(step)
                self.run(stream, len(stream.steps) - self.lag)

    def run(self, stream, steps):
        with self.changed:
            for _ in range(min(steps, len(stream.steps))):
                step = stream.steps[0]
                if step.ready and not step.ready():
                    return
                if step.action:
                    step.action()
                stream.steps.popleft().done = True

    def finish(self, streams):
        """Block like the driver: there is no timeout. The test's deadline ends a deadlock."""
        with self.changed:
            event = Event([(stream, stream.steps[-1]) for stream in streams if stream.steps])
            while not self.reach(event):
                self.changed.wait(0.05)

    def reach(self, event):
        for stream, step in event.marks:
            if not step.done:
                self.run(stream, stream.steps.index(step) + 1)
        return all(step.done for _, step in event.marks)

    def streams_of(self, device):
        return [stream for stream in list(self.streams.values()) if stream.device == device]

    def synchronize(self, device):
        self.refuse_during_capture("a device's synchronisation", self.streams_of(device))
        self.whole_device_waits.append(threading.current_thread().name)
        self.finish(self.streams_of(device))

    def record(self, event, streams):
        with self.changed:
            event.marks, event.capture = [], streams[0].capture
            for stream in streams:
                event.marks.append((stream, Step()))
                self.queue(stream, event.marks[-1][1])

    def query(self, event):
        with self.changed:
            self.unsafe_call("an event's query")
            if event.capture:
                event.capture.spoiled_by = "the query of a captured event"
                raise CudaError("CAPTURED_EVENT")
            for stream, step in event.marks:
                stream.asked += not step.done
                if stream.asked >= 8:
                    stream.asked = 0
                    self.run(stream, 2)
            return all(step.done for _, step in event.marks)

    def wait_event(self, stream, event):
        marked = Event(event.marks)
        self.queue(stream, Step(ready=lambda: self.reach(marked)))

    def is_pinned(self, address):
        return any(0 <= address - start < size for start, size in list(self.pinned.items()))

    def copy(self, stream, target, address, nbytes):
        if not self.is_pinned(address + nbytes - 1):
            raise CudaError("INVALID_VALUE")
        step = Step(lambda: ctypes.memmove(target.data_ptr(), address, nbytes))
        step.source = range(address, address + nbytes)
        self.queue(stream, step)

    def register(self, address, nbytes):
        with self.changed:
            self.wait_for_unpinning()
            self.unsafe_call("pinning")
            if not nbytes or address % 4096 or nbytes % 4096:
                raise CudaError("INVALID_VALUE")
            if any(
                address < at + size and at < address + nbytes for at, size in self.pinned.items()
            ):
                raise CudaError("HOST_MEMORY_ALREADY_REGISTERED")
            if sum(self.pinned.values()) + nbytes > self.pin_limit:
                raise CudaError("OUT_OF_MEMORY")
            self.pinned[address] = nbytes

    def unregister(self, address):
        with self.changed:
            self.unsafe_call("unpinning")
            if address not in self.pinned:
                raise CudaError("HOST_MEMORY_NOT_REGISTERED")
            if not any(address in mapping for mapping in ring_mappings()):
                self.faults.append("memory was unmapped while pinned")
            steps = [step for stream in self.streams.values() for step in stream.steps]
            if any(0 <= step.source.start - address < self.pinned[address] for step in steps):
                self.faults.append("memory was unpinned under a copy")
            self.whole_device_waits.append(threading.current_thread().name)
            self.unpinning = True
            self.finish(list(self.streams.values()))
            self.unpinning = False
            del self.pinned[address]

    def allocate(self, device, nbytes):
        """As in torch's allocator, what one stream has freed is of no use to another."""
        self.wait_for_unpinning()
        self.unsafe_call("an allocation")
        self.contexts.add(device)
        stream = self.current_stream(device)
        self.reserved[stream] = max(self.reserved.get(stream, 0), nbytes)

    def refuse_during_capture(self, what, streams):
        captures = [stream.capture for stream in streams if stream.capture]
        for capture in captures:
            capture.spoiled_by = what
        if captures:
            raise CudaError("STREAM_CAPTURE_UNSUPPORTED")

    def unsafe_call(self, what):
        """The rules given for cuThreadExchangeStreamCaptureMode."""
        mode = self.thread.capture_mode

        def forbids(capture):
            if capture.thread == threading.get_ident():
                return RELAXED not in (mode, capture.mode)
            return mode == capture.mode == GLOBAL

        streams = list(self.streams.values())
        self.refuse_during_capture(what, [s for s in streams if s.capture and forbids(s.capture)])

    @contextlib.contextmanager
    def collective(self, stream):
        """The stream waits for another rank, which arrives when the block ends."""
        arrived = threading.Event()
        self.queue(stream, Step(ready=arrived.is_set))
        try:
            yield
        finally:
            arrived.set()

    @contextlib.contextmanager
    def capture(self, stream, mode):
        capture = stream.capture = Capture(mode)
        try:
            yield
        finally:
            stream.capture = None
        if capture.spoiled_by:
            raise CudaError(f"STREAM_CAPTURE_INVALIDATED by {capture.spoiled_by}")
