"""What only a real GPU can show. Run with `pytest -m gpu`, or tools/gpu-report.sh."""

import contextlib
import itertools
import re
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from support import Calls, Numbered, intact, labels, output_of, photo

import ringload as rl
from ringload import ops
from ringload.outputs._driver import Driver

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]

LONG_KERNEL = 20_000_000  # Cycles: about 10 ms, in which the workers can fill many slots.
MODES = [{"pin_memory": True}, {"device": "cuda"}]


def loader_of(size, mode, **options):
    return rl.Loader(Numbered(size, 250_000), output="torch", num_workers=2, **mode, **options)


def assert_intact_behind_a_long_kernel(loader):
    extremes = []
    for batch in loader:
        torch.cuda._sleep(LONG_KERNEL)
        extremes.append(torch.stack(batch["x"].to("cuda", non_blocking=True).aminmax()))
        del batch
    assert torch.stack(extremes).tolist() == [[row, row] for row in range(len(loader))]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("side_stream", [False, True])
def test_checksums_behind_a_long_kernel(mode, side_stream):
    stream = torch.cuda.stream(torch.cuda.Stream()) if side_stream else contextlib.nullcontext()
    with loader_of(200, mode) as loader, stream:
        assert_intact_behind_a_long_kernel(loader)
        assert not loader.stats().to_dict()["warnings"]


def test_a_prefetchers_stream_is_fenced_although_it_is_not_current():
    stream, extremes = torch.cuda.Stream(), []
    with loader_of(200, MODES[0]) as loader:
        for batch in loader:
            with torch.cuda.stream(stream):
                torch.cuda._sleep(LONG_KERNEL)
                extremes.append(batch.pop("x").to("cuda", non_blocking=True).max())
    stream.synchronize()
    assert torch.stack(extremes).tolist() == list(range(200))


def test_tensors_are_pinned_until_close():
    with loader_of(4, MODES[0]) as loader:
        batch = next(iter(loader))
        assert batch["x"].is_pinned() and batch["label"].is_pinned()
    assert not batch["x"].is_pinned() and intact(batch)


def test_a_validation_loader_starts_after_slots_are_registered():
    with loader_of(40, MODES[0]) as training:
        batches = iter(training)
        address = next(batches)["x"].data_ptr()
        smaps = Path("/proc/self/smaps").read_text()
        flags = re.search(rf"(?ms)^{address:x}-.*?^VmFlags:(.*?)$", smaps)
        with loader_of(20, MODES[1]) as validation:
            assert_intact_behind_a_long_kernel(validation)
        assert labels(batches) == list(range(1, 40))
    # Workers map the ring themselves, so either is right. The report should say which it is.
    with contextlib.suppress(TypeError):
        print(f"don't-fork flag after registration: {'dc' in flags[1].split()}")


def test_registration_under_a_small_memlock_limit(tmp_path):
    code = """
        import resource, ringload as rl
        from support import Numbered, intact
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536))
        with rl.Loader(Numbered(640), batch_size=64, output="torch", device="cuda") as loader:
            print(all(intact({k: v.cpu() for k, v in batch.items()}) for batch in loader))
    """
    assert output_of(tmp_path, code) == "True\n"


@pytest.mark.parametrize("mode", MODES)
def test_a_kernel_runs_after_a_failed_registration(mode, monkeypatch):
    register = Driver.register
    monkeypatch.setattr(Driver, "register", lambda self, index, at, _: register(self, index, at, 0))
    with pytest.warns(UserWarning, match="Cannot pin"), loader_of(20, mode) as loader:
        assert_intact_behind_a_long_kernel(loader)


@pytest.mark.parametrize("mode", MODES)
def test_graph_capture_while_the_loader_runs(mode):
    static, graph = torch.zeros(1, 250_000, device="cuda"), torch.cuda.CUDAGraph()
    with loader_of(30, mode) as loader:
        batches = iter(loader)
        held = list(itertools.islice(batches, 5))
        with torch.cuda.graph(graph):
            held.clear()
            result = static.max() * 2
            with pytest.raises(rl.RingloadError, match="graph capture"):
                next(batches)
        for row, batch in enumerate(batches, 5):
            static.copy_(batch["x"], non_blocking=True)
            graph.replay()
            assert result.item() == 2 * row


def test_next_does_not_wait_for_the_users_stream():
    with loader_of(400, MODES[1]) as loader:
        list(loader)
        batches, behind = iter(loader), torch.cuda.Event()
        next(batches)
        torch.cuda._sleep(500 * LONG_KERNEL)
        behind.record()
        next(batches), next(batches)
        assert not behind.query()


def test_device_memory_is_flat_over_epochs():
    with loader_of(50, MODES[1]) as loader:
        used = []
        for _ in range(20):
            for batch in loader:
                batch["x"].sum().item()
            used.append(torch.cuda.memory_reserved())
    assert used[-1] <= used[3]


def test_nested_batches_and_device_ops():
    source = Calls(4, lambda i: {"image": photo(40, 30, i), "more": (i, [np.ones(2), "text"])})
    steps = [ops.Normalize((0.4, 0.5, 0.6), 0.25, dtype="bfloat16"), ops.ToCHW()]
    options = {"batch_size": 4, "output": "torch"}
    with rl.Loader(source, device="cuda:0", device_ops=steps, **options) as loader:
        (batch,) = loader
    (expected,) = rl.Loader(source, steps, **options)
    assert batch["image"].is_contiguous(memory_format=torch.channels_last)
    assert torch.allclose(batch["image"].cpu(), expected["image"], atol=0.02)
    assert batch["more"][1][0].is_cuda and batch["more"][1][1] == ["text"] * 4


def test_a_batch_staged_in_inference_mode_can_be_trained_on():
    with loader_of(8, MODES[1]) as loader:
        batches = iter(loader)
        with torch.inference_mode():
            for _ in range(4):
                next(batches)
                time.sleep(0.1)  # So that the following batch is ready, and is staged here.
        assert not next(batches)["x"].is_inference()


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_loader_on_the_second_gpu_leaves_the_first_alone(tmp_path):
    code = """
        import torch, ringload as rl
        with rl.Loader(range(8), output="torch", device="cuda:1") as loader:
            list(loader)
        print(torch._C._cuda_hasPrimaryContext(0))
    """
    assert output_of(tmp_path, code) == "False\n"


def test_sections_time_the_device_and_not_the_launch():
    torch.cuda._sleep(1000)
    torch.cuda.synchronize()
    with rl.Loader(range(4), num_workers=0) as loader:
        start = time.perf_counter()
        with loader.section("kernel"):
            torch.cuda._sleep(500_000_000)
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        (row,) = loader.stats().to_dict()["stages"]
    assert row["seconds"] == pytest.approx(seconds, rel=0.2)
