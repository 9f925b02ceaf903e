"""Memory stays below a figure that follows from the arguments, whatever the data and the epochs."""

import psutil
import pytest
from support import ROW, all_workers, ring_bytes

from contract.sources import STREAMS

pytestmark = pytest.mark.usefixtures("usual_depth")

MIB = 1 << 20
BATCHES = 8  # Under way, read ahead, or held by the loop.
WINDOWS = 3


def private_bytes(processes):
    """What they have allocated. Neither shared memory nor mapped files count."""
    readings = [process.memory_info() for process in processes]
    return sum(reading.rss - reading.shared for reading in readings)


def test_memory_follows_the_batch_and_the_window_and_not_the_data(row, write):
    size, batch_size, record_bytes, window = 512, 32, 0, MIB
    sample_bytes = 4 * ROW
    limit = BATCHES * batch_size * sample_bytes
    if row.kind in STREAMS:  # Records lie in blocks, which may be half empty.
        size, record_bytes = 2048, 32 << 10
        limit += 2 * (WINDOWS * window + BATCHES * batch_size * record_bytes)
    assert limit < 0.7 * size * (record_bytes or sample_bytes)  # Keeping the data would exceed it.

    options = {"batch_size": batch_size, "shuffle": True, "shuffle_bytes": window}
    with write(size, record_bytes).loader(width=ROW, num_workers=2, **options) as loader:
        batches = iter(loader)
        next(batches)
        workers = all_workers(2)
        at_first = private_bytes(workers)
        shared = [ring_bytes() for _ in batches]
        assert len(shared) == size // batch_size - 1 and 0 < max(shared) < limit
        assert private_bytes(workers) < at_first + 16 * MIB


def test_memory_and_descriptors_do_not_grow_with_epochs(write):
    readings = []
    with write(48).loader(width=50_000, batch_size=16, num_workers=2) as loader:
        for epoch in range(30):
            for _ in loader:
                if epoch % 3 == 0:
                    break
            assert 0 < ring_bytes() < 10 * 16 * 200_000
            if epoch in (10, 29):
                family = [psutil.Process(), *all_workers(2)]
                readings.append((private_bytes(family), sum(each.num_fds() for each in family)))
    (early_bytes, early_fds), (late_bytes, late_fds) = readings
    assert late_bytes < early_bytes + 8 * MIB
    assert late_fds <= early_fds + 16  # A shard is open only while it is read.
