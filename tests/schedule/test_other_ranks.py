"""Where epochs carry on through a stream, another number of ranks goes on with what is left."""

import itertools
import json
import random
from collections import Counter

import pytest
from records import numbered_shards
from support import labels

import ringload as rl


def job(source, world_size, state=None, **options):
    options = {"num_workers": 0, "steps_per_epoch": 1, **options}
    loaders = [
        rl.Loader(source, rank=rank, world_size=world_size, **options) for rank in range(world_size)
    ]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


def epochs(loaders, count):
    return [label for _ in range(count) for loader in loaders for label in labels(loader)]


@pytest.mark.parametrize("seed", range(16))
def test_every_record_comes_once_a_pass_through_changes_of_the_world_size(tmp_path, seed):
    rng = random.Random(seed)
    numbered_shards(tmp_path, rng.choice([[24], [12, 12], [6] * 12]), padding=300)
    source = rl.TFRecords(tmp_path)
    options = {"shuffle": bool(seed % 2), "shuffle_bytes": rng.choice([1, 9000, 1 << 20])}
    options["num_workers"] = 2 if seed < 2 else 0
    size, state, found = source.count(), None, []
    while len(found) < 3 * size:
        world_size = rng.randint(1, 4)
        loaders = job(source, world_size, state, batch_size=12 // world_size, **options)
        found += epochs(loaders, rng.randint(0, 2))
        state = rng.choice(loaders).state_dict()
    for start in range(0, 3 * size, size):
        assert sorted(found[start : start + size]) == list(range(size))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("old", "new"), [(2, 3), (3, 1), (1, 2), (6, 2)])
def test_uneven_ranks_finish_the_passes_that_they_had_begun(tmp_path, shuffle, old, new):
    numbered_shards(tmp_path, [17, 3, 9, 2, 11])
    source = rl.TFRecords(tmp_path)
    before = job(source, old, shuffle=shuffle)
    found = epochs(before, 6)
    after = job(source, new, before[0].state_dict(), shuffle=shuffle)
    # What is left is at most the rest of two passes, and comes before anything else.
    counts = Counter(found)
    for label in (epochs([loader], 1)[0] for _ in range(200) for loader in after):
        counts[label] += 1
        if len(counts) == 42:
            break
    assert len(counts) == 42 and counts.total() <= 2 * 42 + new


@pytest.mark.parametrize("done", range(0, 16, 3))
def test_the_new_ranks_resume_exactly_from_any_of_their_states(tmp_path, done):
    numbered_shards(tmp_path, [7, 3, 9, 5], padding=300)
    source, options = rl.TFRecords(tmp_path), {"shuffle": True, "shuffle_bytes": 5000}
    before = job(source, 2, **options)
    epochs(before, 3)
    running = job(source, 3, before[1].state_dict(), **options)
    epochs(running, done)
    resumed = job(source, 3, running[done % 2].state_dict(), **options)
    assert epochs(resumed, 12) == epochs(running, 12)


def test_going_back_before_the_change_starts_the_new_ranks_own_order(tmp_path):
    source = rl.TFRecords(numbered_shards(tmp_path, [7, 3, 9]))
    before = job(source, 2, shuffle=True)
    epochs(before, 3)
    (after,) = job(source, 1, before[0].state_dict(), shuffle=True)
    after.set_epoch(0)
    assert epochs([after], 25) == epochs(job(source, 1, shuffle=True), 25)


def numbers():
    return ({"label": label} for label in itertools.count())


class Share:
    """A sampler that shards itself."""

    def __init__(self, rank, num_replicas):
        self.rank, self.num_replicas = rank, num_replicas

    def __iter__(self):
        return iter(range(self.rank, 24, self.num_replicas))


@pytest.mark.parametrize("kind", ["dealt iterable", "self-sharding iterable", "sampler"])
def test_what_cannot_be_handed_over_is_refused_with_remedies_that_work(kind, monkeypatch):
    def make(world_size):
        monkeypatch.setenv("RANK", "0")
        monkeypatch.setenv("WORLD_SIZE", str(world_size))
        options = {"steps_per_epoch": 3, "num_workers": 0}
        if kind == "sampler":
            rows = [{"label": label} for label in range(24)]
            return rl.Loader(rows, sampler=Share(0, world_size), **options)
        return rl.Loader(numbers, world_size=None if "dealt" in kind else 1, **options)

    labels(original := make(2))
    state, following = original.state_dict(), labels(original)
    with pytest.raises(ValueError, match=r"Resume on 2 ranks\. Or call set_epoch\(1\)"):
        make(3).load_state_dict(state)
    (other := make(3)).set_epoch(1)
    assert len(labels(other)) == 3
    (resumed := make(2)).load_state_dict(state)
    assert labels(resumed) == following


def test_an_epoch_chosen_before_the_ranks_are_known_is_no_change_of_ranks(monkeypatch):
    early = rl.Loader(numbers, steps_per_epoch=3, num_workers=0)
    early.set_epoch(2)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert labels(early) == [13, 15, 17]
