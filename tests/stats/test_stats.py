"""The counters find a delay wherever it is put, and the verdict sizes its remedy.

Delays are sleeps, which measure themselves, so that a busy machine cannot fail these tests.
"""

import json
import multiprocessing
import os
import time

import pytest
from support import Calls, Numbered, encoded, photo

import ringload as rl
from ringload import ops


class Delay:
    def __init__(self, seconds=0.005):
        self.seconds, self.spent = seconds, multiprocessing.Value("d")

    def __call__(self, value=None):
        start = time.perf_counter()
        time.sleep(self.seconds)
        with self.spent.get_lock():
            self.spent.value += time.perf_counter() - start
        return value


def run(loader, step=None):
    """One epoch. The loaders here have samplers, so that no work on the next is under way."""
    with loader:
        for _ in loader:
            if step:
                step()
        return loader.stats().to_dict()


def stages(stats):
    return {stage["name"]: stage for stage in stats["stages"]}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "place", ["read", "op", "collate_fn", "batch op", "device op", "sampler", "your step"]
)
@pytest.mark.slow
def test_a_delay_is_ranked_first_and_measured(place, workers):
    delay = Delay()

    def at(here):
        return [delay] if place == here else []

    loader = rl.Loader(
        Calls(60, delay if place == "read" else int),
        [abs, *at("op")],
        sampler=map(delay, range(60)) if place == "sampler" else range(60),
        collate_fn=delay if place == "collate_fn" else None,
        batch_ops=at("batch op"),
        device_ops=at("device op"),
        num_workers=workers,
    )
    first = run(loader, delay if place == "your step" else None)["stages"][0]
    assert first["name"] == ("Delay" if "op" in place else place)
    assert first["seconds"] == pytest.approx(delay.spent.value, rel=0.2)
    assert first["calls"] == 60


def test_the_wait_for_a_core_goes_to_the_op_that_has_used_up_its_turn():
    def slow(sample):
        sum(range(50_000))  # With no system call, at which the kernel could switch.
        return sample

    def on_one_core(_):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    options = {"batch_size": 50, "num_workers": 3, "worker_init_fn": on_one_core}
    found = stages(run(rl.Loader(Calls(900, int), [slow, abs], sampler=range(900), **options)))
    assert found["abs"]["queued_seconds"] < found["slow"]["queued_seconds"] / 4


@pytest.mark.parametrize("workers", [0, 1])
def test_a_delay_in_the_native_read_is_found_and_blamed_on_storage(tmp_path, workers):
    for number in range(60):
        (tmp_path / f"{number}.jpg").touch()
    source = rl.ImageFolder(tmp_path)
    for path in source.paths:
        os.unlink(path)
        os.mkfifo(path)  # Opening it blocks until a writer comes, and it then reads as empty.

    def come_every_5_ms():
        for path in source.paths:
            time.sleep(0.005)
            os.open(path, os.O_WRONLY)
        time.sleep(60)

    writer = multiprocessing.get_context("fork").Process(target=come_every_5_ms)
    writer.start()
    try:
        stats = run(rl.Loader(source, sampler=range(60), batch_size=4, num_workers=workers))
    finally:
        writer.kill()
        writer.join()
    first = stats["stages"][0]
    assert (first["name"], first["calls"], first["python"]) == ("read", 60, False)
    assert first["blocked_seconds"] > 0.1 and stats["verdict"]["limit"] == "storage"


def test_a_fused_pass_is_split_and_never_booked_to_the_op_that_needs_it(folder):
    def glance(sample):
        return sample["image"][0, 0]

    steps = [ops.Decode(), ops.Resize((600, 600)), ops.RandomRotation(9), glance]
    found = stages(run(rl.Loader(rl.ImageFolder(folder), steps, sampler=range(24))))
    for name in ("read", "Decode", "write", "Resize", "RandomRotation", "glance"):
        assert found[name]["calls"] == 24 and found[name]["seconds"] > 0
    assert found["glance"]["cpu_seconds"] < found["RandomRotation"]["cpu_seconds"]


def test_sleeping_and_computing_are_told_apart():
    def spin(sample):
        end = time.thread_time() + 0.005
        while time.thread_time() < end:
            pass
        return sample

    found = stages(run(rl.Loader(Calls(40, Delay()), [spin], sampler=range(40))))
    # `seconds` would include the wait for a core, which is up to the machine's other work.
    assert found["read"]["blocked_seconds"] > max(0.16, 4 * found["read"]["cpu_seconds"])
    assert found["spin"]["cpu_seconds"] == pytest.approx(0.2, rel=0.2)


def my_blur(sample):
    time.sleep(0.02)
    return sample


def test_verdict_on_a_slow_op_with_its_estimate():
    step = Delay(0.01)
    stats = run(rl.Loader(range(80), [my_blur], batch_size=2, num_workers=1), step)
    verdict = stats["verdict"]
    assert (verdict["limit"], verdict["stage"]) == ("op", "my_blur")
    blur = stages(stats)["my_blur"]
    needed = 2 * blur["seconds"] / blur["calls"] / (step.spent.value / 40)
    assert verdict["workers"] == pytest.approx(needed, abs=1.2)
    assert f"About {verdict['workers']} workers would hide it" in verdict["text"]
    assert verdict["estimates"][2] == pytest.approx(2 * verdict["estimates"][1])


def test_time_between_epochs_is_not_the_models():
    with rl.Loader(Calls(20, Delay()), sampler=range(20), num_workers=1) as loader:
        list(loader)
        with loader.section("validate"):
            time.sleep(1)
        list(loader)
        assert loader.stats().to_dict()["wait_share"] > 0.5


def test_slowest_samples_and_lost_fast_paths_are_named(tmp_path):
    for number in range(12):
        (tmp_path / f"<{number}>.bmp").write_bytes(encoded(photo(9, 9), "BMP"))

    def stumble(sample, calls=iter(range(99))):  # noqa: B008
        time.sleep(0.5 * (next(calls) == 2))
        return sample

    source = rl.ImageFolder(tmp_path)
    with rl.Loader(source, [ops.Decode(), stumble], num_workers=0) as loader:
        list(loader)
    stats = loader.stats()
    slowest = stats.to_dict()["slowest"][0]
    assert source.paths[2] in slowest["sample"] and slowest["stage"] == "stumble"
    assert "12 images went through Pillow" in str(stats)
    assert "&lt;11&gt;.bmp" in stats._repr_html_() and "<11>" not in stats._repr_html_()
    json.dumps(stats.to_dict(), allow_nan=False)


def test_stats_before_the_first_batch():
    stats = rl.Loader(range(4)).stats()
    assert stats.to_dict()["verdict"]["limit"] == "unknown" and "too few" in str(stats)


@pytest.mark.torch
def test_sections_and_layers_join_the_table():
    import torch

    from ringload.torch import time_layers

    forward, backward = Delay(0.01), Delay(0.02)

    class Slow(torch.nn.Module):
        class Function(torch.autograd.Function):
            forward = staticmethod(lambda _, x: forward(x.clone()))
            backward = staticmethod(lambda _, gradient: backward(gradient))

        def forward(self, x):
            return self.Function.apply(x) * 2

    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU(inplace=True), Slow())
    with rl.Loader(Numbered(20, 4), output="torch") as loader:
        with time_layers(model, loader):
            for batch in loader:
                with loader.section("forward"):
                    loss = model(batch["x"]).sum()
                loss.backward()
        forward_s, backward_s = forward.spent.value, backward.spent.value
        model(batch["x"])
        found = stages(loader.stats().to_dict())
    assert found["2 (Slow) forward"]["seconds"] == pytest.approx(forward_s, rel=0.2)
    assert found["2 (Slow) backward"]["seconds"] == pytest.approx(backward_s, rel=0.2)
    assert found["forward"]["seconds"] > found["2 (Slow) forward"]["seconds"]
    assert found["Sequential forward"]["seconds"] < forward_s / 2
    assert {stage["calls"] for stage in found.values() if stage["kind"] == "layer"} == {20}


def test_sections_report_the_devices_time_when_there_is_one(monkeypatch):
    class Event:
        def __init__(self):
            self.done_at = time.monotonic() + 0.2

        def query(self):
            return time.monotonic() > self.done_at

        def elapsed_time(self, end):
            return 250.0

    monkeypatch.setattr("ringload._stats._clock.device_event", Event)
    with rl.Loader(Calls(8, Delay()), num_workers=1) as loader:
        for _ in loader:
            with loader.section("forward"):
                pass
        stats = loader.stats().to_dict()
    assert stages(stats)["forward"]["seconds"] == 2 and stats["verdict"]["limit"] == "model"
