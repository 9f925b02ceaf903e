"""The lease and fence logic, against a GPU that is simulated."""

import itertools
from collections import deque

import numpy as np
import pytest
import torch
from fake_cuda import FakeCuda
from support import Calls, Numbered, intact, labels

import ringload as rl
from ringload.outputs import _cuda
from ringload.outputs._driver import Driver, DriverError

MODES = [{"pin_memory": True}, {"device": "cuda"}]


@pytest.fixture
def gpu(monkeypatch):
    fake = FakeCuda()
    monkeypatch.setattr(_cuda, "missing", lambda index: None)
    monkeypatch.setattr(_cuda, "Cuda", lambda index: fake)
    yield fake
    assert not fake.pinned


def wrong_batches(gpu, source, mode, workers=2):
    """Trains as users do, dropping each source at once, and checks what reached the device."""
    waiting, wrong = deque(), 0

    def check(keep):
        nonlocal wrong
        while len(waiting) > keep:
            number, x = waiting.popleft()
            wrong += int(x.double().sum()) != number * x.numel()

    with rl.Loader(source, output="torch", num_workers=workers, **mode) as loader:
        for number, batch in enumerate(loader):
            waiting.append((number, batch["x"] if "device" in mode else gpu.copy_async(batch["x"])))
            del batch
            check(gpu.lag)
        gpu.synchronize()
        check(0)
        assert number == len(source) - 1
    return wrong


@pytest.fixture
def minimal_ring(monkeypatch):
    monkeypatch.setattr("ringload._trainer._feed._MAX_DEPTH", 2)


@pytest.mark.parametrize("mode", MODES)
def test_10000_batches_arrive_intact_through_a_minimal_ring(gpu, minimal_ring, mode):
    assert wrong_batches(gpu, Numbered(10_000), mode) == 0
    assert 0 < gpu.registrations <= 12  # Once for each slot.


@pytest.mark.parametrize("mode", MODES)
def test_the_same_run_is_corrupted_without_the_fence(gpu, minimal_ring, mode):
    gpu.fences_work = False
    assert wrong_batches(gpu, Numbered(500), mode) > 100


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("workers", [0, 2])
def test_a_slot_that_grows_is_pinned_again(gpu, mode, workers):
    source = Calls(150, lambda i: {"x": np.full(20_000 * 6 ** (i // 50), i, np.float32)})
    assert wrong_batches(gpu, source, mode, workers) == 0


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("limit", [0, 300_000])
def test_failed_pinning_warns_once_and_stays_correct(gpu, mode, limit):
    gpu.pin_limit = limit
    with pytest.warns(UserWarning, match="Cannot pin.*OUT_OF_MEMORY") as caught:
        assert wrong_batches(gpu, Numbered(300), mode) == 0
    assert sum("Cannot pin" in str(warning.message) for warning in caught) == 1


@pytest.mark.parametrize("mode", MODES)
def test_a_slot_that_grows_after_pinning_has_failed_is_not_left_half_pinned(gpu, mode):
    gpu.pin_limit = 300_000
    source = Calls(100, lambda i: {"x": np.full(20_000 * 3 ** (i // 50), i, np.float32)})
    with pytest.warns(UserWarning, match="Cannot pin"):
        assert wrong_batches(gpu, source, mode) == 0


def test_held_batches_are_pinned_and_outlive_the_loader(gpu):
    with rl.Loader(Numbered(200), output="torch", pin_memory=True) as loader:
        batches = list(loader)
        assert gpu.is_pinned(batches[0]["x"])
        late = gpu.copy_async(batches[5]["x"])
    assert all(map(intact, batches)) and late[0, 0] == 5


def test_a_collected_loader_leaves_unpinning_to_the_next(gpu):
    loader = rl.Loader(Numbered(9), output="torch", pin_memory=True)
    batches = iter(loader)
    next(batches)
    late = gpu.copy_async(next(batches)["x"])
    del loader, batches
    assert gpu.pinned and gpu.queue
    assert wrong_batches(gpu, Numbered(50), MODES[0]) == 0 and late[0, 0] == 1


def test_a_batch_of_a_collected_loader_is_never_unpinned_under_a_copy(gpu):
    gpu.lag = 1000
    held = next(iter(rl.Loader(Numbered(9), sampler=[7], output="torch", pin_memory=True)))["x"]
    gpu.copy_async(held)
    with rl.Loader(Numbered(9), output="torch", device="cuda", steps_per_epoch=50) as other:
        batches = iter(other)
        next(batches)
        for _ in range(5):  # These come behind any fence that the other loader has set so far.
            late = gpu.copy_async(held)
        del held
        deque(batches, 0)
    assert late[0, 0] == 7


def test_copying_ahead_keeps_order_structure_and_errors(gpu):
    def sample(index):
        return {"label": 60 // (index - 5) * 0 + index, "rest": ("text", [np.datetime64(1, "D")])}

    gpu.lag = 0
    with rl.Loader(Calls(9, sample), output="torch", device="cuda:0", num_workers=2) as loader:
        for epoch in range(20):
            batches = iter(loader)
            assert labels(itertools.islice(batches, 5)) == [0, 1, 2, 3, 4]
            if epoch % 3 == 0:
                loader.set_epoch(epoch)
                continue
            with pytest.raises(rl.SampleError, match="Sample 5"):
                next(batches)
            assert labels(rest := list(batches)) == [6, 7, 8] and rest[0]["rest"][0] == ["text"]
        assert loader.stats().to_dict()["transfer_bytes"] > 0


class FakeLibrary:
    """libcuda with three devices, of which the first and the last are in use."""

    def __init__(self, old=False):
        self.old, self.calls, self.status = old, [], {}

    def __getattr__(self, name):
        if self.old and name == "cuCtxRecordEvent":
            raise AttributeError(name)

        def call(*arguments):
            self.calls.append(name)
            if name == "cuDevicePrimaryCtxGetState":
                arguments[2]._obj.value = arguments[0].value != 1
            elif name in ("cuDeviceGet", "cuDeviceGetCount", "cuEventCreate"):
                arguments[0]._obj.value = arguments[1].value if name == "cuDeviceGet" else 3
            return self.status.get(name, 0)

        return call


def test_a_fence_covers_every_device_in_use():
    library = FakeLibrary()
    driver = Driver(library)
    events = driver.fence()
    library.status["cuEventQuery"] = 600
    assert len(events) == 2 and not driver.passed(events)
    library.status.clear()
    assert driver.passed(events) and library.calls.count("cuEventDestroy_v2") == 2
    assert "cuCtxSynchronize" not in library.calls


def test_an_old_driver_synchronises_instead():
    library = FakeLibrary(old=True)
    assert Driver(library).fence() == [] and library.calls.count("cuCtxSynchronize") == 2


def test_a_failed_registration_restores_the_context():
    library = FakeLibrary()
    library.status["cuMemHostRegister_v2"] = 2
    with pytest.raises(DriverError, match="cuMemHostRegister_v2"):
        Driver(library).register(0, 4096, 4096)
    assert library.calls[-2:] == ["cuCtxPopCurrent_v2", "cuDevicePrimaryCtxRelease_v2"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_only_cuda_is_an_error():
    with pytest.raises(rl.RingloadError, match=r"device='cuda'.*GPU"):
        rl.Loader(Numbered(4), output="torch", device="cuda")
    with pytest.warns(UserWarning, match="pin_memory=True has no effect") as caught:
        loader = rl.Loader(Numbered(4), output="torch", device="cpu", pin_memory=True)
        assert labels(loader) == labels(loader) == [0, 1, 2, 3]
    assert sum("pin_memory" in str(warning.message) for warning in caught) == 1
    assert "pin_memory" in str(loader.stats())
