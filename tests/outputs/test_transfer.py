"""No copy reads a slot that has been reused. Each test runs on a simulated and on a real GPU."""

import copy
import ctypes
import itertools
import pickle
import time
import warnings
from collections import deque

import numpy as np
import pytest
import torch
from gpus import DEVICE, PINNED, Checksums, both_modes, copy_stream, wait_until_unpinned
from support import Calls, Numbered, in_ring, intact, labels, unpinning_threads

import ringload as rl
from ringload.outputs._fence import Fence
from ringload.torch import DataLoader

pytestmark = pytest.mark.slow


class Tagged(torch.Tensor):
    pass


@pytest.fixture
def minimal_ring(monkeypatch):
    monkeypatch.setattr("ringload._runtime._tuner._MAX_DEPTH", 2)


def loader_of(source, mode, workers=2, **options):
    return rl.Loader(source, **{"output": "torch", "num_workers": workers, **mode, **options})


def rows_behind_a_delay(gpu, loader, stream=None, read=lambda batch: batch["x"]):
    """Train as users do, dropping each batch at once. The stream is never current in `next()`."""
    stream, sums = stream or torch.cuda.current_stream(), Checksums()
    with loader:
        for batch in loader:
            with torch.cuda.stream(stream):
                gpu.delay()
                sums.add(read(batch))
            del batch
    return sums.rows()


def rows_of_a_delayed_upload(gpu, loader):
    sums = Checksums()
    with loader:
        for batch in loader:
            sums.add(batch["x"])
            with torch.cuda.stream(copy_stream()):
                gpu.delay()
    return sums.rows()


ROUTES = {
    "current stream": (PINNED, rows_behind_a_delay),
    "side stream": (PINNED, lambda gpu, it: rows_behind_a_delay(gpu, it, torch.cuda.Stream())),
    "device": (DEVICE, rows_of_a_delayed_upload),
}


@pytest.mark.parametrize("route", ROUTES)
def test_thousands_of_batches_arrive_intact_through_a_minimal_ring(gpu, minimal_ring, route):
    mode, rows = ROUTES[route]
    loader = loader_of(Numbered(gpu.MANY_BATCHES), mode)
    assert rows(gpu, loader) == list(range(gpu.MANY_BATCHES))
    assert loader.stats().slots <= 12 and not loader.stats().warnings


@pytest.mark.parametrize("route", ROUTES)
def test_the_same_run_is_corrupted_without_the_fence(gpu, minimal_ring, monkeypatch, route):
    mode, rows = ROUTES[route]
    passed = Fence.passed

    def only_when_closing(fence):
        return passed(fence) if loader._coordinator.executor.closed else True

    monkeypatch.setattr(Fence, "passed", only_when_closing)
    loader = loader_of(Numbered(500), mode)
    monkeypatch.setattr(
        loader, "close", lambda: (torch.cuda.synchronize(), rl.Loader.close(loader))
    )
    assert sum(found != row for row, found in enumerate(rows(gpu, loader))) > 50


def _into(target_like, x):
    return torch.empty_like(target_like, device="cuda").copy_(x, non_blocking=True)


READS = {
    "cuda": lambda x: x.cuda(non_blocking=True),
    "copy_": lambda x: _into(torch.empty(x.shape), x),
    "views": lambda x: x[0].view(100, -1).detach()[10:].data,
    "split": lambda x: torch.split(x, 10_000, dim=1)[1][0],
    "in place": lambda x: x.mul_(1).contiguous().pin_memory(),
    "numpy": lambda x: torch.from_numpy(x.numpy()),
    "asarray": lambda x: torch.from_numpy(np.asarray(x[0, 5:])),
    "dlpack": lambda x: torch.from_dlpack(x),
    "subclass": lambda x: x.as_subclass(Tagged).as_subclass(torch.Tensor),
    "shallow copy": copy.copy,
}


@pytest.mark.parametrize("read", READS)
def test_a_side_stream_needs_no_call_however_the_tensor_gets_there(gpu, minimal_ring, read):
    loader, stream = loader_of(Numbered(200), PINNED), torch.cuda.Stream()
    rows = rows_behind_a_delay(gpu, loader, stream, lambda batch: READS[read](batch["x"]))
    assert rows == list(range(200))


def test_a_batch_may_be_read_on_several_streams(gpu, minimal_ring):
    streams, sums = [torch.cuda.Stream() for _ in range(3)], [Checksums() for _ in range(3)]
    with loader_of(Numbered(300), PINNED) as loader:
        for row, batch in enumerate(loader):
            for number, stream in enumerate(streams):
                if row % (number + 1) == 0:  # So each is behind by another number of batches.
                    with torch.cuda.stream(stream):
                        gpu.delay()
                        sums[number].add(batch["x"])
    assert [each.rows() for each in sums] == [list(range(0, 300, step)) for step in (1, 2, 3)]


def by_address(batch):
    """As an extension reads it."""
    x = batch["x"]
    memory = (ctypes.c_char * x.nbytes).from_address(x.data_ptr())
    return torch.frombuffer(memory, dtype=x.dtype)


@pytest.mark.parametrize("on_default", [False, True])
def test_a_hidden_copy_needs_no_call_on_the_usual_streams(gpu, minimal_ring, on_default):
    default, other = torch.cuda.current_stream(), torch.cuda.Stream()
    with torch.cuda.stream(other):
        loader = loader_of(Numbered(200), PINNED)
        rows = rows_behind_a_delay(gpu, loader, default if on_default else other, by_address)
    assert rows == list(range(200))


@pytest.mark.parametrize("kind", ["torch", "numpy", "DataLoader"])
def test_a_hidden_copy_on_another_stream_is_safe_after_one_call(gpu, minimal_ring, kind):
    stream, read = torch.cuda.Stream(), by_address
    if kind == "DataLoader":
        loader = DataLoader(Numbered(200), num_workers=2, pin_memory=True)
    else:
        loader = loader_of(Numbered(200), PINNED, output=kind)
    if kind == "numpy":
        read = lambda batch: torch.from_numpy(batch["x"])  # noqa: E731
    loader.record_stream(stream)
    if kind == "DataLoader":
        loader.close()  # It starts afresh, and remembers.
    sums = Checksums()
    for batch in loader:
        with torch.cuda.stream(stream):
            gpu.delay()
            sums.add(read(batch))
    loader.close()
    assert sums.rows() == list(range(200)) and not loader.stats().warnings


def test_pinned_numpy_arrays_come_with_one_warning(gpu, minimal_ring):
    loader = loader_of(Numbered(200), PINNED, output="numpy")
    with pytest.warns(UserWarning, match="record_stream") as caught:
        rows = rows_behind_a_delay(gpu, loader, read=lambda batch: torch.from_numpy(batch["x"]))
    assert rows == list(range(200)) and len(loader.stats().warnings) == 1
    assert sum("record_stream" in str(warning.message) for warning in caught) == 1


@pytest.mark.parametrize("kind", ["subclass", "parameter", "array", "channels last"])
def test_whatever_a_collate_fn_returns_is_safe_on_a_side_stream(gpu, minimal_ring, kind):
    make = {
        "subclass": lambda x: torch.from_numpy(x).as_subclass(Tagged),
        "parameter": lambda x: torch.nn.Parameter(torch.from_numpy(x)),
        "array": lambda x: x,
        "channels last": lambda x: torch.from_numpy(x).view(1, 50, 100, 4).permute(0, 3, 1, 2),
    }[kind]
    stream, sums = torch.cuda.Stream(), Checksums()
    loader = DataLoader(
        Numbered(200), num_workers=2, pin_memory=True, collate_fn=lambda rows: [make(rows[0]["x"])]
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for (x,) in loader:
            assert kind == "channels last" or type(x) is type(make(np.zeros(1, np.float32)))
            x = torch.from_numpy(x) if kind == "array" else x.detach()
            assert x.is_pinned() == (kind != "array")
            with torch.cuda.stream(stream):
                gpu.delay()
                sums.add(x)
    loader.close()
    assert sums.rows() == list(range(200))
    copies = kind in ("subclass", "parameter")
    assert sum("ToPureTensor" in str(warning.message) for warning in caught) == copies
    assert len(loader.stats().warnings) == copies


@both_modes
@pytest.mark.parametrize("workers", [0, 2])
def test_a_slot_that_grows_is_pinned_again(gpu, mode, workers):
    source = Calls(150, lambda i: {"x": np.full(20_000 * 6 ** (i // 50), i, np.float32)})

    def read(batch):
        assert batch["x"].is_cuda or batch["x"].is_pinned()
        return batch["x"]

    assert rows_behind_a_delay(gpu, loader_of(source, mode, workers), read=read) == [*range(150)]


def test_held_batches_stay_pinned_for_as_long_as_they_live(gpu):
    sums = Checksums()
    with loader_of(Numbered(200), PINNED) as loader:
        batches = list(loader)
    assert all(map(intact, batches)) and in_ring(batches[0]["x"]) and not in_ring(batches[-1]["x"])
    assert all(field.is_pinned() for batch in batches for field in batch.values())
    with torch.cuda.stream(torch.cuda.Stream()):
        while batches:
            gpu.delay()
            sums.add(batches.pop(0)["x"])
    wait_until_unpinned()
    assert sums.rows() == list(range(200))


def test_a_collected_loader_keeps_its_slots_until_its_copies_have_run(gpu):
    batches, sums = iter(loader_of(Numbered(9), PINNED)), Checksums()
    for _ in range(3):
        gpu.delay()
        sums.add(next(batches)["x"])
    assert unpinning_threads()
    del batches
    wait_until_unpinned()
    assert sums.rows() == [0, 1, 2]


@both_modes
def test_rings_that_inherit_pinned_memory_give_their_own_rows(gpu, mode):
    """A pin on pages that the file no longer has would give the GPU an earlier ring's rows."""
    held = []
    for number, size in enumerate([20_000, 90_000, 30_000, 400_000, 20_000, 400_000]):
        source = Calls(12, lambda i, n=number, size=size: {"x": np.full(size, 100 * n + i, "f4")})
        sums = Checksums()
        for batch in loader_of(source, mode, workers=number % 3):
            gpu.delay()
            sums.add(batch["x"])
        held += [(batch["x"], 100 * number + 11)] * (number % 2)
        del batch
        assert sums.rows() == list(range(100 * number, 100 * number + 12))
        time.sleep(0.05)  # Its fences pass.
    assert all(x.sum(dtype=torch.float64).item() == row * x.numel() for x, row in held)


def test_device_memory_is_flat_over_many_rings(gpu):
    reserved = []
    for _ in range(8):
        with loader_of(Numbered(12, 1 << 19), DEVICE) as loader:
            for batch in loader:
                batch["x"].sum(dtype=torch.float64).item()
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] <= reserved[3]


def test_copying_ahead_keeps_order_structure_and_errors(gpu):
    def sample(index):
        return {"label": 60 // (index - 5) * 0 + index, "rest": ("text", [np.datetime64(1, "D")])}

    def on_host(batches):
        return labels({"label": batch["label"].cpu()} for batch in batches)

    with loader_of(Calls(9, sample), {"device": "cuda:0"}) as loader:
        for epoch in range(20):
            batches = iter(loader)
            assert on_host(itertools.islice(batches, 5)) == [0, 1, 2, 3, 4]
            if epoch % 3 == 0:
                loader.set_epoch(epoch)
                continue
            with pytest.raises(rl.SampleError, match="Sample 5"):
                next(batches)
            assert on_host(rest := list(batches)) == [6, 7, 8] and rest[0]["rest"][0] == ["text"]
        assert loader.stats().to_dict()["transfer_bytes"] > 0


@both_modes
def test_a_loader_in_use_can_be_pickled(gpu, mode):
    with loader_of(Numbered(20), mode) as loader:
        deque(loader, 0)
        twin = pickle.loads(pickle.dumps(loader))
    assert rows_behind_a_delay(gpu, twin) == list(range(20))
