"""Samples of different sizes, and epochs of a fixed number of steps."""

import itertools
import random

import numpy as np
import pytest
import torch
from support import Numbered, in_ring, labels, same
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import BatchSampler, DistributedSampler

import ringload as rl


@pytest.fixture(params=[0, 3])
def padded(request):
    def padded(samples, pad_value):
        options = {"batch_size": len(samples), "num_workers": request.param}
        with rl.Loader(samples, pad_value=pad_value, **options) as loader:
            return next(iter(loader))

    return padded


def test_lists_are_padded_at_the_end(padded):
    batch = padded(rl.Arrays({"x": [[4, 5], [1, 2, 6], [3], []]}), 0)
    assert same(batch, {"x": np.array([[4, 5, 0], [1, 2, 6], [3, 0, 0], [0, 0, 0]])})


@pytest.mark.parametrize("case", range(10))
def test_every_axis_is_padded_as_numpy_would(padded, case):
    rng = np.random.default_rng(case)
    low, high = (0, 6) if case % 2 else (60, 63)
    rows = [rng.random(rng.integers(low, high, 1 + case % 3)) for _ in range(19)]
    shape = np.max([row.shape for row in rows], axis=0)
    shape[0] += -shape[0] % 4
    expected = [np.pad(r, [(0, n) for n in shape - r.shape], constant_values=-1) for r in rows]
    batch = padded([{"x": row} for row in rows], rl.Pad(-1, multiple=4, lengths="n", shapes="s"))
    assert same(batch["x"], np.stack(expected))
    assert batch["s"].tolist() == [list(row.shape) for row in rows]
    assert batch["n"].tolist() == [len(row) for row in rows]


def test_padding_is_pad_sequence(padded):
    rows = [
        torch.arange(size, dtype=torch.int32) for size in random.Random(0).sample(range(99), 40)
    ]
    tokens, label, lengths = padded([(row, 1) for row in rows], {0: rl.Pad(7, lengths=2)})
    assert same(tokens, pad_sequence(rows, True, 7).numpy()) and label.tolist() == [1] * 40
    assert lengths.tolist() == [len(row) for row in rows]


def test_each_field_has_its_own_rule(padded):
    def sample(size, count):
        target = {"boxes": np.ones((count, 4), np.float32), "id": count}
        return {"image": np.ones((size, 3), "u1"), "mask": np.ones(size, "u1"), "target": target}

    rules = {"image": rl.Pad(0, multiple=(1, 2)), "mask": 255, "target.boxes": None}
    batch = padded([sample(1, 0), sample(2, 1000), sample(1, 5000)], rules)
    assert batch["image"].shape == (3, 2, 4) and batch["mask"].tolist()[0] == [1, 255]
    boxes = batch["target"]["boxes"]
    assert [part.shape for part in boxes] == [(0, 4), (1000, 4), (5000, 4)] and in_ring(boxes[2])
    assert batch["target"]["id"].tolist() == [0, 1000, 5000]


def test_rules_hold_when_all_rows_happen_to_be_equal(padded):
    batch = padded(Numbered(3), {"x": rl.Pad(0, multiple=64, lengths="n"), "label": None})
    assert batch["x"].shape == (3, 20_032) and batch["n"].tolist() == [20_000] * 3
    assert batch["label"] == [0, 1, 2]


@pytest.mark.parametrize(
    ("pad_value", "message"),
    [
        (None, r"Field 'x' of sample 1 has shape \(2,\).*pad_value=\{'x': 0\}"),
        ({"y": 0}, "pad_value names the field 'y', but the sample has only 'x'"),
        (-1, "'x' is uint8, which cannot hold the pad value -1"),
        (rl.Pad(lengths="x"), "already has a field 'x'"),
    ],
)
def test_padding_mistakes_name_the_field(padded, pad_value, message):
    with pytest.raises(rl.SampleError, match=message):
        padded([{"x": np.ones(size, np.uint8)} for size in (1, 2, 1)], pad_value)


@pytest.mark.parametrize("drop_last", [False, True])
def test_length_buckets_save_padding_and_lose_nothing(drop_last):
    lengths = np.random.default_rng(0).integers(16, 513, 5003)
    buckets = rl.LengthBuckets(lengths, 16, drop_last=drop_last)
    with rl.Loader(range(5003), batch_sampler=buckets) as loader:
        first, second = list(loader), list(loader)
    rows = np.concatenate(first).tolist()
    assert len(first) == len(buckets) and len(set(rows)) == len(rows) == (5003, 4992)[drop_last]
    widths = np.array([lengths[batch].max() for batch in first])
    assert widths @ [len(batch) for batch in first] < 1.04 * lengths.sum()
    assert 0.4 < np.mean(np.diff(widths) > 0) < 0.6
    assert len({frozenset(batch) for batch in first} & {frozenset(batch) for batch in second}) < 3


@pytest.mark.parametrize("size", [3, 10, 100])
def test_steps_per_epoch_carries_on_through_the_data(size):
    options = {"batch_size": 4, "shuffle": True, "steps_per_epoch": 6}
    with rl.Loader(Numbered(size, 1), **options) as loader:
        epochs = [list(loader) for _ in range(25)]
        assert {len(loader), *map(len, epochs)} == {6}
        passes = np.reshape(labels(itertools.chain(*epochs)), (-1, size))
        assert (np.sort(passes) == np.arange(size)).all() and len(np.unique(passes, axis=0)) > 5
        loader.set_epoch(17)
        assert labels(loader) == labels(epochs[17]) and loader.indices.min() >= 0


@pytest.mark.parametrize("batched", [False, True])
def test_steps_per_epoch_carries_on_through_a_sampler(batched):
    sampler, twin = (DistributedSampler(range(10), 1, 0) for _ in range(2))
    options = {"sampler": sampler, "batch_size": 4}
    if batched:
        options = {"batch_sampler": BatchSampler(sampler, 4, False)}
    expected = [row for epoch in range(20) for row in (twin.set_epoch(epoch) or twin)]
    with rl.Loader(Numbered(10, 1), steps_per_epoch=7, **options) as loader:
        epochs = [list(loader) for _ in range(5)]
        seen = labels(itertools.chain(*epochs))
        assert set(map(len, epochs)) == {7} and seen == expected[: len(seen)]
        loader.set_epoch(3)
        assert labels(loader) == labels(epochs[3])
