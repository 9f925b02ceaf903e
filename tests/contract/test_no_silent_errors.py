"""No wrong data comes silently, nothing is dropped without a word, and errors say where."""

import re
from pathlib import Path

import pytest
from support import ROW, intact, labels, same

import ringload as rl
from contract.loading import noisy
from contract.sources import ROWS, STREAMS, Kind

BAD = [3, 8, 9, 10, 11, 17]  # Positions in the epoch. They include a whole batch of 4.


@pytest.fixture
def data(write, caplog):
    data = write(24)
    data.count()
    caplog.clear()
    return data


def rejecting(bad):
    def picky(sample):
        if sample["label"] in bad:
            raise ValueError(sample["label"])
        return sample

    return picky


def epoch(loader, data):
    with loader:
        return [(b, (loader.indices if data.has_rows else b["label"]).tolist()) for b in loader]


def test_a_bad_sample_raises_in_place_of_its_batch(row, data):
    order = labels(data.loader())
    with data.loader(rejecting([order[5]]), batch_size=4, num_workers=1) as loader:
        batches = iter(loader)
        assert labels([next(batches)]) == order[:4]
        with pytest.raises(rl.SampleError, match=r"(?s)failed in \S*picky.*in picky\n") as caught:
            next(batches)
        assert labels(batches) == order[8:]
    error = caught.value
    assert error.stage.endswith("picky") and error.__cause__.args == (order[5],)
    assert re.match(rf"(Sample|Record|Line) {error.index}\b", str(error))
    # A shard numbers its own records.
    assert row.kind is Kind.SHARDS or not data.has_rows or error.index == order[5]
    if row.damage and hasattr(rl, row.name.split()[0]):
        assert data.folder in Path(error.path).parents and error.path in str(error)


def test_skip_shortens_batches_loses_no_step_and_says_so_once(row, data, caplog):
    order = labels(data.loader())
    bad = [order[position] for position in BAD]
    loader = data.loader(rejecting(bad), width=ROW, batch_size=4, on_error="skip", num_workers=2)
    list(loader)
    found = epoch(loader, data)
    assert [indices for _, indices in found[:2]] == [order[:3], order[4:8]]
    substitute = found[2][1]
    assert substitute == [-1] if data.has_rows else len(substitute) == 1
    assert all(intact(batch) for batch, _ in found) and len(found) == 6
    rest = labels(batch for batch, _ in found[:2] + found[3:])
    assert rest == [label for label in order if label not in bad]
    assert [error.__cause__.args[0] for error in loader.errors] == bad
    assert row.kind is Kind.SHARDS or not data.has_rows or [e.index for e in loader.errors] == bad
    assert len(caplog.records) == len(bad)


def test_replace_keeps_batches_full_and_is_reproducible(data):
    order = labels(data.loader())
    bad = {order[position] for position in BAD}
    options = {"width": ROW, "batch_size": 4, "on_error": "replace"}
    loaders = [data.loader(rejecting(bad), noisy, num_workers=n, **options) for n in (0, 1, 3)]
    runs = [epoch(loader, data) for loader in loaders]
    assert same(runs[0], runs[1]) and same(runs[0], runs[2])
    for batch, indices in runs[0]:
        assert intact(batch) and batch["label"].tolist() == indices and len(indices) == 4
    assert set(labels(batch for batch, _ in runs[0])) == set(range(24)) - bad
    assert [len(loader.errors) for loader in loaders] == [len(bad)] * 3


def test_ranks_that_skip_samples_stay_in_step(row, write):
    data = write(48 if row.kind is Kind.COMBINED else 24)  # A part's shards are half as large.
    options = {"on_error": "skip", "steps_per_epoch": 6 if data.is_unsized else None}
    if row.kind in STREAMS:  # A substitute comes from the same window, which must have a good one.
        options |= {"shuffle": True, "shuffle_bytes": 1 << 20}
    loaders = data.on_ranks(4, rejecting(BAD), **options)
    assert [len(list(loader)) for loader in loaders] == [6] * 4


@pytest.mark.parametrize("row", [row for row in ROWS if row.damage], ids=str)
def test_a_damaged_file_is_named_and_is_never_a_short_epoch(row, write):
    data = write(24)
    message = row.damage(data.folder, 13)
    with data.plain_loader(batch_size=2, num_workers=1) as loader:
        for _ in range(2):
            batches = []
            with pytest.raises(rl.RingloadError, match=message) as caught:
                batches.extend(loader)
            seen = data.numbers(batches)
            assert len(set(seen)) == len(seen) and set(seen) <= set(range(24)) - {13}

    with data.plain_loader(batch_size=2, on_error="skip") as loader:
        if caught.type is rl.FormatError or row.kind is Kind.ITERABLE:  # It cannot be read on.
            with pytest.raises(caught.type, match=message):
                list(loader)
        else:
            assert sorted(data.numbers(loader)) == [n for n in range(24) if n != 13]
            (error,) = loader.errors
            assert re.search(message, str(error))
    del caught  # Its traceback refers to this frame, and so keeps the batches alive.
