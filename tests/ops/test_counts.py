"""`Filter` and `FlatMap`."""

import itertools
import multiprocessing
import os
import random

import numpy as np
import pytest
from records import numbered_shards
from support import Numbered, intact, labels, same

import ringload as rl
from ringload import ops
from ringload.extend import Op


def rows(size):
    return [{"label": label} for label in range(size)]


def is_even(sample):
    return sample["label"] % 2 == 0


def nothing(sample):
    return False


def tiles(sample):
    return ({"label": 10 * sample["label"] + tile} for tile in range(10))


@pytest.fixture(params=["indexed", "shards", "iterable"])
def source_of(request, tmp_path):
    def source_of(size):
        if request.param == "shards":
            return rl.TFRecords(
                numbered_shards(tmp_path / f"{size}", [size // 2, size - size // 2])
            )
        return rows(size) if request.param == "indexed" else lambda: iter(rows(size))

    return source_of


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_stay_full_and_in_order(source_of, workers):
    steps = [ops.Filter(lambda s: s["label"] % 7 < 2), ops.FlatMap(tiles), ops.Filter(is_even)]
    with rl.Loader(source_of(300), steps, batch_size=16, num_workers=workers) as loader:
        batches = list(loader)
        with pytest.raises(TypeError, match=r"not known.*steps_per_epoch"):
            len(loader)
    assert labels(batches) == [n for n in range(0, 3000, 2) if n // 10 % 7 < 2]
    assert {len(batch["label"]) for batch in batches[:-1]} == {16}


def test_all_workers_filter_one_file_at_once(tmp_path):
    barrier, met = multiprocessing.Barrier(3), set()

    def meet(sample):
        if not met:
            met.add(barrier.wait(20))
        return [os.getpid()]

    source = rl.TFRecords(numbered_shards(tmp_path, [30]))
    with rl.Loader(source, [ops.FlatMap(meet)], batch_size=30, num_workers=3) as loader:
        assert len(set(next(iter(loader)).tolist())) == 3


@pytest.mark.parametrize("filters_first", [True, False])
def test_a_dropped_image_is_never_decoded(folder, filters_first):
    crop, keep = [ops.Decode(), ops.CenterCrop(32)], [ops.Filter(lambda s: s["label"] == 1)]
    steps = keep + crop if filters_first else crop + keep
    with rl.Loader(rl.ImageFolder(folder), crop, batch_size=8, num_workers=0) as loader:
        expected = list(loader)[1]
    with rl.Loader(rl.ImageFolder(folder), steps, batch_size=8, num_workers=0) as loader:
        loader_batch = next(iter(loader))
        assert same(loader_batch, expected) and loader.indices.tolist() == list(range(8, 16))
        stats = loader.stats()
    decoded = sum(row.calls for row in stats.stages if row.name == "Decode")
    assert 0 < decoded <= stats.filters[0].kept < stats.filters[0].seen


@pytest.mark.parametrize(
    "look",
    [
        lambda s: s["image"],
        lambda s: {**s}["image"],
        lambda s: s.get("image"),
        lambda s: next(iter(s.values())),
    ],
)
def test_a_filter_after_decoding_sees_pixels(folder, look):
    steps = [ops.Decode(), ops.Filter(lambda s: look(s).mean() > 0 and len(look(s)) > 150)]
    with rl.Loader(rl.ImageFolder(folder), steps, num_workers=0) as loader:
        assert sorted(batch["image"].shape[1] for batch in loader) == list(range(155, 201, 5))


@pytest.mark.parametrize(
    "options", [{}, {"steps_per_epoch": 2}, {"steps_per_epoch": 2, "rank": 1, "world_size": 2}]
)
def test_a_filter_that_keeps_nothing_says_so(source_of, options):
    loader = rl.Loader(source_of(40), [ops.Filter(nothing)], num_workers=1, **options)
    with loader, pytest.raises(rl.RingloadError, match=r"Filter\(nothing\) has kept none of"):
        list(loader)


def test_so_does_one_on_an_endless_iterable(monkeypatch):
    monkeypatch.setattr("ringload._schedule.streamed._op_stream._DRY_ITERABLE_INPUTS", 5000)
    loader = rl.Loader(lambda: itertools.count(), [ops.Filter(nothing)], num_workers=1)
    with loader, pytest.raises(rl.RingloadError, match="filter inside the iterable"):
        list(loader)


def test_no_rank_starves_on_a_filter_with_the_period_of_the_ranks(source_of):
    source, steps = source_of(40), [ops.Filter(lambda s: s["label"] % 4 == 0)]
    for rank in range(4):
        ranks = {"rank": rank, "world_size": 4, "num_workers": 0}
        with rl.Loader(source, steps, steps_per_epoch=12, **ranks) as loader:
            assert {label % 4 for label in labels(loader)} == {0}


def test_each_rank_filters_only_its_share(source_of):
    source, seen = source_of(8000), []
    steps = [
        ops.Filter(lambda s: seen.append(int(s["label"])) or is_even(s) or s["label"] % 3 == 0)
    ]
    with rl.Loader(
        source, steps, batch_size=50, steps_per_epoch=10, rank=2, world_size=8, num_workers=0
    ) as loader:
        assert len(labels(loader)) == 500 <= len(seen) < 1250


def test_shuffling_mixes_what_a_flat_map_makes(source_of):
    with rl.Loader(source_of(200), [ops.FlatMap(tiles)], batch_size=20, shuffle=True) as loader:
        batches = list(loader)
    assert sorted(labels(batches)) == list(range(2000))
    assert np.mean([len(set(batch["label"] // 10)) for batch in batches]) > 17


def test_a_random_filter_draws_anew_each_epoch_but_alike_for_all_workers():
    def epochs(workers):
        steps = [ops.Filter(lambda _: random.random() < 0.5)]
        with rl.Loader(rows(400), steps, batch_size=8, num_workers=workers) as loader:
            return labels(loader), labels(loader)

    first, second = epochs(0)
    assert epochs(3) == (first, second) and first != second and 150 < len(first) < 250


def test_a_flat_map_may_reuse_its_array():
    def frames(sample):
        for label in range(3):
            sample["x"][:] = sample["label"] = label
            yield sample

    with rl.Loader(Numbered(4), [ops.FlatMap(frames)], batch_size=4) as loader:
        batches = list(loader)
    assert labels(batches) == [0, 1, 2] * 4 and all(map(intact, batches))


def picky(sample):
    return 1 / (int(sample["label"]) % 10 != 3)


def test_an_error_in_a_filter_is_a_bad_sample(source_of):
    source, good = source_of(40), [n for n in range(40) if n % 10 != 3]
    with rl.Loader(source, [ops.Filter(picky)], batch_size=2, num_workers=1) as loader:
        batches = iter(loader)
        next(batches)
        state = loader.state_dict()
        with pytest.raises(rl.SampleError, match=r"(?s)3\b.*failed in Filter\(picky\).*Zero"):
            next(batches)
    for on_error in ("skip", "replace"):
        with rl.Loader(source, [ops.Filter(picky)], batch_size=2, on_error=on_error) as loader:
            loader.load_state_dict(state)
            batches = list(loader)
            assert labels(batches) == good[2:] and len(batches) == 17 and len(loader.errors) == 4


def test_errors_in_a_filter_count_against_all_that_it_has_seen():
    rare = [ops.Filter(lambda s: picky(s) and s["label"] % 100 == 0)]
    assert len(labels(rl.Loader(rows(1000), rare, on_error="skip", num_workers=0))) == 10
    loader = rl.Loader(rows(9), [ops.Filter(lambda s: 1 / 0)], on_error="skip", steps_per_epoch=1)
    with loader, pytest.raises(rl.SampleError, match="more than error_budget"):
        list(loader)
    options = {"on_error": "skip", "error_budget": 1, "steps_per_epoch": 1, "num_workers": 0}
    with pytest.raises(rl.RingloadError, match="has kept none"):
        list(rl.Loader(rows(9), [ops.Filter(lambda s: 1 / 0)], **options))


def test_substitutes_behind_a_filter_are_the_same_after_a_resume():
    steps = [ops.Filter(lambda s: s["label"] % 7), lambda s: picky(s) and s]
    first, second = (rl.Loader(rows(99), steps, batch_size=3, on_error="replace") for _ in "12")
    with first, second:
        run = [(batch, first.state_dict()) for batch in first]
        for done, (_, state) in enumerate(run[:-1], 1):
            second.load_state_dict(state)
            assert same(list(second), [batch for batch, _ in run[done:]])


@pytest.mark.filterwarnings("ignore:Worker .* take over")
def test_a_sample_that_kills_the_worker_in_a_filter_is_a_bad_sample(source_of):
    steps = [ops.Filter(lambda s: s["label"] != 70 or os._exit(3))]
    with rl.Loader(source_of(90), steps, batch_size=2, num_workers=2, on_error="skip") as loader:
        assert labels(loader) == [n for n in range(90) if n != 70]
        assert ["kills its worker" in str(error) for error in loader.errors] == [True]


def test_stats_say_what_each_op_has_kept():
    steps = [ops.Filter(is_even), ops.FlatMap(tiles)]
    with rl.Loader(lambda: iter(rows(100)), steps, batch_size=50, num_workers=2) as loader:
        list(loader)
        stats = loader.stats()
    assert stats.to_dict()["filters"] == [
        {"name": "Filter(is_even)", "seen": 100, "kept": 50},
        {"name": "FlatMap(tiles)", "seen": 50, "kept": 500},
    ]
    assert "Filter(is_even): 50 samples of 100 (50.0%)" in str(stats)


@pytest.mark.parametrize("cache_first", [True, False])
def test_a_cache_keeps_the_samples_of_one_input_apart(cache_first):
    steps = [ops.Cache(1 << 20, deterministic=True), ops.FlatMap(tiles)][
        :: 1 if cache_first else -1
    ]
    with rl.Loader(rows(5), steps, batch_size=10, num_workers=0) as loader:
        assert labels(loader) == labels(loader) == list(range(50))
        assert loader.stats().cache["hits"]


class Twice(Op):
    changes_count = True

    def make_step(self):
        return lambda sample, rng: [{**sample, "draw": rng.bits() % 1000} for _ in range(2)]


def test_an_op_of_your_own_may_change_the_count():
    (batch,) = rl.Loader(rows(3), [Twice()], batch_size=6)
    assert batch["label"].tolist() == [0, 0, 1, 1, 2, 2] and len(set(batch["draw"])) == 6
    assert len(Twice()({})) == 2 and ops.Filter(is_even)({"label": 1}) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": [0]}, "cannot go with Mix, Filter"),
        ({"rank": 0, "world_size": 2}, "Pass steps_per_epoch"),
        ({"batch_ops": [ops.Filter(is_even)]}, "cannot be in batch_ops"),
        ({"ops": [ops.RandomChoice([ops.Filter(is_even)])]}, "cannot be in another op"),
        ({"ops": [ops.FlatMap(dict)]}, "returned a dict. Yield the samples"),
        ({"ops": [ops.FlatMap(tiles), ops.Cache(99, deterministic=True), Twice()]}, "between"),
    ],
)
def test_what_cannot_work_is_refused(options, message):
    with pytest.raises((TypeError, ValueError, rl.RingloadError), match=message):
        list(rl.Loader(rows(4), **{"ops": [ops.Filter(is_even)], "num_workers": 0} | options))
