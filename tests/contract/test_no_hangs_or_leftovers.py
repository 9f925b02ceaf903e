"""No wait hangs, and a loader leaves no process, thread, descriptor or memory behind."""

import contextlib
import gc
import multiprocessing
import os
import threading

import pytest
from support import ROW, all_workers, gone, intact, labels, ring_mappings

import ringload as rl
from contract.sources import ROWS, Kind


def stuck_on(label, reached):
    def stuck(sample):
        if sample["label"] == label:
            reached.set()
            threading.Event().wait()
        return sample

    return stuck


def resources():
    """The threads of this process, its open files and its shared memory."""
    targets = set()
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            targets.add(os.readlink(f"/proc/self/fd/{name}"))
    return {*threading.enumerate(), *targets, *ring_mappings()}


def test_a_stuck_op_times_out_with_its_sample_and_stack(row, write):
    data = write(12)
    first = labels(data.loader())[0]
    for timeout in (0.2, 2, 20):  # On a busy machine, the worker may be too late for a short one.
        op = stuck_on(first, multiprocessing.Event())
        loader = data.loader(op, num_workers=1, timeout=timeout)
        with loader, pytest.raises(rl.WorkerError, match=f"timeout of {timeout} s") as caught:
            list(loader)
        if " in stuck\n" in str(caught.value):
            break
    sample = r"(record 0|sample 0|line 1) \(.+\)"
    if row.kind is not Kind.SHARDS:
        sample = rf"(sample {first}|line 1)\b"
    assert caught.match(rf"(?s)in \S*stuck of {sample}.* in stuck\n")


@pytest.mark.parametrize("row", [row for row in ROWS if row.kind is not Kind.COMBINED], ids=str)
def test_close_does_not_wait_for_a_stuck_op_and_is_final(write):
    """Where several readers feed the first batches, the second may not be under way in time."""
    data, reached = write(12), multiprocessing.Event()
    second = labels(data.loader())[1]
    with data.loader(stuck_on(second, reached), num_workers=2) as loader:
        batches = iter(loader)
        next(batches)
        assert reached.wait(20)
        workers = all_workers(2)
    assert all(gone(worker.pid) for worker in workers)
    loader.close()
    with pytest.raises(rl.RingloadError, match="closed"):
        next(batches)
    assert loader.stats().to_dict()["batches"] == 1


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("ending", ["close", "collection"])
def test_ending_in_the_middle_of_an_epoch_leaves_nothing_behind(write, ending, workers):
    data = write(30, padding=20_000)
    before = resources()
    loader = data.loader(width=ROW, shuffle=True, shuffle_bytes=100_000, num_workers=workers)
    batches = iter(loader)
    batch, started = next(batches), all_workers(workers)
    if ending == "close":
        loader.close()
    else:
        del loader, batches
    assert not multiprocessing.active_children() and all(gone(each.pid) for each in started)
    assert intact(batch)
    del batch
    if ending == "collection" and resources() - before:
        gc.collect()
    assert resources() - before == set()
