"""What a loader waits for beside collectives and graph capture, on a simulated and a real GPU."""

import itertools
import logging
import os
import signal
import threading
import time
from collections import deque

import numpy as np
import pytest
import torch
from gpus import (
    DEVICE,
    PINNED,
    Checksums,
    both_modes,
    copy_stream,
    on_another_thread,
    wait_until_unpinned,
)
from support import Calls, Numbered, all_workers, unpinning_threads

import ringload as rl
from ringload.torch import DataLoader

pytestmark = pytest.mark.slow


def loader_of(source, mode, **options):
    return rl.Loader(source, output="torch", num_workers=2, **mode, **options)


def take(batches, count, sums):
    for batch in itertools.islice(batches, count):
        sums.add(batch["x"])


def reading_stream(mode):
    return copy_stream() if mode is DEVICE else torch.cuda.current_stream()


@pytest.fixture
def endless_patience(monkeypatch):
    """So that a test passes only if something other than our own limits ends the wait."""
    for name in ("_NEXT_WAIT_S", "_CLOSE_WAIT_S"):
        monkeypatch.setattr(f"ringload.outputs._locked.{name}", 1000)


@both_modes
def test_a_collective_on_another_stream_holds_nothing_up(gpu, endless_patience, mode):
    """Not even when slots grow, a worker dies, or one epoch's workers replace another's."""
    source, sums = (
        Calls(200, lambda i: {"x": np.full(20_000 << i // 50, i, np.float32)}),
        Checksums(),
    )
    with loader_of(source, mode) as loader:
        batches = iter(loader)
        take(batches, 1, sums)
        with gpu.collective(torch.cuda.Stream()):
            take(batches, 120, sums)
            all_workers(2)[0].kill()
            take(batches, 200, sums)
        assert sums.rows() == list(range(200)) and not loader.stats().warnings


def test_a_collective_does_not_hold_up_a_dataloaders_next_epoch(gpu, endless_patience):
    loader, sums = DataLoader(Numbered(20), num_workers=2, pin_memory=True), Checksums()
    take(loader, 1, Checksums())
    with gpu.collective(torch.cuda.Stream()):
        for _ in range(3):
            take(loader, 100, sums)
    assert sums.rows() == 3 * list(range(20))


@both_modes
def test_a_collective_does_not_hold_up_the_end_of_a_loader_or_of_its_last_batch(gpu, mode):
    with loader_of(Numbered(20), mode) as closed:
        held = next(iter(closed))
    batches, dropped, sums = (
        iter(loader_of(Numbered(60), mode)),
        loader_of(Numbered(9), mode),
        Checksums(),
    )
    take(batches, 1, sums), take(dropped, 3, Checksums())
    with gpu.collective(torch.cuda.Stream()):
        del held, dropped
        time.sleep(0.1)
        take(batches, 60, sums)
    assert sums.rows() == list(range(60))


@both_modes
def test_a_prefetcher_goes_on_while_the_default_stream_is_blocked(gpu, endless_patience, mode):
    default, side, sums = torch.cuda.current_stream(), torch.cuda.Stream(), Checksums()
    with loader_of(Numbered(100), mode) as loader:
        # A batch on the device is ready for the stream that was current in `next()`.
        with gpu.collective(default), torch.cuda.stream(side if mode is DEVICE else default):
            for batch in loader:
                with torch.cuda.stream(side):
                    sums.add(batch["x"])
        assert sums.rows() == list(range(100))


def test_the_copy_stream_is_never_one_that_torch_hands_to_others(gpu):
    ours = copy_stream().cuda_stream
    assert ours not in [torch.cuda.Stream().cuda_stream for _ in range(100)]


@both_modes
@pytest.mark.usefixtures("usual_depth")
def test_a_collective_in_front_of_the_copies_cannot_deadlock(gpu, mode):
    """The other rank arrives only once this one has had 60 more batches."""
    sums = Checksums()
    with loader_of(Numbered(200), mode) as loader:
        batches = iter(loader)
        take(batches, 20, sums)
        slots = loader.stats().slots
        with (
            gpu.collective(reading_stream(mode)),
            pytest.warns(UserWarning, match="waiting for another rank") as caught,
        ):
            take(batches, 60, sums)
        assert loader.stats().slots <= slots + 8
        torch.cuda.synchronize()
        batch = next(batches)
        assert mode is DEVICE or type(batch["x"]) is not torch.Tensor  # It is in its slot again.
        sums.add(batch["x"])
        take(batches, 200, sums)
        assert sum("another rank" in str(warning.message) for warning in caught) == 1
        assert "another rank" in loader.stats().warnings[0]
    assert sums.rows() == list(range(200))


@both_modes
def test_the_timeout_ends_the_waits_of_next_and_close(gpu, endless_patience, caplog, mode):
    loader, sums = loader_of(Numbered(200), mode, timeout=1), Checksums()
    batches = iter(loader)
    take(batches, 1, sums)
    with gpu.collective(reading_stream(mode)), caplog.at_level(logging.WARNING, "ringload"):
        with pytest.warns(UserWarning, match="behind for 1 s"):
            take(batches, 19, sums)
        loader.close()
        assert "still busy 1 s after close()" in caplog.text and unpinning_threads()
    assert sums.rows() == list(range(20))
    wait_until_unpinned()


def interrupt_soon():
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    return timer


@both_modes
def test_ctrl_c_ends_the_wait_of_next_and_loses_no_batch(gpu, endless_patience, mode):
    sums = Checksums()
    with loader_of(Numbered(100), mode) as loader:
        batches = iter(loader)
        take(batches, 1, sums)
        with gpu.collective(reading_stream(mode)):
            take(batches, 5, sums)
            with pytest.raises(KeyboardInterrupt):
                interrupt_soon()
                take(batches, 100, sums)
        torch.cuda.synchronize()
        take(batches, 100, sums)
    assert sums.rows() == list(range(100))


@both_modes
def test_ctrl_c_ends_the_wait_of_close(gpu, endless_patience, mode):
    loader, sums = loader_of(Numbered(100), mode), Checksums()
    batches = iter(loader)
    take(batches, 1, sums)
    with gpu.collective(reading_stream(mode)):
        take(batches, 4, sums)
        with pytest.raises(KeyboardInterrupt):
            interrupt_soon()
            loader.close()
    assert sums.rows() == list(range(5))


def test_stats_do_not_wait_for_a_section_that_is_blocked(gpu):
    torch.cuda.init()
    with rl.Loader(range(4), num_workers=0) as loader:
        with gpu.collective(torch.cuda.current_stream()):
            with loader.section("step"):
                pass
            (early,) = loader.stats().stages
        torch.cuda.synchronize()
        (late,) = loader.stats().stages
    assert early.seconds == 0 < late.seconds


@both_modes
@pytest.mark.parametrize("capture_mode", ["global", "thread_local"])
def test_another_thread_takes_batches_during_a_capture(gpu, mode, capture_mode):
    """torch.compile captures in the second mode, and torch.cuda.graph in the first."""
    sums, dropped = Checksums(), loader_of(Numbered(9), mode)
    source = Calls(100, lambda i: {"x": np.full(20_000 << i // 20, i, np.float32)})
    with loader_of(source, mode) as loader:
        batches = iter(loader)
        take(batches, 10, sums)
        take(dropped, 3, Checksums())
        with loader.section("step"):
            gpu.delay()
        with gpu.capture(capture_mode, torch.cuda.Stream()):
            taken = on_another_thread(lambda: list(itertools.islice(batches, 40)))
            on_another_thread(loader.stats)
            dropped.close()
        take(taken, 40, sums)
        take(batches, 50, sums)
    assert sums.rows() == list(range(100))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataloader_starts_on_another_thread_during_a_capture(gpu, workers):
    loader = DataLoader(Numbered(10), num_workers=workers, pin_memory=True)
    with gpu.capture("global", torch.cuda.Stream()):
        taken = on_another_thread(lambda: list(loader))
    assert len(taken) == 10 and all(batch["x"].is_pinned() for batch in taken)


def test_a_stream_that_has_read_a_batch_may_then_be_captured(gpu):
    """As after the warm-up that torch's documentation asks for."""
    stream, sums = torch.cuda.Stream(), Checksums()
    with loader_of(Numbered(100), PINNED) as loader:
        batches = iter(loader)
        held = list(itertools.islice(batches, 3))
        with torch.cuda.stream(stream):
            take(held, 3, sums)
        with gpu.capture("global", stream):
            held.clear()
            taken = on_another_thread(lambda: list(itertools.islice(batches, 30)))
        take(taken, 30, sums)
        take(batches, 100, sums)
    assert sums.rows() == list(range(100))


@both_modes
def test_next_is_refused_on_the_thread_that_captures(gpu, mode):
    sums = Checksums()
    with loader_of(Numbered(30), mode) as loader:
        batches = iter(loader)
        for count in (5, 25):
            with (
                gpu.capture("global", torch.cuda.Stream()),
                pytest.raises(rl.RingloadError, match="graph capture"),
            ):
                next(batches)
            take(batches, count, sums)
    assert sums.rows() == list(range(30))


def test_close_on_one_thread_ends_a_wait_on_another(gpu, endless_patience):
    loader = loader_of(Numbered(100), PINNED, timeout=2)
    batches, sums = iter(loader), Checksums()
    take(batches, 1, sums)
    closer = threading.Timer(0.5, loader.close)
    with gpu.collective(torch.cuda.current_stream()):
        closer.start()
        with pytest.raises((rl.RingloadError, ValueError), match="closed"):
            deque((sums.add(batch["x"]) for batch in batches), 0)
        closer.join()
    assert (rows := sums.rows()) == list(range(len(rows)))
