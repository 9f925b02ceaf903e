"""Workers die in every stage, hang, or cannot start."""

import ctypes
import itertools
import logging
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import (
    Calls,
    Numbered,
    all_workers,
    intact,
    labels,
    output_of,
    ring_bytes,
    same,
    wait_until,
)

import ringload as rl
from ringload import ops

pytestmark = pytest.mark.filterwarnings("ignore:Worker .* take over")


def once(flag, number):
    """An op that kills the first worker to call it for the fourth time."""
    calls = itertools.count()

    def die(value):
        if next(calls) == 3 and not flag.exists():
            flag.touch()
            os.kill(os.getpid(), number)
        return value

    return die


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV, signal.SIGTERM])
@pytest.mark.parametrize("place", ["read", "op", "collate_fn", "batch op", "iterable"])
@pytest.mark.slow
def test_a_death_anywhere_changes_no_batch(tmp_path, place, number):
    def epochs(die):
        def at(here):
            return die if place == here else lambda value: value

        source = Calls(40, at("read"))
        if place == "iterable":
            source = lambda: map(die, range(40))  # noqa: E731
        options = {"batch_size": 2, "shuffle": True, "num_workers": 2}
        steps = [at("op"), lambda x: np.random.random(2) + x]
        collate = at("collate_fn") if place == "collate_fn" else None
        with rl.Loader(
            source, steps, collate_fn=collate, batch_ops=[at("batch op")], **options
        ) as it:
            return [list(it), list(it)]

    with pytest.warns(RuntimeWarning, match=f"signal {int(number)}.*no sample is lost"):
        disturbed = epochs(once(tmp_path / "died", number))
    assert same(disturbed, epochs(lambda value: value))


def test_the_death_of_an_idle_worker_is_noticed_although_no_batch_waits_for_it():
    with rl.Loader(range(10**6), batch_size=2, num_workers=2) as loader:
        got = [next(batches := iter(loader))]
        victim = all_workers(2)[0]
        wait_until(lambda: victim.status() == psutil.STATUS_SLEEPING)
        victim.kill()
        with pytest.warns(RuntimeWarning, match="killed") as caught:
            wait_until(lambda: got.append(next(batches)) or len(caught))
        assert victim not in all_workers(2)
    assert np.concatenate(got).tolist() == list(range(2 * len(got)))


def test_idle_spawned_workers_are_replaced_and_held_batches_stay():
    with rl.Loader(Numbered(400), num_workers=2, start_method="spawn") as loader:
        batches = iter(loader)
        held = [next(batches) for _ in range(3)]
        for worker in all_workers(2):
            worker.kill()
        with pytest.warns(RuntimeWarning):
            assert labels(batches) == list(range(3, 400))
        assert all(map(intact, held)) and loader.stats().to_dict()["samples"] == 400


def crash_on_6(sample):
    return ctypes.string_at(0) if np.all(sample == 6) else sample


def test_a_killer_sample_is_named_and_the_run_goes_on():
    with rl.Loader(range(12), [crash_on_6], batch_size=2, num_workers=2) as loader:
        batches = iter(loader)
        assert [next(batches)[0] for _ in range(3)] == [0, 2, 4]
        with pytest.raises(rl.SampleError, match=r"(?s)Sample 6 .*kills.*crash_on_6") as caught:
            next(batches)
        assert caught.value.index == 6 and "string_at" in str(caught.value)
        assert [batch[0] for batch in batches] == [8, 10] and all_workers(2)


def test_a_killer_sample_can_be_skipped_by_its_key():
    source = {str(n): n for n in range(12)}
    options = {"sampler": list(source), "batch_size": 4, "num_workers": 2, "on_error": "skip"}
    with rl.Loader(source, [crash_on_6], **options) as loader:
        for _ in range(2):
            assert np.concatenate(list(loader)).tolist() == [n for n in range(12) if n != 6]
        assert len(loader.errors) == 1


def test_a_sample_that_dies_only_in_company_is_not_blamed():
    def needs_all_the_memory(index):
        if index == 6:
            time.sleep(0.1)
            if len(psutil.Process().parent().children()) > alone:
                os.kill(os.getpid(), signal.SIGKILL)
        return index

    alone = len(psutil.Process().children()) + 1
    with rl.Loader(Calls(12, needs_all_the_memory), sampler=range(12), num_workers=3) as loader:
        assert np.concatenate(list(loader)).tolist() == list(range(12))


def test_a_batch_that_kills_is_named():
    loader = rl.Loader(range(9), batch_ops=[crash_on_6], num_workers=2)
    with loader, pytest.raises(rl.SampleError, match=r"batch that starts with sample 6.*kills"):
        list(loader)


@pytest.mark.parametrize(
    ("start", "message"),
    [(lambda _: os._exit(3), "could not start"), (lambda _: os.abort(), r"keep dying.*MiB")],
)
def test_workers_that_never_get_going_end_the_run(start, message):
    loader = rl.Loader(range(9), worker_init_fn=start, num_workers=1)
    with loader, pytest.raises(rl.WorkerError, match=message):
        list(loader)


def stuck_in_native_code(index):
    mutex = ctypes.create_string_buffer(64)
    for _ in range(1 + index):
        ctypes.PyDLL(None).pthread_mutex_lock(mutex)
    return index


def test_timeout_shows_the_sample_and_the_stack_even_with_the_gil_held():
    loader = rl.Loader(Calls(9, stuck_in_native_code), num_workers=1, timeout=1)
    message = r"(?s)1 s.*in read of sample 1.*in stuck_in_native_code"
    with loader, pytest.raises(rl.WorkerError, match=message):
        list(loader)


def test_a_long_stall_is_logged_once(monkeypatch, caplog):
    def dawdle(index):
        time.sleep(2 * (index == 1))
        return index

    monkeypatch.setattr("ringload._runtime._watchdog._STALL_S", 0.8)
    with rl.Loader(Calls(3, dawdle), sampler=range(3), num_workers=1) as loader:
        assert len(list(loader)) == 3
    (record,) = caplog.get_records("call")
    assert record.levelno == logging.WARNING
    assert "sample 1" in record.message and "in dawdle" in record.message


@pytest.mark.slow
def test_chaos():
    script = Path(__file__).parents[2] / "tools" / "chaos.py"
    command = [sys.executable, script, "25", "--kinds", "folder", "sampler", "shards", "mix"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and result.stdout.count("; 0 of") == 4, result


def test_a_shortage_of_descriptors_is_explained(tmp_path):
    code = """
        import multiprocessing, resource, ringload as rl
        resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))
        try:
            next(iter(rl.Loader(range(9), num_workers=16)))
        except rl.WorkerError as error:
            print(error, multiprocessing.active_children())
    """
    assert "24 open files" in (output := output_of(tmp_path, code)) and output.endswith("[]\n")


def test_a_batch_beyond_memory_is_refused_and_never_skipped():
    rows = psutil.virtual_memory().total // 2**30 + 2
    source = Calls(rows, lambda _: np.broadcast_to(np.uint8(0), 1 << 30))
    loader = rl.Loader(source, batch_size=rows, on_error="skip", num_workers=1)
    with loader, pytest.raises(rl.SampleError, match=rf"needs {rows * 1024:,} MiB.*batch_size"):
        next(iter(loader))


@pytest.mark.usefixtures("usual_depth")
def test_memory_and_descriptors_are_flat_over_200_epochs(folder):
    steps = [ops.Decode(), ops.RandomResizedCrop(64)]
    readings = []
    with rl.Loader(rl.ImageFolder(folder), steps, batch_size=8, num_workers=2) as loader:
        for epochs in (40, 160):
            for _ in itertools.chain.from_iterable([loader] * epochs):
                pass
            family = [psutil.Process(), *all_workers(2)]
            memory = ring_bytes() + sum(process.memory_full_info().uss for process in family)
            readings.append((memory, sum(process.num_fds() for process in family)))
    assert readings[1][0] < readings[0][0] + (8 << 20) and readings[1][1] <= readings[0][1] + 2


@pytest.mark.torch
def test_start_ups_after_threaded_torch_and_opencv(tmp_path):
    code = """
        import sys, cv2, numpy as np, torch, ringload as rl
        def threaded(sample):
            cv2.GaussianBlur(np.zeros((600, 600, 3), np.uint8), (5, 5), 1)
            return torch.ones(200, 200).mm(torch.ones(200, 200)).sum() * sample
        for _ in range(int(sys.argv[1])):
            threaded(1)
            options = {"num_workers": 2, "timeout": 60}
            with rl.Loader(range(4), [threaded], **options) as train:
                batches = iter(train)
                next(batches)
                with rl.Loader(range(2), [threaded], **options) as validation:
                    assert len(list(validation)) + len(list(batches)) == 5
    """
    output_of(tmp_path, code, os.environ.get("RINGLOAD_START_UPS", 10))


def test_dev_shm_is_not_used():
    before = psutil.disk_usage("/dev/shm").used
    with rl.Loader(Numbered(64, 1 << 20), batch_size=32, num_workers=2) as loader:
        batch = next(iter(loader))
        assert intact(batch) and psutil.disk_usage("/dev/shm").used - before < batch["x"].nbytes / 2
