"""`Mix` and `Pipeline`. A label's thousands say which part it is from."""

import itertools
import os
import time

import numpy as np
import pytest
from support import labels, real_labels, same

import ringload as rl
from ringload import ops


@pytest.fixture(params=["indexed", "streamed"])
def part(request):
    def part(number, size):
        rows = [{"label": 1000 * number + n} for n in range(size)]
        return rows if request.param == "indexed" else lambda: iter(rows)

    return part


def epoch(source, *steps, **options):
    with rl.Loader(source, steps, **{"batch_size": 16, "num_workers": 0} | options) as loader:
        return labels(loader)


def worst_error(found, shares):
    """In samples, over all runs of 1,000."""
    counts = np.cumsum(np.array(found)[:, None] // 1000 == np.arange(len(shares)), axis=0)
    return np.abs(counts[1000:] - counts[:-1000] - 1000 * np.array(shares)).max()


@pytest.mark.parametrize("shuffle", [False, True])
def test_nested_weights_hold_over_any_thousand_samples(part, shuffle):
    inner = rl.Mix([part(1, 300), part(2, 7), part(3, 500)], [5, 0.1, 2.9])
    mix = rl.Mix([part(0, 900), inner, part(9, 5)], [0.6, 0.4, 0])
    found = epoch(mix, shuffle=shuffle, steps_per_epoch=300)
    assert worst_error(found, [0.6, 0.25, 0.005, 0.145]) <= 3
    second = [n for n in found if n // 1000 == 1]
    assert sorted(second[:300]) == sorted(second[300:600]) == list(range(1000, 1300))
    assert (second[:300] != second[300:600]) == shuffle


@pytest.mark.parametrize(("world_size", "batch_size"), [(2, 1), (4, 16), (8, 3)])
def test_every_rank_has_the_weights(part, world_size, batch_size):
    mix = rl.Mix([part(0, 400), part(1, 400), part(2, 400)], [2, 1, 1])
    ranks = {"rank": 1, "world_size": world_size, "batch_size": batch_size}
    assert (
        worst_error(epoch(mix, steps_per_epoch=2000 // batch_size, **ranks), [0.5, 0.25, 0.25]) <= 5
    )


@pytest.mark.parametrize(
    ("sizes", "weights", "stop", "expected"),
    [
        ((2, 4), None, "first", [0, 1000, 1, 1001]),
        ((4, 2), None, "first", [0, 1000, 1, 1001, 2]),
        ((2, 2), None, "all", [0, 1000, 1, 1001]),
        ((1, 3), None, "all", [0, 1000, 0, 1001, 0, 1002]),
        ((4, 2), (2, 1), "all", [0, 1000, 1, 2, 1001, 3]),
    ],
)
def test_where_an_epoch_ends(part, sizes, weights, stop, expected):
    mix = rl.Mix([part(number, size) for number, size in enumerate(sizes)], weights, stop)
    assert epoch(mix) == epoch(mix, batch_size=1) == expected


def test_streams_and_rows_make_the_same_mix():
    def mix(make):
        parts = [make([{"label": 1000 * n + i} for i in range(9 + 20 * n)]) for n in range(4)]
        return rl.Mix([rl.Mix(parts[:2], [1, 2]), *parts[2:]], [3, 1.5, 1], "all")

    assert epoch(mix(list)) == epoch(mix(lambda rows: lambda: iter(rows)))


def test_a_filter_in_a_part_keeps_the_weights_and_one_after_the_mix_does_not(part):
    keep = ops.Filter(lambda sample: sample["label"] < 1000 or sample["label"] % 3 == 0)
    inside = rl.Mix([part(0, 900), rl.Pipeline(part(1, 900), keep)])
    for source, steps, share in (
        (inside, [], 0.5),
        (rl.Mix([part(0, 900), part(1, 900)]), [keep], 0.25),
    ):
        with rl.Loader(source, steps, batch_size=20, steps_per_epoch=60, num_workers=2) as loader:
            assert np.mean(np.array(labels(loader)) >= 1000) == pytest.approx(share, abs=0.002)
            stats = loader.stats()
        assert [(each.name[:2], each.weight) for each in stats.parts] == [("0:", 0.5), ("1:", 0.5)]
        assert stats.parts[1].share == pytest.approx(share, abs=0.01)
        assert "for a weight of 50.0%" in str(stats)


def test_each_part_has_its_own_ops_and_then_the_loaders(folder):
    def part(size):
        return rl.Pipeline(rl.ImageFolder(folder), [ops.Decode(), ops.Resize((size, size))])

    def images(source):
        with rl.Loader(source, [ops.CenterCrop(16)], batch_size=48, num_workers=2) as loader:
            return next(iter(loader))["image"]

    mixed = images(rl.Mix([part(20), part(40)]))
    assert same(mixed[::2].copy(), images(part(20))) and same(mixed[1::2].copy(), images(part(40)))


def test_a_pipeline_is_its_source_with_those_ops_first(folder):
    first, then = [ops.Decode(), ops.RandomCrop(16)], [ops.RandomHorizontalFlip()]
    options = {"batch_size": 6, "sampler": range(23, 0, -2), "num_workers": 0}
    nested = rl.Pipeline(rl.Pipeline(rl.ImageFolder(folder), first[0]), first[1:])
    plain = rl.Loader(rl.ImageFolder(folder), first + then, **options)
    assert same(list(loader := rl.Loader(nested, then, **options)), list(plain))
    assert loader.source is nested


def test_an_indexed_mix_has_a_length_and_indices_and_needs_no_steps_on_ranks():
    mix = rl.Mix([[{"label": n} for n in range(14)], [{"label": n} for n in range(14, 21)]], [2, 1])
    ranks = [
        rl.Loader(mix, batch_size=2, shuffle=True, rank=n, world_size=4, num_workers=0)
        for n in range(4)
    ]
    assert sorted(real_labels(ranks)) == list(range(21)) and len(ranks[0]) == 3
    with rl.Loader(mix, batch_size=5, shuffle=True) as loader:
        assert all((batch["label"] == loader.indices).all() for batch in loader)


def test_a_bad_sample_names_its_part_and_is_replaced_from_it(part):
    def picky(sample):
        return {"label": sample["label"], "x": 1 / (sample["label"] != 1003)}

    mix = rl.Mix([part(0, 8), part(1, 8)])
    with rl.Loader(mix, [picky], batch_size=16, on_error="replace") as loader:
        assert [label // 1000 for label in labels(loader)] == [0, 1] * 8
        assert "Sample 3 (part 1 of the Mix) failed in" in str(*loader.errors)


@pytest.mark.filterwarnings("error:Worker")
def test_a_filter_that_is_still_at_work_when_an_epoch_ends_keeps_its_records(tmp_path):
    for number, size in (0, 40), (1, 900):
        rows = (f'{{"label": {1000 * number + n}, "pad": "{" " * 300}"}}\n' for n in range(size))
        (tmp_path / f"{number}.jsonl").write_text("".join(rows))

    def slow(sample):
        time.sleep(0.002)
        return sample["label"] >= 1000 or os._exit(1)

    short, long = (rl.JsonLines(tmp_path / f"{number}.jsonl") for number in (0, 1))
    mix = rl.Mix([short, rl.Pipeline(long, ops.Filter(slow))])
    with rl.Loader(mix, batch_size=8, shuffle=True, shuffle_bytes=20_000, num_workers=4) as loader:
        assert [len(set(labels(loader))) for _ in range(12)] == [80] * 12


def test_parts_with_other_fields_get_a_remedy(part):
    with pytest.raises(rl.SampleError, match="same fields with a Pipeline"):
        epoch(rl.Mix([part(0, 4), [{"other": 1}] * 4]))


@pytest.mark.parametrize("stop", ["first", "all"])
def test_an_empty_part_is_an_error(part, stop):
    with pytest.raises((ValueError, rl.RingloadError), match="Mix has no samples"):
        epoch(rl.Mix([part(0, 4), part(1, 0)], stop=stop))


def test_a_state_is_refused_under_other_weights(part):
    def loader(*weights):
        return rl.Loader(rl.Mix([part(0, 9), part(1, 9)], weights), num_workers=0)

    list(itertools.islice(first := loader(1, 1), 3))
    loader(2, 2).load_state_dict(first.state_dict())
    with pytest.raises(ValueError, match=r"saved with Mix\(0.5 .*same mixes, weights and filters"):
        loader(1, 3).load_state_dict(first.state_dict())


@pytest.mark.parametrize(
    "arguments",
    [
        ([],),
        ([[1]], [1, 2]),
        ([[1]], [0]),
        ([[1], [2]], [2, -1]),
        ([[1]], [np.nan]),
        ([[1]], None, "last"),
        (range(3),),
    ],
)
def test_wrong_arguments_are_refused(arguments):
    with pytest.raises((TypeError, ValueError), match=r"Mix|stop"):
        rl.Mix(*arguments)
