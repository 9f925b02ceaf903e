"""`state_dict` and `load_state_dict`: samplers, stored states, and states that do not fit."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from contract.loading import check_resume_from_every_position, noisy, through_json
from records import numbered_shards
from support import Calls, Numbered, labels
from torch.utils import data

import ringload as rl
from ringload.torch import DataLoader


class Remembering:
    """Its state is only what it will shuffle with next."""

    def __init__(self):
        self.passes = 0

    def __iter__(self):
        self.passes += 1
        return iter(np.random.default_rng(self.passes).permutation(11))

    def state_dict(self):
        return {"passes": self.passes}

    def load_state_dict(self, state):
        self.passes = state["passes"]


class Counting:
    """Its state is its position, which a restore makes the next pass start from."""

    def __init__(self):
        self.yielded = self.start = 0

    def __iter__(self):
        self.yielded, self.start = self.start, 0
        while self.yielded < 11:
            self.yielded += 1
            yield 11 - self.yielded

    def state_dict(self):
        return {"yielded": self.yielded}

    def load_state_dict(self, state):
        self.start = state["yielded"]


def options_for(kind, folder):
    def seeded():
        return data.RandomSampler(range(11), generator=torch.Generator().manual_seed(1))

    if kind in ("shards", "counted shards"):
        source = rl.TFRecords(folder)
        if kind == "counted shards":
            source.count()
        return {"source": source, "shuffle": True, "shuffle_bytes": 9000}
    if kind == "iterable":
        return {"source": lambda: ({"label": label} for label in range(11))}
    return {"source": Numbered(11, 1)} | {
        "own": {"shuffle": True},
        "drop_last": {"shuffle": True, "drop_last": True},
        "distributed": {"sampler": data.DistributedSampler(range(11), 1, 0)},
        "generator": {"sampler": seeded()},
        "batches": {"batch_sampler": data.BatchSampler(seeded(), 3, False), "batch_size": 1},
        "remembering": {"sampler": Remembering()},
        "counting": {"sampler": Counting()},
    }[kind]


SAMPLERS = ["distributed", "generator", "batches", "remembering", "counting"]


@pytest.mark.parametrize("steps", [None, 3])
@pytest.mark.parametrize("kind", [*SAMPLERS, "counted shards"])
@pytest.mark.slow
def test_resume_from_every_position_twice_in_a_row(tmp_path, kind, steps):
    numbered_shards(tmp_path, [5, 2, 4])

    def make(workers):
        options = {"batch_size": 3, "steps_per_epoch": steps, **options_for(kind, tmp_path)}
        return rl.Loader(ops=[noisy], num_workers=workers, **options)

    check_resume_from_every_position(make, workers=2, later_workers=1)


def test_a_sampler_with_a_state_resumes_at_the_end_of_an_epoch():
    def make():
        return rl.Loader(batch_size=4, num_workers=0, **options_for("remembering", None))

    original = make()
    list(itertools.islice(original, 3))
    state, following = original.state_dict(), labels(original)
    for epoch, expected in (None, following), (0, []):
        loader = make()
        loader.load_state_dict(state)
        if epoch is not None:
            loader.set_epoch(epoch)
        assert labels(loader) == expected
        assert expected or labels(loader) == following


def test_a_sampler_that_saves_its_position_loses_no_epoch():
    first, second = (rl.Loader(Numbered(11, 1), sampler=Counting(), batch_size=3) for _ in "ab")
    list(first)
    second.load_state_dict(first.state_dict())
    assert labels(second) == labels(first)


def test_set_epoch_keeps_a_restored_position_only_once():
    loader = rl.Loader(Numbered(10, 1), batch_size=2)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    loader.set_epoch(0)
    assert labels(loader) == list(range(2, 10))
    loader.set_epoch(0)
    assert labels(loader) == list(range(10))


def test_an_unseeded_torch_sampler_resumes_without_touching_the_global_generator():
    def make():
        return rl.Loader(Numbered(20, 1), sampler=data.RandomSampler(range(20)), batch_size=4)

    batches = iter(original := make())
    next(batches)
    resumed = make()
    resumed.load_state_dict(through_json(original))
    rest, before = labels(batches), torch.get_rng_state()
    assert labels(resumed) == rest and torch.equal(torch.get_rng_state(), before)


def test_a_sampler_that_cannot_repeat_itself_is_reported():
    original = rl.Loader(Numbered(20, 1), sampler=range(20))
    next(iter(original))
    resumed = rl.Loader(Numbered(20, 1), sampler=range(19, -1, -1))
    resumed.load_state_dict(original.state_dict())
    with pytest.warns(UserWarning, match="does not repeat the order"):
        next(iter(resumed))


def test_consumed_samples_are_not_read_and_the_position_costs_nothing():
    read = []
    loader = rl.Loader(Calls(10**12, lambda index: read.append(index) or 0), num_workers=0)
    loader.load_state_dict({**loader.state_dict(), "epoch": 10**6, "position": 10**11})
    next(iter(loader))
    assert read == [10**11]


@pytest.mark.parametrize("kind", ["generator", "counting"])
def test_a_state_after_an_error_in_the_first_batch_ignores_what_was_read_ahead(kind):
    def make(*steps):
        return rl.Loader(ops=steps, batch_size=3, num_workers=1, **options_for(kind, None))

    broken, repaired = make(lambda _: 1 / 0), make()
    with pytest.raises(rl.SampleError):
        list(broken)
    repaired.load_state_dict(broken.state_dict())
    assert labels(repaired) == labels(make())


def test_a_state_follows_moved_data_and_refuses_other_data(folder, tmp_path):
    state = rl.Loader(rl.ImageFolder(folder)).state_dict()
    moved = shutil.copytree(folder, tmp_path / "moved")
    rl.Loader(rl.ImageFolder(moved)).load_state_dict(state)
    (moved / "a" / "00.jpg").rename(moved / "a" / "01.jpg")
    with pytest.raises(ValueError, match="other data"):
        rl.Loader(rl.ImageFolder(moved)).load_state_dict(state)


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"seed": 1}, {}, "seed=0, and this loader has 1"),
        ({"shuffle": True}, {}, "shuffle=False"),
        ({"source": rl.Arrays({"x": np.arange(9) + 1})}, {}, "other data"),
        ({}, {"version": 3}, "Upgrade"),
        ({}, {"version": None}, "not a loader's state"),
        ({}, {"position": -1}, "damaged"),
        ({}, {"setup": {}}, "damaged"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(options, change, message):
    usual = {"source": rl.Arrays({"x": np.arange(9)})}
    with pytest.raises(rl.RingloadError, match=message):
        rl.Loader(**usual | options).load_state_dict(rl.Loader(**usual).state_dict() | change)


FIXTURE = Path(__file__).parents[1] / "fixtures" / "states_v1.json"


@pytest.mark.parametrize("kind", ["own", "drop_last", *SAMPLERS, "shards", "iterable"])
def test_states_of_version_1_still_load(tmp_path, kind):
    """The file is never written again: it stands for users' checkpoints."""
    numbered_shards(tmp_path, [5, 2, 4])
    saved = json.loads(FIXTURE.read_text())[kind]
    with rl.Loader(**{"batch_size": 3, **options_for(kind, tmp_path)}) as loader:
        loader.load_state_dict(saved["state"])
        assert labels(loader) + labels(loader) == saved["labels"]


@pytest.mark.parametrize("cls", [rl.Loader, DataLoader])
def test_setting_the_samplers_epoch_does_not_repeat_a_finished_one(cls):
    def run(epochs, state=None):
        sampler = data.DistributedSampler(range(8), 1, 0)
        loader, found = cls(range(8), batch_size=2, sampler=sampler, num_workers=0), []
        if state:
            loader.load_state_dict(state)
        for epoch in epochs:
            sampler.set_epoch(epoch)
            found.append([batch.tolist() for batch in loader])
        return found, loader.state_dict()

    state, (following, _) = run([0])[1], run([1])
    assert run([0, 1], state)[0] == [[], *following] and run([1], state)[0] == following


class Restoring(data.DistributedSampler):
    def state_dict(self):
        return {"epoch": self.epoch}

    def load_state_dict(self, state):
        self.set_epoch(state["epoch"])


def test_a_sampler_is_told_the_epoch_unless_the_user_is_doing_that():
    first, second = (rl.Loader(Numbered(8, 1), sampler=Restoring(range(8), 1, 0)) for _ in "ab")
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert len(labels(second)) == 7 and labels(second) == labels(first)
    second.sampler.set_epoch(40)
    second.set_epoch(3), list(second)
    assert second.sampler.epoch == 40
    second.set_epoch(4), list(second)
    assert second.sampler.epoch == 4


class Attributes:
    def set_epoch(self, epoch):
        self.first = epoch

    def __iter__(self):
        return iter([self.first, 7])

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)


def test_a_samplers_state_may_be_all_its_attributes():
    first, second = (rl.Loader(Numbered(8, 1), sampler=Attributes()) for _ in "ab")
    next(iter(first))
    second.load_state_dict(through_json(first))
    second.sampler.set_epoch(0)
    assert labels(second) == [7]
    second.sampler.set_epoch(5)
    assert labels(second) == [5, 7]


def test_a_dropped_tail_is_read_before_the_state_is_taken():
    def make():
        options = {"batch_size": 3, "drop_last": True, "num_workers": 0}
        return rl.Loader(**options, **options_for("generator", None))

    first, second = make(), make()
    for _ in first:
        state = first.state_dict()
    second.load_state_dict(state)
    assert labels(second) == labels(first)


def test_tuple_keys_that_do_not_repeat_are_reported():
    source = {(index, 224): index for index in range(4)}
    first, second = (rl.Loader(source, sampler=list(source)[::step]) for step in (1, -1))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    with pytest.warns(UserWarning, match="does not repeat"):
        next(iter(second))


class Understated(data.RandomSampler):
    """Its length is an estimate, as that of a bucketing or endless sampler often is."""

    def __iter__(self):
        return iter(range(12))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("generator", [None, torch.Generator()])
def test_a_sampler_may_go_on_past_its_length(generator, drop_last, workers):
    options = {"batch_size": 2, "drop_last": drop_last, "num_workers": workers}
    options["sampler"] = Understated(range(4), generator=generator)
    with rl.Loader(Numbered(12), **options) as loader:
        states = [loader.state_dict() for _ in loader]
    assert len(states) == 6
    for done, state in enumerate(states[:-1], 1):
        with rl.Loader(Numbered(12), **options) as loader:
            loader.load_state_dict(state)
            assert loader.state_dict() == state
            assert labels(loader) == list(range(2 * done, 12))


def test_a_sampler_that_fails_at_its_length_first_gives_its_batches():
    class Failing(Understated):
        def __iter__(self):
            return (4 // (4 - n) for n in range(5))

    with rl.Loader(range(9), sampler=Failing(range(4)), batch_size=2, num_workers=0) as loader:
        batches = iter(loader)
        assert [next(batches).tolist() for _ in range(2)] == [[1, 1], [2, 4]]
        with pytest.raises(ZeroDivisionError):
            next(batches)
