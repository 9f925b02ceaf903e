"""Our use of the driver: against its header, and on machines that only a simulation can offer."""

import ctypes
import importlib.util
import logging
import re
import threading
from pathlib import Path

import gpus
import numpy as np
import pytest
import torch
from fake_cuda.driver import STATUSES, Library
from fake_cuda.machine import GLOBAL, Capture, CudaError, Machine
from gpus import DEVICE, PINNED, Checksums, both_modes, on_another_thread, wait_until_unpinned
from support import Calls, Numbered, labels, output_of, ring_descriptors

import ringload as rl
from ringload._cli._doctor import doctor
from ringload.outputs import _driver, _pins
from ringload.torch import DataLoader

pytestmark = pytest.mark.slow


@pytest.fixture
def machine():
    with gpus.simulation() as simulated:
        yield simulated


def loader_of(source, mode):
    return rl.Loader(source, output="torch", num_workers=2, **mode)


def rows_of(batches):
    sums = Checksums()
    for batch in batches:
        sums.add(batch["x"])
    return sums.rows()


def rows_and_warnings(source, mode):
    with loader_of(source, mode) as loader:
        return rows_of(loader), loader.stats().warnings


@pytest.fixture(scope="module")
def headers():
    """NVIDIA's own, which come with PyPI's torch."""
    spec = importlib.util.find_spec("nvidia")
    folders = spec.submodule_search_locations if spec else []
    found = [path for folder in folders for path in Path(folder).glob("*/include/cudaTypedefs.h")]
    if not found:
        pytest.skip("this torch came without CUDA's headers")
    return found[0].with_name("cuda.h").read_text(), found[0].read_text()


C_TYPES = {
    **dict.fromkeys(["void*", "CUcontext", "CUstream", "CUevent"], ctypes.c_void_p),
    **dict.fromkeys(["int", "CUdevice", "CUresult"], ctypes.c_int),
    **dict.fromkeys(["CUstreamCaptureMode", "CUstreamCaptureStatus"], ctypes.c_int),
    "unsignedint": ctypes.c_uint,
    "size_t": ctypes.c_size_t,
    "constchar*": ctypes.c_char_p,
}


@pytest.mark.parametrize("symbol", _driver.SIGNATURES)
def test_each_call_is_as_the_header_declares_it_and_old_enough(headers, symbol):
    header, typedefs = headers
    name = symbol.removesuffix("_v2")
    renamed = re.search(rf"#define {name}\s+(\w+_v\d)\n", header)
    assert symbol == (renamed[1] if renamed else name)
    declared = re.search(rf"CUresult CUDAAPI {name}\((.*?)\);", header)[1].split(",")
    kinds = [re.sub(r"\w+$| ", "", argument) for argument in declared]
    expected = [C_TYPES.get(kind) or ctypes.POINTER(C_TYPES[kind[:-1]]) for kind in kinds]
    assert _driver.SIGNATURES[symbol] == expected
    assert max(map(int, re.findall(rf"PFN_{name}_v(\d+)\)", typedefs))) <= 10010


def test_each_constant_is_the_headers(headers):
    ours = {name: value for name, value in vars(_driver).items() if re.match("CU(DA)?_", name)}
    ours |= {f"CUDA_ERROR_{name}": value for name, value in STATUSES.items()}
    found = {
        name: re.search(rf"(?:#define {name}|{name}\s+=)\s+(\w+)", headers[0]) for name in ours
    }
    assert len(ours) > 15 and ours == {name: int(match[1], 0) for name, match in found.items()}


def test_the_simulation_punishes_a_fence_on_the_whole_context():
    machine = Machine()
    cuda, context, event = Library(machine), ctypes.c_void_p(), ctypes.c_void_p()
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    cuda.cuCtxSetCurrent(context)
    cuda.cuEventCreate(ctypes.byref(event), 0)
    with machine.collective(machine.new_stream(0)):
        assert cuda.cuCtxRecordEvent(context, event) == 0
        assert {cuda.cuEventQuery(event) for _ in range(100)} == {STATUSES["NOT_READY"]}
    assert 0 in {cuda.cuEventQuery(event) for _ in range(100)}
    for call in (lambda: cuda.cuCtxRecordEvent(context, event), lambda: cuda.cuEventQuery(event)):
        with (
            pytest.raises(CudaError, match="INVALIDATED"),
            machine.capture(machine.new_stream(0), GLOBAL),
        ):
            call()
    assert not hasattr(Library(Machine(version=12040)), "cuCtxRecordEvent")


@both_modes
@pytest.mark.parametrize("version", [11080, 12040, 13000])
def test_no_driver_makes_the_trainer_wait_for_the_whole_gpu(mode, version):
    source = Calls(90, lambda i: {"x": np.full(20_000 << i // 30, i, np.float32)})
    with gpus.simulation(version=version) as machine, loader_of(source, mode) as loader:
        sums = Checksums()
        for batch in loader:
            sums.add(batch["x"])
        del batch
        loader.close()
        assert set(machine.whole_device_waits) == {_pins.THREAD_NAME}
        assert sums.rows() == list(range(90)) and not loader.stats().warnings


def test_only_close_unpins_and_new_rings_reuse_what_old_ones_have_left(machine):
    loader = DataLoader(Numbered(20), num_workers=1, pin_memory=True)
    for _ in range(6):
        assert rows_of(loader) == rows_of(loader_of(Numbered(20), DEVICE)) == list(range(20))
        gpus.wait_for_fences()
    assert machine.pinned and not machine.calls["cuMemHostUnregister"]
    assert len(ring_descriptors()) <= 2
    loader.close()
    assert not machine.pinned and not ring_descriptors()


@both_modes
@pytest.mark.parametrize("limit", [0, 300_000])
@pytest.mark.parametrize("growth", [1, 3])
def test_failed_pinning_is_announced_once_and_stays_correct(machine, mode, limit, growth):
    machine.pin_limit = limit
    source = Calls(100, lambda i: {"x": np.full(20_000 * growth ** (i // 50), i, np.float32)})
    with pytest.warns(UserWarning, match="Cannot pin.*OUT_OF_MEMORY") as caught:
        rows, (warning,) = rows_and_warnings(source, mode)
    assert rows == list(range(100)) and "Cannot pin" in warning
    assert sum("Cannot pin" in str(warning.message) for warning in caught) == 1


@both_modes
@pytest.mark.parametrize("cause", ["ROCm", "older than CUDA 10.1", "new thread"])
def test_each_fallback_shows_in_stats_and_the_doctor(machine, monkeypatch, capsys, mode, cause):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch:
        if cause == "ROCm":
            patch.setattr(torch.version, "hip", "6.2")
        elif cause == "new thread":
            patch.setattr(threading.Thread, "start", refuse)
        else:
            machine.version = 10000
        with pytest.warns(UserWarning, match=cause):
            rows, (warning,) = rows_and_warnings(Numbered(50), mode)
        doctor()
    assert rows == list(range(50)) and cause in warning
    assert re.search(f"pinning +no: Cannot pin.*{cause}", capsys.readouterr().out)


def test_the_doctor_names_the_gpu_and_its_driver(machine, capsys):
    machine.version = 12040
    doctor()
    assert re.search(
        r"GPU +2 x Simulated, driver for CUDA 12.4\npinning +works", capsys.readouterr().out
    )


MAKERS = {
    "pinned": lambda: loader_of(Numbered(4), PINNED),
    "device": lambda: loader_of(Numbered(4), {"device": "cuda:1"}),
    "DataLoader": lambda: DataLoader(Numbered(4), num_workers=2, pin_memory=True),
    "no workers": lambda: DataLoader(Numbered(4), pin_memory=True),
}


@pytest.mark.parametrize("kind", MAKERS)
def test_cuda_is_left_alone_until_the_first_batch(machine, kind):
    loader = MAKERS[kind]()
    batches = iter(loader)
    len(loader), loader.state_dict(), loader.stats()
    assert machine.started_in is None
    assert rows_of(batches) == [0, 1, 2, 3] and machine.started_in
    loader.close()


def test_a_child_forked_after_construction_can_use_the_gpu(tmp_path):
    code = """
        import multiprocessing, gpus, ringload as rl
        from support import Numbered

        def train():
            sums = gpus.Checksums()
            with loader:
                for batch in loader:
                    sums.add(batch["x"])
            print(sums.rows())

        with gpus.simulation():
            loader = rl.Loader(Numbered(3), output="torch", device="cuda", num_workers=1)
            child = multiprocessing.get_context("fork").Process(target=train)
            child.start()
            child.join()
    """
    assert output_of(tmp_path, code) == "[0.0, 1.0, 2.0]\n"


def test_a_gpu_that_only_cuda_could_miss_is_missed_at_the_first_batch(machine, monkeypatch):
    with pytest.raises(rl.RingloadError, match=r"device='cuda:2'.*only 2 GPU"):
        loader_of(Numbered(4), {"device": "cuda:2"})
    machine.devices = 0
    monkeypatch.setattr(torch.cuda, "_device_count_nvml", lambda: -1)  # As with MIG.
    loaders = {kind: make() for kind, make in MAKERS.items()}
    assert machine.started_in is None
    with loaders.pop("device") as loader, pytest.raises(rl.RingloadError, match="finds no GPU"):
        next(iter(loader))
    for loader in loaders.values():
        with pytest.warns(UserWarning, match="pin_memory=True has no effect"):
            assert labels(loader) == [0, 1, 2, 3]
        loader.close()


def test_torch_can_still_count_gpus_without_starting_cuda():
    assert isinstance(torch.cuda._device_count_nvml(), int)


@both_modes
def test_a_rank_on_the_second_gpu_leaves_the_first_alone(machine, mode):
    """Also from a thread, whose current device is the first."""
    torch.zeros(1).to("cuda:1")
    with loader_of(Numbered(30), mode if mode is PINNED else {"device": "cuda:1"}) as loader:
        batches = on_another_thread(lambda: list(loader))
        with torch.cuda.device(1):
            assert rows_of(batches) == list(range(30))
    assert machine.contexts == {1}


def test_a_batch_is_fenced_on_each_device_that_reads_it(machine):
    sums = Checksums(), Checksums()
    with loader_of(Numbered(200), PINNED) as loader:
        for row, batch in enumerate(loader):
            sums[0].add(batch["x"].to("cuda:0", non_blocking=True))
            if row % 3 == 0:
                sums[1].add(batch["x"].to("cuda:1", non_blocking=True))
    assert sums[0].rows() == list(range(200)) and sums[1].rows() == list(range(0, 200, 3))


@pytest.mark.parametrize("ends_at_once", [False, True])
def test_a_capture_may_begin_between_any_two_calls(machine, ends_at_once):
    """The fence's event is then swallowed by the capture, and must be recorded again."""
    stream, sums, capture = torch.cuda.Stream(), Checksums(), Capture(GLOBAL, thread=0)

    def begin():
        stream.inner.capture = capture
        if ends_at_once:
            machine.before["cuStreamIsCapturing"] = end

    def end():
        stream.inner.capture = None
        assert not capture.spoiled_by

    with loader_of(Numbered(100), PINNED) as loader:
        batches = iter(loader)
        with torch.cuda.stream(stream):
            sums.add(next(batches)["x"])
        machine.before["cuEventRecord"] = begin
        held = [next(batches) for _ in range(30)]
        assert not machine.before and (ends_at_once or end() is None)
        assert sums.rows() + rows_of([*held, *batches]) == list(range(100))


def test_a_broken_context_raises_in_next_and_does_not_hang_close(machine, monkeypatch, caplog):
    def broken(event):
        raise CudaError("ILLEGAL_ADDRESS")

    monkeypatch.setattr(_pins, "_all", set())
    with caplog.at_level(logging.WARNING), loader_of(Numbered(100), PINNED) as loader:
        monkeypatch.setattr(machine, "query", broken)
        with pytest.raises(RuntimeError, match="cuEventQuery gave CUDA_ERROR_ILLEGAL_ADDRESS"):
            rows_of(loader)
    wait_until_unpinned()
    assert "stays pinned" in caplog.text and machine.pinned
    torch.cuda.synchronize()  # The slots are still mapped, or this would crash.
    for table in (machine.pinned, machine.events, _pins._all):
        table.clear()


@both_modes
def test_a_program_ends_although_its_gpu_is_blocked(tmp_path, mode):
    code = f"""
        import fake_cuda, pytest, torch, ringload as rl
        from support import Numbered

        machine = fake_cuda.install(pytest.MonkeyPatch())
        blocked = machine.collective(torch.cuda.Stream().inner)
        blocked.__enter__()
        loader = rl.Loader(Numbered(9), output="torch", num_workers=1, **{mode})
        print(sum(1 for batch in loader))
    """
    assert output_of(tmp_path, code) == "9\n"


def test_record_stream_explains_what_it_takes(machine):
    with pytest.raises(TypeError, match="ExternalStream"):
        loader_of(Numbered(1), PINNED).record_stream(1234)
    with pytest.raises(ValueError, match="on its tensors"):
        loader_of(Numbered(1), DEVICE).record_stream(torch.cuda.Stream())


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_only_cuda_is_an_error():
    with pytest.raises(rl.RingloadError, match=r"device='cuda'.*GPU"):
        rl.Loader(Numbered(4), output="torch", device="cuda")
    with pytest.warns(UserWarning, match="pin_memory=True has no effect") as caught:
        loader = rl.Loader(Numbered(4), output="torch", device="cpu", pin_memory=True)
        assert labels(loader) == labels(loader) == [0, 1, 2, 3]
    assert sum("pin_memory" in str(warning.message) for warning in caught) == 1
    assert "pin_memory" in str(loader.stats())
