"""Workers start, stop and die without a hang or a leftover."""

import gc
import multiprocessing
import os
import pickle
import signal
import threading
import time

import numpy as np
import pytest
from support import (
    Calls,
    Numbered,
    all_workers,
    gone,
    intact,
    labels,
    output_of,
    script,
    wait_until,
)

import ringload as rl
from ringload._core import _resources


def test_importing_loads_no_framework(tmp_path):
    code = """
        import sys
        from ringload import *
        from ringload.ops import *
        print({"torch", "jax", "PIL", "ml_dtypes"} & set(sys.modules))
    """
    assert output_of(tmp_path, code) == "set()\n"


def test_workers_start_at_the_first_next_and_stay():
    with rl.Loader(Numbered(8), num_workers=2) as loader:
        batches = iter(loader)
        assert not multiprocessing.active_children()
        list(batches)
        first = set(multiprocessing.active_children())
        list(loader)
        assert len(first) == 2 and set(multiprocessing.active_children()) == first


def test_workers_share_a_batch():
    barrier = multiprocessing.Barrier(4)
    source = Calls(4, lambda _: (barrier.wait(20), os.getpid())[1])
    with rl.Loader(source, sampler=range(4), batch_size=4, num_workers=4) as loader:
        assert len(set(next(iter(loader)).tolist())) == 4


def test_a_loader_that_its_own_ops_refer_to_is_collected():
    class Trainer:
        def op(self, sample):
            return sample

    trainer = Trainer()
    trainer.loader = rl.Loader(range(4), [trainer.op], num_workers=1)
    next(iter(trainer.loader))
    del trainer
    gc.collect()
    assert not multiprocessing.active_children()


def stuck_after_first(index):
    return index if index == 0 else time.sleep(1000)


@pytest.mark.timeout(20)
def test_break_and_exception_do_not_wait_for_stuck_workers():
    with rl.Loader(Calls(9, stuck_after_first), num_workers=2) as loader:
        for _ in loader:
            break
    with pytest.raises(ZeroDivisionError), rl.Loader(Calls(9, stuck_after_first)) as loader:
        for batch in loader:
            1 / int(batch[0])


def test_two_loaders_at_once_hold_only_their_own_ring():
    with rl.Loader(Numbered(60), num_workers=2) as a, rl.Loader(Numbered(60), num_workers=2) as b:
        for one, other in zip(a, b, strict=True):
            assert intact(one) and intact(other) and one["label"] == other["label"]
        for worker in all_workers(4):
            links = [os.readlink(entry) for entry in os.scandir(f"/proc/{worker.pid}/fd")]
            assert sum("memfd:ringload" in link for link in links) == 1


def test_a_loader_outlives_the_thread_that_started_it():
    with rl.Loader(Numbered(300), batch_size=2, num_workers=2) as loader:
        batches = iter(loader)
        thread = threading.Thread(target=next, args=(batches,))
        thread.start(), thread.join()
        assert labels(batches) == list(range(2, 300))


def test_a_forked_child_neither_disturbs_nor_frees(tmp_path):
    code = """
        import os, sys, ringload as rl
        from support import Numbered, intact, labels
        loader = rl.Loader(Numbered(300), batch_size=2, num_workers=2)
        batches = iter(loader)
        kept = next(batches)
        if os.fork() == 0:
            del kept
            print(labels(loader) == list(range(300)))
            sys.exit()
        os.wait()
        print(labels(batches) == list(range(2, 300)), intact(kept))
    """
    assert output_of(tmp_path, code) == "True\nTrue True\n"


@pytest.mark.torch
def test_an_unstarted_loader_pickles():
    loader = rl.Loader(Numbered(9), batch_size=2, shuffle=True, output="torch")
    assert labels(pickle.loads(pickle.dumps(loader))) == labels(loader)


@pytest.mark.parametrize("count", [0, 2])
def test_ctrl_c_reaches_only_the_trainer_and_loses_nothing(tmp_path, count):
    code = """
        import os, sys, time, ringload as rl
        from support import Calls
        def sample(index):
            if index == 5 and not os.path.exists(sys.argv[1]):
                os.write(1, b"stuck\\n")
                while not os.path.exists(sys.argv[1]):
                    time.sleep(0.01)
            return index
        batches, seen = iter(rl.Loader(Calls(9, sample), num_workers=int(sys.argv[2]))), []
        seen += [int(next(batches)[0]) for _ in range(5)]
        try:
            os.write(1, b"waiting\\n")
            next(batches)
        except KeyboardInterrupt:
            open(sys.argv[1], "w").close()
        print(seen + [int(batch[0]) for batch in batches])
    """
    with script(tmp_path, code, tmp_path / "go", count) as process:
        lines = set()
        while len(lines) < 2:
            lines.add(process.stdout.readline())
        os.killpg(process.pid, signal.SIGINT)
        out, errors = process.communicate(timeout=10)
        assert out.endswith(f"{list(range(9))}\n") and not errors


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_workers_follow_a_killed_trainer_even_holding_the_gil(tmp_path, method):
    code = """
        import ctypes, os, sys, ringload as rl
        from support import Calls
        def sample(index):
            os.write(1, b"%d\\n" % os.getpid())
            ctypes.PyDLL(None).sleep(1000)
        if __name__ == "__main__":
            list(rl.Loader(Calls(9, sample), num_workers=2, start_method=sys.argv[1]))
    """
    before = set(os.listdir("/dev/shm"))
    with script(tmp_path, code, method) as process:
        pids = [int(process.stdout.readline()) for _ in range(2)]
        process.kill()
        wait_until(lambda: all(map(gone, pids)), 10)
    assert set(os.listdir("/dev/shm")) <= before


def test_worker_init_fn_runs_once_in_each_worker():
    state, barrier = [], multiprocessing.Barrier(3)
    source = Calls(3, lambda _: (barrier.wait(20), state)[1])
    options = {"sampler": range(3), "batch_size": 3, "num_workers": 3}
    with rl.Loader(source, worker_init_fn=state.append, **options) as loader:
        assert sorted(next(iter(loader)).tolist()) == [[0], [1], [2]]


def test_a_failing_worker_init_fn_is_reported():
    loader = rl.Loader(range(4), worker_init_fn=lambda _: 1 / 0)
    with loader, pytest.raises(rl.WorkerError, match="worker_init_fn: ZeroDivisionError"):
        next(iter(loader))


@pytest.mark.torch
def test_thread_pools_in_workers_have_one_thread():
    import threadpoolctl
    import torch

    def threads(_):
        torch.ones(500, 500).mm(torch.ones(500, 500)), np.ones((300, 300)) @ np.ones((300, 300))
        pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
        return max(torch.get_num_threads(), *pools)

    threads(0)
    with rl.Loader(Calls(2, threads), batch_size=2, num_workers=2) as loader:
        assert next(iter(loader)).tolist() == [1, 1]


def test_a_worker_has_no_thread_but_its_own_and_the_watchdog():
    np.ones((300, 300)) @ np.ones((300, 300))
    with rl.Loader(Calls(1, lambda _: len(os.listdir("/proc/self/task"))), num_workers=1) as loader:
        assert next(iter(loader)).tolist() == [2]


@pytest.mark.parametrize(
    ("cgroup", "files", "ranks", "expected"),
    [
        ("0::/a/b", {}, "", 32),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "650000 100000"}, "", 7),
        ("0::/a/b", {"cpu.max": "1600000 100000"}, "4", 4),
        ("0::/", {"cpu.max": "50000 100000"}, "8", 1),
        (
            "4:cpu,cpuacct:/docker/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            "",
            3,
        ),
    ],
)
def test_default_workers_follow_affinity_quota_and_ranks(
    tmp_path, monkeypatch, cgroup, files, ranks, expected
):
    for name, text in {"own": cgroup, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(_resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(_resources, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(32)))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
    assert rl.Loader(range(1)).num_workers == expected


def test_a_sampler_is_prefetched_even_if_its_first_batch_was_ready_at_once(monkeypatch):
    start, second = multiprocessing.context.ForkProcess.start, multiprocessing.Event()

    def slow_start(process):
        start(process)
        time.sleep(0.3)

    def note(sample):
        if sample["label"] == 1:
            second.set()
        return sample

    monkeypatch.setattr(multiprocessing.context.ForkProcess, "start", slow_start)
    source = rl.Arrays({"label": np.arange(4)})
    with rl.Loader(source, [note], batch_size=1, sampler=range(4), num_workers=2) as loader:
        next(iter(loader))
        assert second.wait(10)
