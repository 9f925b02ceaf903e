"""Iterables that have a state or shards."""

import itertools
import json
import multiprocessing
import os
import random
from collections import Counter

import numpy as np
import pytest
import torch
from contract.loading import endless, through_json, whole_passes
from support import labels, same

import ringload as rl

STATE = {1: (2.5, b"\xff", {"": None}), "rng": random.Random(0).getstate()[2:], "inf": float("inf")}


class Endless:
    def __init__(self, starts, extra):
        self.next, self.starts, self.extra = 0, starts, extra

    def __iter__(self):
        self.starts.append(self.next)
        while True:
            self.next += 1
            yield {"label": self.next - 1}

    def state_dict(self):
        return {"next": self.next, "extra": self.extra}

    def load_state_dict(self, state):
        assert same(state["extra"], self.extra)
        self.next = state["next"]


class OnItsIterator:
    def __init__(self, *arguments):
        self.arguments = arguments

    def __iter__(self):
        return Steps(*self.arguments)


class Steps(Endless):
    def __next__(self):
        if not hasattr(self, "samples"):
            self.samples = super().__iter__()
        return next(self.samples)


@pytest.mark.parametrize("cls", [Endless, OnItsIterator])
@pytest.mark.parametrize("extra", [STATE, [np.arange(3.0), np.int8(3), {4}], torch.tensor(7)])
def test_an_iterable_resumes_by_its_own_state(cls, extra):
    starts, options = [], {"batch_size": 100, "num_workers": 0}
    list(itertools.islice(first := rl.Loader(cls([], extra), **options), 30))
    second = rl.Loader(cls(starts, extra), **options)
    second.load_state_dict(json.loads(json.dumps(first.state_dict(), allow_nan=False)))
    assert labels(itertools.islice(second, 2)) == list(range(3000, 3200))
    assert len(starts) == 1 and starts[0] > 2800


def test_a_state_that_is_not_plain_data_gets_a_warning_and_is_not_needed():
    first, second = (rl.Loader(Endless([], random), batch_size=9, num_workers=0) for _ in "12")
    with pytest.warns(UserWarning, match="cannot be saved.*module"):
        list(itertools.islice(first, 3))
        second.load_state_dict(through_json(first))
        assert labels(itertools.islice(second, 1)) == list(range(27, 36))


def test_an_endless_iterable_goes_through_changes_of_the_world_size():
    found, states = [], None
    for world_size, steps in (4, 3), (2, 50), (3, 7), (1, 200):
        ranks = [{"rank": rank, "world_size": world_size} for rank in range(world_size)]
        options = {"batch_size": 5, "steps_per_epoch": 999, "num_workers": 0}
        loaders = [rl.Loader(Endless([], None), **rank, **options) for rank in ranks]
        for loader in loaders:
            if states:
                loader.load_state_dict(states)
            found += labels(itertools.islice(loader, steps))
        states = [*map(through_json, loaders)]
    assert sorted(found) == list(range(len(found)))


class ShardsItself(torch.utils.data.IterableDataset):
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        for label in range(90):
            info = torch.utils.data.get_worker_info()
            if label % info.num_workers == info.id:
                yield {"label": label, "epoch": self.epoch, "pid": os.getpid()}


def test_a_dataset_that_shards_itself_runs_in_all_workers():
    def epochs(workers):
        source = rl.ShardedIterable(ShardsItself(), 6)
        with rl.Loader(source, batch_size=90, num_workers=workers) as loader:
            return [*loader, *loader]

    alone, together = epochs(0), epochs(3)
    assert labels(alone) == labels(together) and sorted(labels(alone[:1])) == list(range(90))
    assert len(set(together[0]["pid"])) == 3 and set(together[1]["epoch"]) == {1}
    assert torch.utils.data.get_worker_info() is None


def test_each_copy_has_a_seed_of_its_own_from_the_loaders():
    source = rl.ShardedIterable(lambda: [torch.utils.data.get_worker_info().seed], 3)
    loaders = [rl.Loader(source, batch_size=3, seed=seed, num_workers=0) for seed in (0, 1, 1)]
    seeds = [np.ravel([*loader, *loader]).tolist() for loader in loaders]
    assert len(set(seeds[0] + seeds[1])) == 12 and seeds[1] == seeds[2]


@pytest.fixture
def hub(tmp_path):
    """`hub()` streams six files of 300 rows."""
    datasets = pytest.importorskip("datasets")
    for shard in range(6):
        rows = (json.dumps({"label": n}) + "\n" for n in range(300 * shard, 300 * shard + 300))
        (tmp_path / f"{shard}.jsonl").write_text("".join(rows))
    files = sorted(map(str, tmp_path.glob("*.jsonl")))
    return lambda: datasets.IterableDataset.from_json(files)


CHANGES = {
    "plain": lambda rows: rows,
    "map and filter": lambda rows: rows.map(dict).filter(lambda row: row["label"] % 7),
    "batched map": lambda rows: rows.map(dict, batched=True, batch_size=70),
    "indices": lambda rows: rows.map(lambda row, n: {"label": 1799 - n}, with_indices=True),
    "take and skip": lambda rows: rows.skip(150).take(1000),
    "shuffle": lambda rows: rows.shuffle(seed=1, buffer_size=50),
}


@pytest.mark.frameworks
@pytest.mark.parametrize("change", CHANGES)
def test_a_hugging_face_stream_gives_its_own_samples_and_resumes(hub, change):
    reference, expected = CHANGES[change](hub()), []
    for epoch in range(2):
        reference.set_epoch(epoch)
        expected.append([row["label"] for row in reference])

    def make(workers):
        return rl.Loader(CHANGES[change](hub()), batch_size=45, num_workers=workers)

    with make(0) as loader:
        epochs = [labels(loader), labels(loader)]
    assert epochs == expected
    for done in (9, 16):
        with make(3) as first, make(2) as second:
            found = labels(itertools.islice(first, done))
            second.load_state_dict(through_json(first))
            assert [found + labels(second), labels(second)] == epochs


@pytest.mark.frameworks
@pytest.mark.parametrize("shuffle", [False, True])
def test_workers_read_a_hugging_face_streams_shards_at_once(hub, shuffle):
    barrier, met = multiprocessing.Barrier(3), []

    def meet(row):
        met.append(met[0] if met else barrier.wait(20))
        return row

    with rl.Loader(hub().map(meet), batch_size=100, shuffle=shuffle, num_workers=3) as loader:
        assert sorted(labels(loader)) == list(range(1800))


@pytest.mark.frameworks
def test_a_shuffled_hugging_face_stream_is_divided_under_the_loaders_shuffle(hub):
    options = {"batch_size": 45, "shuffle": True, "shuffle_bytes": 20_000, "num_workers": 2}
    first, second = (rl.Loader(CHANGES["shuffle"](hub()), **options) for _ in "12")
    with first, second:
        found = labels(itertools.islice(first, 17))
        second.load_state_dict(state := through_json(first))
        assert sorted(found + labels(second)) == list(range(1800))
    assert state["setup"]["data"] == "an iterable of 6 shards"


@pytest.mark.frameworks
def test_a_stream_that_is_already_divided_gets_a_warning(hub):
    from datasets.distributed import split_dataset_by_node

    with pytest.warns(UserWarning, match="already divided.*world_size=1"):
        rl.Loader(split_dataset_by_node(hub(), 0, 2), rank=0, world_size=2, steps_per_epoch=1)


@pytest.mark.frameworks
def test_ranks_divide_a_hugging_face_streams_shards_and_hand_them_over(hub):
    found, states, read = [], None, Counter()
    for world_size, steps in (3, 8), (2, 5), (1, 90):
        saved = []
        for rank in range(world_size):
            rows = hub().map(lambda row, key=(world_size, rank): read.update([key]) or row)
            options = {"rank": rank, "world_size": world_size, "num_workers": 0, "shuffle": True}
            loader = rl.Loader(
                rows, batch_size=50, steps_per_epoch=9, shuffle_bytes=9000, **options
            )
            if states:
                loader.load_state_dict(states)
            found += labels(itertools.islice(endless(loader), steps))
            saved.append(through_json(loader))
        states = saved
    assert whole_passes(found, range(1800)) >= 2 and max(read[3, rank] for rank in range(3)) < 1500
