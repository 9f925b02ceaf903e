"""A real GPU and a simulated one behind the same few methods, so that one test serves both."""

import contextlib
import faulthandler
import functools
import gc
import sys
import threading

import fake_cuda
import pytest
import torch
from fake_cuda.machine import GLOBAL, THREAD_LOCAL
from support import unpinning_threads

from ringload.outputs import _cuda, _driver, _pins

PINNED, DEVICE = {"pin_memory": True}, {"device": "cuda"}
both_modes = pytest.mark.parametrize("mode", [PINNED, DEVICE], ids=["pinned", "device"])


class Simulated:
    MANY_BATCHES = 2_000

    def __init__(self, machine):
        self.machine = machine

    def delay(self):
        """Its streams are always as far behind as they may be."""

    def collective(self, stream):
        return self.machine.collective(stream.inner)

    @contextlib.contextmanager
    def capture(self, mode, stream):
        modes = {"global": GLOBAL, "thread_local": THREAD_LOCAL}
        with torch.cuda.stream(stream), self.machine.capture(stream.inner, modes[mode]):
            yield


class Real:
    MANY_BATCHES = 10_000
    COLLECTIVE_S = 6

    def __init__(self):
        # Loading a kernel may wait for the GPU, so all that the tests use are loaded here.
        self._counter = torch.zeros(1, device="cuda").add_(1)
        torch.zeros(1, 20_000, device="cuda").sum(dtype=torch.float64)
        self.delay()

    @staticmethod
    @functools.cache
    def _cycles_per_second():
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        for _ in range(2):  # The first kernel also wakes the GPU up.
            start.record()
            torch.cuda._sleep(200_000_000)
            end.record()
            end.synchronize()
        return 200_000_000 * 1000 / start.elapsed_time(end)

    def delay(self, seconds=0.001):
        """Hold the current stream up, for long enough that a worker can refill a slot."""
        torch.cuda._sleep(int(seconds * self._cycles_per_second()))

    @contextlib.contextmanager
    def collective(self, stream):
        """Like NCCL's, this kernel spins while it waits. The block must end before it does."""
        behind = torch.cuda.Event()
        with torch.cuda.stream(stream):
            self.delay(self.COLLECTIVE_S)
            behind.record()
        # This shows which call waits, if one does.
        faulthandler.dump_traceback_later(self.COLLECTIVE_S - 1, file=sys.__stderr__)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()
        assert not behind.query(), "something waited for the blocked stream"

    @contextlib.contextmanager
    def capture(self, mode, stream):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode=mode):
            self._counter.add_(1)
            yield
            self._counter.add_(1)
        before = self._counter.item()
        graph.replay()
        assert self._counter.item() == before + 2


_of_failed_tests = set()


def wait_for_fences():
    """A failed test's traceback keeps its batches, which must not fail the tests after it."""
    threads = set(unpinning_threads()) - _of_failed_tests
    _of_failed_tests.update(threads)
    for thread in threads:
        thread.join(0.05)
        if thread.is_alive():
            gc.collect()
            thread.join(5)
        assert not thread.is_alive(), "a batch or a copy still uses pinned memory"


def wait_until_unpinned():
    """As the next `close()` would."""
    wait_for_fences()
    assert _pins.unpin_left(5)


@contextlib.contextmanager
def simulation(**options):
    """A machine whose CUDA has not been started. It must end with nothing pinned."""
    with pytest.MonkeyPatch.context() as patch:
        machine = fake_cuda.install(patch, **options)
        patch.setattr(_cuda, "_copy_streams", {})
        patch.setattr(_driver, "started", functools.cache(_driver.started.__wrapped__))
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # Waking a pool of threads takes longer than the work here.
        try:
            yield machine
        finally:
            torch.set_num_threads(threads)
        wait_until_unpinned()
        assert (machine.faults, machine.pinned, machine.events) == ([], {}, {})
        assert (machine.thread.capture_mode, machine.thread.context) == (GLOBAL, None)


@contextlib.contextmanager
def simulated():
    with simulation() as machine:
        yield Simulated(machine)


@contextlib.contextmanager
def real():
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    yield Real()
    torch.cuda.synchronize()
    wait_until_unpinned()


def copy_stream():
    """The one that `device="cuda"` copies on."""
    return _cuda.Gpu(None).copy_stream()


class Checksums:
    """Sums, made on the GPU, of rows that are each filled with their number."""

    def __init__(self):
        self._sums = []

    def add(self, x):
        """Copy it on the current stream as users do, if it is not there yet, and keep nothing."""
        on_gpu = x if x.is_cuda else x.to("cuda", non_blocking=True)
        self._sums.append((on_gpu.sum(dtype=torch.float64), on_gpu.numel()))

    def rows(self):
        torch.cuda.synchronize()
        return [total.item() / count for total, count in self._sums]


def on_another_thread(function):
    """Its result, or its exception."""
    outcome = []

    def run():
        try:
            outcome.append((function(), None))
        except Exception as error:
            outcome.append((None, error))

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join()
    result, error = outcome.pop()
    if error:
        raise error
    return result
