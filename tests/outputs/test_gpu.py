"""What only a real GPU can show. Run with `pytest -m gpu`, or from the GPU kit."""

import contextlib
import re
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from gpus import DEVICE, PINNED, Checksums, both_modes
from support import Calls, Numbered, labels, output_of, photo

import ringload as rl
from ringload import ops
from ringload.outputs._driver import Driver

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]

LONG_KERNEL = 20_000_000  # Cycles: about 10 ms, in which the workers can fill many slots.


def loader_of(size, mode, **options):
    return rl.Loader(Numbered(size, 250_000), output="torch", num_workers=2, **mode, **options)


def assert_intact_behind_a_long_kernel(loader):
    sums = Checksums()
    for batch in loader:
        torch.cuda._sleep(LONG_KERNEL)
        sums.add(batch["x"])
        del batch
    assert sums.rows() == list(range(len(loader)))


def test_a_validation_loader_starts_after_slots_are_registered():
    with loader_of(40, PINNED) as training:
        batches = iter(training)
        address = next(batches)["x"].data_ptr()
        smaps = Path("/proc/self/smaps").read_text()
        flags = re.search(rf"(?ms)^{address:x}-.*?^VmFlags:(.*?)$", smaps)
        with loader_of(20, DEVICE) as validation:
            assert_intact_behind_a_long_kernel(validation)
        assert labels(batches) == list(range(1, 40))
    # Workers map the ring themselves, so either is right. The report should say which it is.
    with contextlib.suppress(TypeError):
        print(f"don't-fork flag after registration: {'dc' in flags[1].split()}")


def test_batches_are_intact_under_a_small_memlock_limit(tmp_path):
    code = """
        import resource, ringload as rl
        from support import Numbered, intact
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536))
        with rl.Loader(Numbered(640), batch_size=64, output="torch", device="cuda") as loader:
            print(all(intact({k: v.cpu() for k, v in batch.items()}) for batch in loader))
            print(loader.stats().warnings)
    """
    intact, warnings = output_of(tmp_path, code).splitlines()
    print(f"warnings under the limit, which does not bind root: {warnings}")
    assert intact == "True"


@both_modes
def test_a_kernel_runs_after_a_failed_registration(mode, monkeypatch):
    register = Driver.register
    monkeypatch.setattr(Driver, "register", lambda self, index, at, _: register(self, index, at, 0))
    with pytest.warns(UserWarning, match="Cannot pin"), loader_of(20, mode) as loader:
        assert_intact_behind_a_long_kernel(loader)


@both_modes
def test_a_child_forked_after_construction_can_use_the_gpu(tmp_path, mode):
    code = f"""
        import os, torch, ringload as rl, ringload.torch
        loader = rl.Loader(range(4), output="torch", num_workers=1, **{mode})
        iter(ringload.torch.DataLoader(range(4), num_workers=1, pin_memory=True))
        if not os.fork():
            print(sum(batch.cuda() for batch in loader).item())
            os._exit(0)
        os.wait()
    """
    assert output_of(tmp_path, code) == "6\n"


def test_compiled_code_may_copy_a_pinned_batch():
    step = torch.compile(lambda x: x.to("cuda", non_blocking=True).max(), backend="aot_eager")
    found = []
    with loader_of(60, PINNED) as loader:
        for batch in loader:
            torch.cuda._sleep(LONG_KERNEL)
            found.append(step(batch["x"]))
    assert torch.stack(found).tolist() == list(range(60))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@both_modes
def test_a_rank_takes_batches_while_nccl_waits_for_it_to(tmp_path, mode):
    code = f"""
        import sys, gpus, torch, torch.distributed as dist, ringload as rl
        from support import Numbered

        def rank(number):
            torch.cuda.set_device(number)
            store = dist.FileStore(sys.argv[1], 2)
            dist.init_process_group("nccl", store=store, rank=number, world_size=2)
            total, sums = torch.ones(1, device="cuda"), gpus.Checksums()
            dist.all_reduce(total)
            gpus.Real()
            if number:
                store.wait(["taken"])
            pending = dist.all_reduce(total, async_op=True)
            if not number:
                loader = rl.Loader(Numbered(99), output="torch", world_size=1, **{mode})
                for batch in loader:
                    sums.add(batch["x"])
                store.set("taken", "yes")
                print(sums.rows() == list(range(99)), loader.stats().warnings)
            pending.wait()
            dist.destroy_process_group()

        if __name__ == "__main__":
            torch.multiprocessing.start_processes(rank, nprocs=2, daemon=False)
    """
    assert output_of(tmp_path, code, tmp_path / "store") == "True []\n"


def test_next_does_not_wait_for_the_users_stream():
    with loader_of(400, DEVICE) as loader:
        list(loader)
        batches, behind = iter(loader), torch.cuda.Event()
        next(batches)
        torch.cuda._sleep(200 * LONG_KERNEL)
        behind.record()
        next(batches), next(batches)
        assert not behind.query()
        torch.cuda.synchronize()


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
    with loader_of(8, DEVICE) as loader:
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
