"""Runs with a known cause of slowness, each also as it is after the remedy that the verdict gives.

`make(folder, cured)` is a context that gives a loader, and the seconds of a training step.
"""

import contextlib
import gzip
import multiprocessing
import os
import threading
import time
from typing import Any, NamedTuple

import numpy as np
from records import example, framed
from servers import http_folder
from support import Calls, jpeg, photo

import ringload as rl
from ringload import ops
from ringload._loader import coordinator_of
from ringload.bench._pipeline import endless

CORES = len(os.sched_getaffinity(0))


class Scenario(NamedTuple):
    limit: str
    stage: str | None
    phrases: tuple[str, ...]
    """Of the verdict. The last is the remedy, which `cured` follows."""
    make: Any
    needs_idle_machine: bool


SCENARIOS = {}


def scenario(limit, stage, *phrases, needs_idle_machine=False):
    def enter(make):
        made = Scenario(limit, stage, phrases, contextlib.contextmanager(make), needs_idle_machine)
        SCENARIOS[make.__name__] = made

    return enter


def run_scenario(scenario, folder, cured, seconds):
    """The stats of `seconds`, after half as many for warming up."""
    with scenario.make(folder, cured) as (loader, step_s), loader:
        batches, executor, figures = endless(loader), coordinator_of(loader).executor, None
        for length in (seconds / 2, seconds):
            figures, deadline, steps = executor.figures(), time.monotonic() + length, 0
            while (steps := steps + 1) < 4 or time.monotonic() < deadline:
                next(batches)
                if step_s:
                    time.sleep(step_s)
        return executor.stats(figures)


def sleeping(seconds):
    def nap(value):
        time.sleep(seconds)
        return value

    return nap


def spinning(seconds):
    def spin(value):
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            pass
        return value

    return spin


def photos(folder):
    for number in range(48 * (not (folder / "0.jpg").exists())):
        (folder / f"{number}.jpg").write_bytes(jpeg(photo(400, 300, number), quality=95))
    return folder


@scenario("model", None, "not the limit", "your own step")
def slow_model(folder, cured):
    yield rl.Loader(range(999), batch_size=4), 0.02 if cured else 0.05


@scenario("trainer", "sampler", "Make that faster")
def slow_sampler(folder, cured):
    class Sampler:
        def __iter__(self):
            return map(sleeping(0.001 if cured else 0.005), range(999))

    yield rl.Loader(range(999), sampler=Sampler(), batch_size=2), 0


def _narrow_rows(batch_size):
    columns = {f"x{number}": np.zeros((9999, 2)) for number in range(8)}
    return rl.Loader(rl.Arrays(columns), batch_size=batch_size, output="torch"), 0


@scenario("trainer", "deliver", "Larger batches")
def tiny_batches(folder, cured):
    yield _narrow_rows(64 if cured else 1)


@scenario("op", "spin", "make it faster.", needs_idle_machine=True)
def costly_op(folder, cured):
    yield rl.Loader(range(9999), [spinning(0.001 if cured else 0.003)], batch_size=16), 0


@scenario("op", "collate_fn", "make it faster.", needs_idle_machine=True)
def costly_collate_fn(folder, cured):
    yield rl.Loader(range(9999), batch_size=16, collate_fn=spinning(0.005 if cured else 0.02)), 0


@scenario("op", "nap", "raise num_workers")
def op_that_waits(folder, cured):
    yield rl.Loader(range(999), [sleeping(0.02)], batch_size=8, num_workers=8 if cured else 2), 0


@scenario("storage", "read", "waits for storage", "Raise num_workers")
def dataset_that_waits(folder, cured):
    yield rl.Loader(Calls(999, sleeping(0.02)), batch_size=8, num_workers=8 if cured else 2), 0


@contextlib.contextmanager
def _behind_a_slow_link(folder, cache):
    link = threading.Lock()

    def one_at_a_time(request):
        with link:
            time.sleep(0.02)

    with http_folder(photos(folder), one_at_a_time) as url:
        yield rl.Loader(rl.ImageFolder(url, cache=cache), [len], batch_size=4, num_workers=2), 0


@scenario("storage", "read", "cache=ringload.FileCache")
def slow_link(folder, cured):
    cache = rl.FileCache(folder / ".cache", 1 << 30) if cured else None
    with _behind_a_slow_link(folder, cache) as made:
        yield made


@scenario("storage", "read", "raise its max_bytes")
def small_file_cache(folder, cured):
    cache = rl.FileCache(folder / f".{cured}", 1 << 30 if cured else 100_000)
    with _behind_a_slow_link(folder, cache) as made:
        yield made


@scenario("samples", "read", "Repair or shrink")
def a_few_slow_samples(folder, cured):
    def read(index):
        time.sleep(0.6 if index % 200 == 50 and not cured else 0.001)
        return index

    yield rl.Loader(Calls(9999, read), num_workers=CORES), 0


@scenario("stream", "inflate", "one gzip stream", "more shards")
def one_gzip_stream(folder, cured):
    ballast = np.random.default_rng(0).integers(16, size=100_000, dtype=np.uint8).tobytes()
    member = gzip.compress(framed([example(x=[1], ballast=ballast)] * 20), 1)
    paths = [folder / f"{cured}{number}.gz" for number in range(4 if cured else 1)]
    for path in paths:
        path.write_bytes(member * (60 // len(paths)))
    yield rl.Loader(rl.TFRecords(paths, {"x": rl.Feature((), "int64")}), batch_size=100), 0


@scenario("stream", "read", "Move work from the iterable into ops")
def slow_iterable(folder, cured):
    nap = sleeping(0.004)

    def samples():
        for number in range(10**6):
            yield np.zeros(50_000) if cured else nap(np.full(50_000, number))

    yield rl.Loader(samples, [nap] * cured, batch_size=8, num_workers=4), 0


def _decoding(folder, *steps, **options):
    steps = [ops.Decode(), ops.Resize(32), *steps, ops.CenterCrop(32)]
    return rl.Loader(rl.ImageFolder(photos(folder)), steps, batch_size=48, **options), 0


@scenario("workers", "Decode", "Raise num_workers")
def too_few_workers(folder, cured):
    yield _decoding(folder, num_workers=CORES if cured else 1)


@scenario("cores", "Decode", "ops.Cache", needs_idle_machine=True)
def decoding_on_every_core(folder, cured):
    yield _decoding(folder, *[ops.Cache(1 << 26)] * cured)


@contextlib.contextmanager
def _other_programs(count):
    fork = multiprocessing.get_context("fork")
    others = [fork.Process(target=spinning(100), args=(0,)) for _ in range(count)]
    try:
        for process in others:
            process.start()
        yield
    finally:
        for process in others:
            process.kill()
            process.join()


@scenario("contention", "Decode", "stop those")
def busy_machine(folder, cured):
    photos(folder)
    with _other_programs(0 if cured else 2 * CORES):
        yield _decoding(folder)


@scenario("storage", "read", "Raise num_workers")
def slow_storage_on_a_busy_machine(folder, cured):
    with _other_programs(CORES):
        yield rl.Loader(Calls(999, sleeping(0.03)), batch_size=8, num_workers=8 if cured else 2), 0


@scenario("trainer", "deliver", "Larger batches")
def tiny_batches_on_one_core(folder, cured):
    """The trainer and the workers take turns, as they also do when other programs take the rest."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield _narrow_rows(64 if cured else 1)
    finally:
        os.sched_setaffinity(0, cores)
