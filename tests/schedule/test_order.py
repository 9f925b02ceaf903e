"""Which samples come, in which order, and with which random draws."""

import copy
import itertools
import pickle
import random
from collections import Counter

import numpy as np
import pytest
import torch
from support import Calls, Numbered, labels, same
from torch.utils.data import BatchSampler, DistributedSampler

import ringload as rl
from ringload import ops


def rows(size):
    return rl.Arrays({"label": np.arange(size)})


def epoch_of(size, epoch, **options):
    with rl.Loader(rows(size), batch_size=size, shuffle=True, num_workers=0, **options) as loader:
        loader.set_epoch(epoch)
        return labels(loader)


@pytest.mark.parametrize("case", range(25))
def test_every_sample_comes_once_per_epoch(case):
    rng = random.Random(case)
    size, batch_size = rng.choice([0, 1, 2, 63, 64, 65, 1000, 4097]), rng.choice([1, 3, 64, 5000])
    drop_last, shuffle = rng.random() < 0.3, rng.random() < 0.7
    options = {"batch_size": batch_size, "drop_last": drop_last, "shuffle": shuffle}
    with rl.Loader(rows(size), num_workers=rng.choice([0, 1, 3]), **options) as loader:
        for _ in range(2):
            batches = []
            for batch in loader:
                assert loader.indices.tolist() == batch["label"].tolist()
                batches.append(batch)
            seen = labels(batches)
            assert len(batches) == len(loader)
            assert len(set(seen)) == len(seen) == size - (size % batch_size if drop_last else 0)
            assert set(seen) <= set(range(size)) and (shuffle or seen == sorted(seen))


def with_noise(sample):
    return {**sample, "noise": [random.random(), np.random.rand(), torch.rand(()).item()]}


def own_draw(label, rng):
    return rng.random()


def shake(batch):
    batch["noise"] += np.random.rand()
    return batch


def random_epochs(folder, **options):
    steps = [
        ops.Decode(),
        ops.RandomResizedCrop(32),
        with_noise,
        ops.RandomHorizontalFlip(),
        ops.Map(own_draw, key="label", out="draw", rng=True),
    ]
    options = {"batch_size": 17, "shuffle": True, "batch_ops": [shake], **options}
    with rl.Loader(rl.ImageFolder(folder), steps, **options) as loader:
        return [list(loader) for _ in range(2)]


@pytest.mark.parametrize(
    ("workers", "method"), [(1, "fork"), (5, "fork"), (2, "forkserver"), (2, "spawn")]
)
def test_same_seed_gives_the_same_bytes(folder, workers, method):
    expected = random_epochs(folder, num_workers=0)
    assert same(random_epochs(folder, num_workers=workers, start_method=method), expected)


def test_draws_differ_between_samples_epochs_seeds_and_generators(folder):
    batches = itertools.chain(*random_epochs(folder), *random_epochs(folder, seed=1))
    draws = [value for b in batches for value in [*b["noise"].ravel(), *b["draw"]]]
    assert len(set(draws)) == len(draws) == 4 * 24 * 4


def test_in_process_loading_leaves_the_global_generators_alone(folder):
    def after(action):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        action()
        return with_noise({})

    assert after(lambda: random_epochs(folder, num_workers=0)) == after(lambda: None)


class Jitter:
    def __init__(self):
        self.generator = np.random.default_rng()

    def __call__(self, value):
        return value + self.generator.random()


def test_code_that_owns_a_generator_gets_a_warning_and_a_recipe(recwarn):
    jitter = Jitter()
    with pytest.warns(UserWarning, match="Jitter has a random generator of its own"):
        rl.Loader(range(4), [jitter])

    def seeded(value, rng):
        jitter.generator = rng
        return jitter(value)

    steps = [ops.Map(seeded, rng=True)]
    runs = [list(rl.Loader(range(40), steps, batch_size=8, num_workers=n)) for n in (0, 3)]
    assert same(*runs) and not [w for w in recwarn if "generator" in str(w.message)]


def test_seed_and_epoch_are_not_interchangeable():
    orders = [tuple(epoch_of(50, epoch, seed=seed)) for seed in range(-1, 4) for epoch in range(5)]
    assert len(set(orders)) == len(orders)


def chi_square(counts):
    counts = np.asarray(counts, float)
    return ((counts - counts.mean()) ** 2 / counts.mean()).sum()


def test_small_shuffles_reach_all_permutations_equally():
    with rl.Loader(rows(4), batch_size=4, shuffle=True, num_workers=0) as loader:
        counts = Counter(tuple(labels(loader)) for _ in range(12_000))
    assert len(counts) == 24 and chi_square(list(counts.values())) < 55  # p = 0.0002


@pytest.mark.parametrize("size", [100, 1000, 5000, 70_000])
def test_shuffle_has_the_statistics_of_torchs(size):
    def statistics(order):
        order, places = np.asarray(order), np.arange(size)
        blocks = np.bincount(places * 5 // size * 5 + order * 5 // size)
        steps = np.diff(order)
        parity = np.mean(order % 2 == places % 2)
        return [chi_square(blocks), np.mean(steps > 0), np.abs(steps).mean() / size, parity]

    generator = torch.Generator().manual_seed(0)
    ours = np.array([statistics(epoch_of(size, epoch)) for epoch in range(60)])
    theirs = np.array([statistics(torch.randperm(size, generator=generator)) for _ in range(60)])
    assert (abs(ours.mean(0) - theirs.mean(0)) < 4 * theirs.std(0) * (2 / 60) ** 0.5).all()
    assert (abs(np.log(ours.std(0) / theirs.std(0))) < 0.55).all()


@pytest.fixture(params=[0, 2])
def shuffled(request):
    with rl.Loader(rows(20), batch_size=5, shuffle=True, num_workers=request.param) as loader:
        yield loader


def test_unused_iterators_do_not_move_the_epoch(shuffled):
    iter(shuffled), iter(shuffled)
    assert labels(shuffled) == epoch_of(20, 0)


def test_stopping_at_len_or_breaking_moves_on(shuffled):
    assert labels(itertools.islice(shuffled, len(shuffled))) == epoch_of(20, 0)
    assert labels(itertools.islice(shuffled, 1)) == epoch_of(20, 1)[:5]
    assert labels(shuffled) == epoch_of(20, 2)


def test_set_epoch_may_come_at_any_time(shuffled):
    batches = iter(shuffled)
    shuffled.set_epoch(7)
    assert labels([next(batches)]) == epoch_of(20, 7)[:5]
    shuffled.set_epoch(7)
    assert labels(batches) == epoch_of(20, 7)
    assert labels(shuffled) == epoch_of(20, 8) and list(batches) == []


def test_a_peek_does_not_disturb_the_loop_around_it(shuffled):
    batches = iter(shuffled)
    first = next(batches)
    assert labels([next(iter(shuffled))]) == epoch_of(20, 1)[:5]
    assert labels([first, *batches]) == epoch_of(20, 0)


class Rotating:
    """Keeps its epoch under a name of its own."""

    def __init__(self):
        self.turn, self.passes = 0, 0

    def set_epoch(self, epoch):
        self.turn = epoch

    def __len__(self):
        return 6

    def __iter__(self):
        self.passes += 1
        return iter(np.roll(np.arange(6), -self.turn))


def test_a_sampler_is_told_the_epoch_and_iterated_at_the_first_next():
    sampler = Rotating()
    with rl.Loader(rows(6), sampler=sampler, batch_size=4, num_workers=2) as loader:
        batches = iter(loader)
        assert sampler.passes == 0 and len(loader) == 2
        assert [labels(batches)[0], labels(loader)[0], labels(loader)[0]] == [0, 1, 2]
        assert sampler.passes == 3 and loader.indices.tolist() == [0, 1]
    assert next(iter(pickle.loads(pickle.dumps(sampler)))) == 2


@pytest.mark.parametrize("epochs", [(3, 4), (0, 0), (5, 0)])
def test_a_samplers_own_set_epoch_wins_even_after_iter(epochs):
    sampler = Rotating()
    with rl.Loader(rows(6), sampler=sampler, batch_size=4, num_workers=2) as loader:
        for epoch in epochs:
            batches = iter(loader)
            loader.sampler.set_epoch(epoch)
            assert labels(batches)[0] == epoch


def test_a_copy_of_a_sampler_is_told_its_own_loaders_epoch():
    first = rl.Loader(rows(6), sampler=Rotating(), num_workers=0)
    second = rl.Loader(rows(6), sampler=copy.copy(first.sampler), num_workers=0)
    second.set_epoch(3)
    assert labels(second)[0] == 3 and first.sampler.turn == 0


def test_a_batch_sampler_passes_the_epoch_to_its_sampler():
    sampler, twin = (DistributedSampler(range(30), 2, 1) for _ in range(2))
    with rl.Loader(rows(30), batch_sampler=BatchSampler(sampler, 4, False)) as loader:
        for epoch in range(3):
            twin.set_epoch(epoch)
            assert [b["label"].tolist() for b in loader] == list(BatchSampler(twin, 4, False))


def test_a_samplers_repeats_get_different_draws(folder):
    steps = [ops.Decode(), ops.RandomResizedCrop(16)]
    with rl.Loader(rl.ImageFolder(folder), steps, sampler=[3] * 8, batch_size=8) as loader:
        assert len({image.tobytes() for image in next(iter(loader))["image"]}) == 8


def test_sampler_keys_need_not_be_integers():
    with rl.Loader({"a": 1, ("b", 2): 2}, sampler=[("b", 2), "a"], batch_size=2) as loader:
        assert next(iter(loader)).tolist() == [2, 1] and loader.indices == [("b", 2), "a"]


def test_an_endless_sampler_is_read_lazily():
    with rl.Loader(Calls(0, lambda i: i), sampler=itertools.count(), batch_size=2) as loader:
        assert [b.tolist() for b in itertools.islice(loader, 2)] == [[0, 1], [2, 3]]


def test_a_samplers_error_comes_after_its_good_batches():
    def sampler():
        yield from range(8)
        raise KeyError("no more")

    seen = []
    with rl.Loader(Numbered(8), sampler=sampler(), batch_size=2) as loader, pytest.raises(KeyError):
        seen.extend(loader)
    assert labels(seen) == list(range(8))


def test_length_buckets_keep_an_epoch_that_was_set_before_the_loader_was_made():
    buckets = rl.LengthBuckets(range(40), 4, seed=np.int64(1))
    buckets.set_epoch(3)
    expected = list(itertools.chain(*buckets))
    assert labels(rl.Loader(rows(40), batch_sampler=buckets, num_workers=0)) == expected
