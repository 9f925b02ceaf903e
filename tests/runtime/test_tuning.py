"""Where the user gives no number, the loader finds one. That never changes a batch."""

import itertools
import multiprocessing
import os
import random
import signal
import time

import numpy as np
import psutil
import pytest
from support import Calls, all_workers, gone, ring_bytes, same, script, wait_until, workers

import ringload as rl
from ringload._runtime import _tuner

pytestmark = pytest.mark.slow

CORES = len(os.sched_getaffinity(0))


@pytest.fixture(autouse=True)
def few_workers(monkeypatch):
    """Hundreds would take long to start."""
    monkeypatch.setattr("ringload._runtime._processes._MAX_WORKERS", 6 * CORES)


class Waiting:
    def __init__(self, wait_s=0.01):
        self.wait_s, self.offset = wait_s, 0

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        time.sleep(self.wait_s)
        return index + self.offset, random.random()


def until(condition, loader, batches):
    got = []
    wait_until(lambda: got.append(next(batches)) or condition(loader.stats().tuning), 60)
    return got


def has_grown(tuning):
    return tuning.workers > tuning.first_workers and len(workers()) > tuning.workers


def test_workers_are_added_for_code_that_waits_and_see_it_as_the_first_ones_did():
    dataset = Waiting()
    with rl.Loader(dataset, batch_size=16, shuffle=True, seed=3) as loader:
        got = [next(batches := iter(loader))]
        dataset.offset = 10**7
        got += until(has_grown, loader, batches)
        got += itertools.islice(batches, 40)
        assert f"up from {loader.num_workers}" in str(loader.stats())
        pids = [each.pid for each in workers()]
    assert all(map(gone, pids))
    with rl.Loader(Waiting(0), batch_size=16, shuffle=True, seed=3, num_workers=0) as plain:
        assert same(got, list(itertools.islice(plain, len(got))))


@pytest.mark.parametrize("options", [{"num_workers": 2}, {"worker_init_fn": lambda number: None}])
def test_a_number_that_the_user_gives_or_may_count_on_stays(options):
    with rl.Loader(Waiting(), batch_size=8, **options) as loader:
        for _ in itertools.islice(loader, 8 * loader.num_workers):
            pass
        assert loader.stats().tuning.workers == len(workers()) == loader.num_workers


def test_nothing_grows_while_the_model_is_the_limit_and_the_workers_sleep():
    with rl.Loader(Waiting(0.001), batch_size=2) as loader:
        next(batches := iter(loader))
        depth = loader.stats().tuning.batches_ahead
        for _ in itertools.islice(batches, 10):
            time.sleep(0.05)
        tuning = loader.stats().tuning
        assert (tuning.workers, tuning.batches_ahead) == (loader.num_workers, depth)

        def wake_ups():
            before = sum(each.num_ctx_switches().voluntary for each in workers())
            time.sleep(0.3)
            return sum(each.num_ctx_switches().voluntary for each in workers()) - before

        wait_until(lambda: wake_ups() <= loader.num_workers)


def test_workers_that_only_queue_are_sent_away_again():
    disk = multiprocessing.Lock()

    def read(index):
        with disk:
            time.sleep(0.005)
        return index

    with rl.Loader(Calls(10**6, read), batch_size=8) as loader:
        batches = iter(loader)
        # The verdict shows that more were tried. They may come and go within one wait for a batch.
        got = until(lambda _: "already overlap" in loader.stats().verdict.text, loader, batches)
        got += until(lambda tuning: len(workers()) == tuning.workers + 1, loader, batches)
        # If the machine's load has changed meanwhile, the first step may have seemed to help.
        assert loader.stats().tuning.workers in (CORES, 4 * CORES)
    assert np.concatenate(got).tolist() == list(range(8 * len(got)))


def test_workers_leave_when_memory_runs_short(monkeypatch):
    with rl.Loader(Waiting(), batch_size=16) as loader:
        batches = iter(loader)
        got = until(has_grown, loader, batches)
        monkeypatch.setattr(_tuner, "available_memory", lambda: 1 << 20)
        got += until(lambda _: len(workers()) == loader.num_workers + 1, loader, batches)
    assert np.concatenate([index for index, _ in got]).tolist() == list(range(16 * len(got)))


def test_nothing_grows_beyond_the_memory(monkeypatch):
    monkeypatch.setattr(_tuner, "available_memory", lambda: 8 << 20)
    with rl.Loader(Waiting(), batch_size=8) as loader:
        for _ in itertools.islice(loader, 8 * loader.num_workers):
            pass
        assert loader.stats().tuning.workers == loader.num_workers


@pytest.mark.parametrize("victim", ["added worker", "spare"])
def test_the_run_survives_a_kill(victim):
    with rl.Loader(Waiting(), batch_size=16) as loader:
        batches = iter(loader)
        got = until(has_grown, loader, batches)
        added = next(each for each in workers() if each.ppid() != os.getpid())
        before = [each.pid for each in workers()]
        os.kill(added.ppid() if victim == "spare" else added.pid, signal.SIGKILL)
        with pytest.warns(RuntimeWarning, match="killed"):
            got += until(lambda _: all(map(gone, before)), loader, batches)
            got += itertools.islice(batches, 3)
    assert np.concatenate([index for index, _ in got]).tolist() == list(range(16 * len(got)))


def test_added_workers_end_with_a_trainer_that_is_killed(tmp_path):
    code = """
        import time, ringload as rl
        from support import Calls, workers
        loader = rl.Loader(Calls(10**6, lambda index: time.sleep(0.01) or index), batch_size=16)
        for _ in loader:
            if len(workers()) > 2 * loader.num_workers + 1:
                print(flush=True)
                time.sleep(100)
    """
    with script(tmp_path, code) as trainer:
        trainer.stdout.readline()
        pids = [each.pid for each in psutil.Process(trainer.pid).children(recursive=True)]
    assert len(pids) > 2 * CORES
    wait_until(lambda: all(map(gone, pids)))


def test_the_ring_deepens_behind_slow_samples_within_its_limit(monkeypatch):
    monkeypatch.setattr(_tuner, "_GROWN_BYTES", 48 << 20)

    def read(index):
        time.sleep(0.3 if index % 60 == 30 else 0.002)
        return np.full(1 << 17, index, np.int32)

    with rl.Loader(Calls(10**6, read), batch_size=4, num_workers=4) as loader:
        next(batches := iter(loader))
        assert loader.stats().tuning.batches_ahead < 12
        for step, batch in zip(itertools.count(1), batches):
            assert batch[:, -1].tolist() == list(range(4 * step, 4 * step + 4))
            if step > 80 and loader.stats().tuning.batches_ahead >= 20:
                break
        assert ring_bytes() < 60 << 20 and len(all_workers(4)) == 4


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("stall_ns", "depth"), [(10**15, 4), (-1, 12)], ids=["usual", "deepest"])
def test_large_records_count_with_their_small_batch(
    tmp_path, monkeypatch, shuffle, stall_ns, depth
):
    monkeypatch.setattr(_tuner, "_STALL_NS", stall_ns)
    monkeypatch.setattr(_tuner, "_TICK_NS", 1_000_000)
    monkeypatch.setattr(_tuner, "_GROWN_BYTES", 48 << 20)
    monkeypatch.setattr(_tuner, "_SMALL_RECORD_BYTES", 8 << 20)
    (path := tmp_path / "long.txt").write_bytes((b"x" * (1 << 19) + b"\n") * 20)

    def length(sample):
        time.sleep(0.002)
        return len(sample["text"])

    options = {"batch_size": 8, "shuffle": shuffle, "shuffle_bytes": 2 << 20, "num_workers": 2}
    with rl.Loader(rl.TextLines([path] * 10), [length], steps_per_epoch=10**6, **options) as loader:
        batches = iter(loader)
        until(lambda tuning: tuning.batches_ahead >= depth, loader, batches)
        assert all((batch == 1 << 19).all() for batch in itertools.islice(batches, 60))
        assert loader.stats().tuning.batches_ahead == depth
        beyond_the_batches = 4 * 2 + 16 + 2 * 20  # In MiB, as in docs/streams.md.
        assert ring_bytes() < (4 * depth + beyond_the_batches) << 20
