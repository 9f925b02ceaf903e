"""A batch stays valid while anything refers to it, and holding batches never blocks the loader."""

import copy

import numpy as np
import pytest
from support import ROW, in_ring, intact, labels, same


@pytest.mark.parametrize("workers", [0, 2])
def test_all_batches_can_be_held_and_outlast_close(write, workers):
    data = write(160)
    expected = labels(data.loader(batch_size=160))
    with data.loader(width=ROW, batch_size=2, num_workers=workers) as loader:
        batches = list(loader)
        assert in_ring(batches[0]["x"])
        assert 0 < loader.stats().to_dict()["copied_batches"] < 80
    assert labels(batches) == expected and all(map(intact, batches))


def test_writing_to_a_batch_changes_neither_a_later_one_nor_a_held_slice(write):
    with write(40).loader(width=ROW, batch_size=4, num_workers=2) as loader:
        batch = next(iter(loader))
        kept, label = batch["x"][1, 5:9], batch["label"][1]
        for _ in range(5):  # That is more batches than there are slots.
            for batch in loader:
                assert intact(batch)
                batch["x"][:] = -1
    assert in_ring(kept) and kept.tolist() == [label] * 4


def test_the_sources_own_fields_may_be_kept_and_changed(write):
    with write(12, padding=70_000).plain_loader(batch_size=4) as loader:
        held = list(loader)
        expected = copy.deepcopy(held)
        for _ in range(2):
            for batch, original in zip(loader, expected, strict=True):
                assert same(batch, original)
                for field in batch.values():
                    if isinstance(field, np.ndarray):
                        field.fill(99)
    assert same(held, expected)
