"""A run resumes at any step, on any number of workers and ranks, or is refused clearly."""

import itertools
import random

import pytest
from support import labels, real_labels, same

import ringload as rl
from contract.loading import (
    check_resume_from_every_position,
    endless,
    noisy,
    through_json,
    whole_passes,
)
from contract.sources import ROWS, STREAMS, Kind, rows

RUNS = [
    *itertools.product(ROWS, ["shuffled"], [None, 3]),
    *itertools.product(ROWS, ["in_order"], [None]),
    *itertools.product(rows(Kind.ITERABLE), ["in_order"], [3]),
    # What is dropped depends on the kind of source alone, so one row stands for each kind.
    *itertools.product([rows(kind)[0] for kind in Kind], ["drop_last"], [None, 3]),
]


@pytest.mark.parametrize(("row", "order", "steps"), RUNS, ids=str)
def test_resume_from_every_position_twice_in_a_row(write, order, steps):
    data = write(11)
    options = {"batch_size": 3, "steps_per_epoch": steps}
    options |= {"shuffle": order != "in_order", "drop_last": order == "drop_last"}

    def make(workers):
        return data.loader(noisy, num_workers=workers, **options)

    check_resume_from_every_position(make, workers=1, later_workers=2)


def test_a_state_from_the_end_of_an_epoch_leads_to_the_next(write):
    data = write(11)
    options = {"batch_size": 4, "shuffle": True}
    original = data.loader(**options)
    list(itertools.islice(original, 3))
    state, following = original.state_dict(), labels(original)
    for epoch, expected in (None, following), (0, []), (1, following):
        loader = data.loader(**options)
        loader.load_state_dict(state)
        if epoch is not None:
            loader.set_epoch(epoch)
        assert labels(loader) == expected
        assert expected or labels(loader) == following


def test_no_op_runs_again_on_a_delivered_sample(write):
    data, seen = write(40), []
    original = data.loader(batch_size=4, shuffle=True)
    delivered = labels(itertools.islice(original, 7))
    resumed = data.loader(lambda s: seen.append(s["label"]) or s, batch_size=4, shuffle=True)
    resumed.load_state_dict(original.state_dict())
    rest = labels(itertools.islice(resumed, 1))
    assert len(rest) == 4 and seen[:4] == rest and not set(rest) & set(delivered)


@pytest.mark.parametrize("steps", [None, 4])
@pytest.mark.parametrize("row", rows(Kind.INDEXED, Kind.MIXED, Kind.SAMPLER, *STREAMS), ids=str)
def test_another_batch_size_goes_on_through_the_data(write, steps):
    data = write(30)
    first, second = (data.loader(batch_size=n, shuffle=True, steps_per_epoch=steps) for n in (4, 3))
    found = labels(itertools.islice(endless(first), 5))
    second.load_state_dict(first.state_dict())
    found += labels(itertools.islice(endless(second), 15))
    assert sorted(found[:30]) == sorted(found[30:60]) == list(range(30))


@pytest.mark.parametrize("steps", [None, 4])
def test_every_rank_resumes_from_the_first_ranks_state(write, steps):
    data = write(16)
    options = {"shuffle": True, "steps_per_epoch": steps}
    if data.is_unsized and not steps:
        with pytest.raises(ValueError, match=r"unknown length.*steps_per_epoch"):
            data.on_ranks(2, **options)
        return
    before = data.on_ranks(2, noisy, **options)
    running = list(map(endless, before))
    for batches in running:
        list(itertools.islice(batches, 30))
    state = through_json(before[0])
    if isinstance(data.source, rl.Mix | rl.Pipeline) and data.row.kind is Kind.COMBINED:
        with pytest.raises(ValueError, match=r"from rank 0 of 2 ranks.*this is rank 1.*list"):
            data.on_ranks(2, noisy, state=state, **options)
        state = [*map(through_json, before)]
    after = data.on_ranks(2, noisy, state=state, **options)
    for loader, batches in zip(after, running, strict=True):
        assert same(list(loader), list(itertools.islice(batches, 2)))


@pytest.mark.parametrize(
    "row", rows(Kind.INDEXED, Kind.MIXED, Kind.SAMPLER, Kind.BATCH_SAMPLER), ids=str
)
def test_another_world_size_goes_on_in_the_middle_of_an_epoch(row, write):
    largest_batch = 1 if row.kind is Kind.BATCH_SAMPLER else 4  # Its batches are dealt out whole.
    for seed in range(15):
        rng = random.Random(seed)
        data = write(rng.randint(1, 40))
        ranks, batch_size = rng.randint(2, 5), rng.randint(1, largest_batch)
        before = data.on_ranks(ranks, batch_size=batch_size, shuffle=True)
        found = real_labels(before, rng.randint(1, len(before[0])))
        state = before[0].state_dict()
        if row.kind is Kind.INDEXED:
            assert all(loader.state_dict() == state for loader in before)
        ranks, batch_size = rng.randint(2, 5), rng.randint(1, largest_batch)
        after = data.on_ranks(ranks, state=state, batch_size=batch_size, shuffle=True)
        for loader in after:
            loader.set_epoch(0)
        assert sorted(found + real_labels(after)) == list(range(data.size)), seed


@pytest.mark.parametrize("one_state", [False, True])
@pytest.mark.parametrize("row", [*rows(Kind.SHARDS), rows(Kind.ITERABLE)[0]], ids=str)
def test_a_stream_changes_its_world_size_twice_in_the_middle_of_an_epoch(write, one_state):
    for seed in range(4):
        rng, found, state = random.Random(seed), [], None
        data = write(rng.randint(30, 60), padding=700)
        data.count()
        for steps in (rng.randint(1, 3), rng.randint(0, 2), None):
            options = {"batch_size": rng.randint(1, 2), "shuffle": seed > 0}
            ranks = data.on_ranks(rng.randint(1, 3), state=state, **options)
            found += real_labels(ranks, steps)
            state = through_json(rng.choice(ranks)) if one_state else [*map(through_json, ranks)]
        assert sorted(found) == list(range(data.size)), seed


@pytest.mark.parametrize("row", rows(*STREAMS), ids=str)
def test_a_stream_that_carries_on_changes_its_world_size_at_any_step(write):
    data, found, state = write(40, padding=700), [], None
    options = {"shuffle": True, "steps_per_epoch": 4, "batch_size": 2}
    for world_size, steps in (2, 3), (3, 1), (1, 100):
        ranks = data.on_ranks(world_size, state=state, **options)
        found += [n for loader in ranks for n in labels(itertools.islice(endless(loader), steps))]
        state = [*map(through_json, ranks)]
    assert whole_passes(found, range(40)) >= 3


def test_a_state_after_an_error_leads_back_to_the_batch(write):
    data = write(9)
    expected = labels(data.loader(batch_size=3))
    broken = data.loader(lambda s: 1 // (s["label"] != expected[4]), batch_size=3)
    with pytest.raises(rl.SampleError):
        list(broken)
    repaired = data.loader(batch_size=3)
    repaired.load_state_dict(broken.state_dict())
    assert labels(repaired) == expected[3:]


def test_a_state_follows_the_data_to_another_folder_but_not_to_another_seed(write):
    batches = iter(original := write(12).loader(shuffle=True))
    next(batches)
    state, moved = through_json(original), write(12)
    resumed = moved.loader(shuffle=True)
    resumed.load_state_dict(state)
    assert labels(resumed) == labels(batches)
    with pytest.raises(ValueError, match="seed=0, and this loader has 1"):
        moved.loader(shuffle=True, seed=1).load_state_dict(state)


@pytest.mark.parametrize(
    "row", [row for row in ROWS if "iterable" not in f"{row} {row.kind}".lower()], ids=str
)
def test_a_state_is_refused_by_other_data(row, write):
    """A built-in source must define `data_fingerprint`. A dataset is known only by its length."""
    state = through_json(write(12).loader())
    built_in = hasattr(rl, row.name.split()[0])
    for other in [write(14), write(12, first=20)] if built_in else [write(13)]:
        with pytest.raises(ValueError, match="other data"):
            other.loader().load_state_dict(state)
