"""Every sample comes once per epoch, and every rank gets the same number of batches."""

import itertools

import numpy as np
import pytest
from support import labels, real_labels, same

import ringload as rl
from contract.sources import Kind, rows


@pytest.mark.parametrize(("shuffle", "drop_last"), [(False, False), (True, False), (True, True)])
def test_every_sample_comes_once_per_epoch(write, shuffle, drop_last):
    with write(65).loader(batch_size=8, shuffle=shuffle, drop_last=drop_last) as loader:
        first, second = list(loader), list(loader)
    for epoch in (first, second):
        seen = labels(epoch)
        assert [len(batch["label"]) for batch in epoch] == [8] * 8 + [1] * (not drop_last)
        assert len(set(seen)) == len(seen) and set(seen) <= set(range(65))
    assert (labels(first) != labels(second)) == shuffle


def test_len_and_indices_describe_the_batches(write):
    data = write(23)
    data.count()
    with data.loader(batch_size=4, shuffle=True) as loader:
        if data.is_unsized:
            with pytest.raises(TypeError, match="length of this stream is not known"):
                len(loader)
        else:
            assert len(loader) == 6
        found = [(batch["label"], loader.indices) for batch in loader]
    assert len(found) == 6 and all(same(*pair) for pair in found if data.has_rows)


@pytest.mark.parametrize("workers", [0, 2])
def test_epochs_can_be_chosen_left_and_nested(write, workers):
    options = {"shuffle": True, "batch_size": 16, "drop_last": True}
    with write(75, padding=220).loader(num_workers=workers, **options) as loader:
        epochs = [labels(loader) for _ in range(4)]
        assert {len(set(epoch)) for epoch in epochs} == {64}
        loader.set_epoch(1)
        batches = iter(loader)
        first = next(batches)
        assert labels(itertools.islice(loader, 2)) == epochs[2][:32]
        assert labels([first, *batches]) == epochs[1] and labels(loader) == epochs[3]


@pytest.mark.parametrize("workers", [0, 2])
def test_steps_per_epoch_carries_on_through_the_data(write, workers):
    data = write(10)
    options = {"batch_size": 7, "steps_per_epoch": 5, "shuffle": True, "num_workers": workers}
    with data.loader(**options) as loader:
        epochs = [list(loader) for _ in range(4)]
    assert list(map(len, epochs)) == [5] * 4
    passes = np.reshape(labels(itertools.chain(*epochs)), (-1, 10))
    assert (np.sort(passes) == np.arange(10)).all()
    with data.loader(**options) as loader:
        loader.set_epoch(3)
        assert labels(loader) == labels(epochs[3])


@pytest.mark.parametrize(("size", "ranks"), [(1, 2), (13, 2), (22, 5)])
def test_ranks_share_each_epoch_in_equally_many_batches(row, write, size, ranks):
    data = write(size)
    if data.is_unsized:
        with pytest.raises(ValueError, match=r"unknown length.*steps_per_epoch"):
            data.on_ranks(ranks)
        return
    # A batch_sampler's batches are dealt out whole, so a short one would reach only one rank.
    batch_size = 1 if row.kind is Kind.BATCH_SAMPLER else 2
    loaders = data.on_ranks(ranks, batch_size=batch_size, shuffle=True)
    for _ in range(2):
        assert sorted(real_labels(loaders)) == list(range(size))


def test_steps_per_epoch_keeps_ranks_in_step_on_samples_of_their_own(write):
    loaders = write(120).on_ranks(2, batch_size=2, shuffle=True, steps_per_epoch=3)
    epochs = [list(loader) for loader in loaders]
    assert list(map(len, epochs)) == [3, 3] and len(set(labels(itertools.chain(*epochs)))) == 12


@pytest.mark.parametrize("row", rows(Kind.SHARDS), ids=str)
def test_an_empty_shard_stops_no_rank_under_steps_per_epoch(write):
    """With as many ranks as shards, one rank is dealt nothing but the empty shard."""
    data = write(24)
    ranks = len(list(data.folder.iterdir()))
    loaders = data.on_ranks(ranks, shuffle=True, steps_per_epoch=3)
    for loader in loaders:
        assert [len(list(loader)) for _ in range(4)] == [3] * 4
    resumed = data.on_ranks(ranks, state=loaders[0].state_dict(), shuffle=True, steps_per_epoch=3)
    assert [labels(loader) for loader in resumed] == [labels(loader) for loader in loaders]
    if not isinstance(data.source, rl.TFRecords | rl.TarShards):
        assert [len(list(each)) for each in data.on_ranks(ranks, steps_per_epoch=3)] == [3] * ranks
        return
    # Without a shuffle, these two give the same rank the same shards in every pass.
    with pytest.raises(rl.RingloadError, match=r"no records for this rank.*Leave empty shards out"):
        for loader in data.on_ranks(ranks, steps_per_epoch=3):
            list(loader)
