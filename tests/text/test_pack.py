"""`Pack`, against packing in plain Python."""

import itertools
import json
import random
from collections import Counter

import numpy as np
import pytest
from contract.loading import through_json
from records import megatron
from support import in_ring, ring_bytes, same

import ringload as rl
from ringload import ops
from ringload.extend import JoinOp


def documents(sizes, first=1):
    """No token occurs twice."""
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=first))
    return [{"input_ids": list(range(start, stop))} for start, stop in ends]


def some_sizes(count, largest, seed=0):
    rng = random.Random(seed)
    return [rng.randint(0, largest) for _ in range(count)]


def rows(source, *steps, **options):
    with rl.Loader(source, steps, **{"batch_size": 5, "num_workers": 0} | options) as loader:
        return [
            {name: row.tolist() for name, row in zip(batch, each, strict=True)}
            for batch in loader
            for each in zip(*batch.values(), strict=True)
        ]


def pieces(row):
    """The row's documents, without the padding."""
    pairs = zip(row["segment_ids"], row["input_ids"], strict=True)
    groups = itertools.groupby(pairs, lambda pair: pair[0])
    return [[token for _, token in group] for segment, group in groups if segment]


def plain_row(parts, length, pad_id=0):
    padding = length - sum(map(len, parts))
    return {
        "input_ids": [token for part in parts for token in part] + [pad_id] * padding,
        "position_ids": [n for part in parts for n in range(len(part))] + list(range(padding)),
        "segment_ids": [n for n, part in enumerate(parts, 1) for _ in part] + [0] * padding,
        "labels": [label for part in parts for label in [-100, *part[1:]]] + [-100] * padding,
    }


def plain_split(samples, length):
    tokens = [(n, token) for n, sample in enumerate(samples) for token in sample["input_ids"]]
    for start in range(0, len(tokens) - length + 1, length):
        groups = itertools.groupby(tokens[start : start + length], lambda pair: pair[0])
        yield plain_row([[token for _, token in group] for _, group in groups], length)


def plain_fit(samples, length):
    lists = [sample["input_ids"] for sample in samples]
    parts = [each[at : at + length] for each in lists for at in range(0, len(each), length)]
    bins = []
    for part in sorted(parts, key=len, reverse=True):
        room = (each for each in bins if sum(map(len, each)) + len(part) <= length)
        if (chosen := next(room, None)) is None:
            bins.append(chosen := [])
        chosen.append(part)
    return [plain_row(each, length, 9) for each in sorted(map(sorted, bins))]


@pytest.mark.parametrize(("length", "largest"), [(1, 3), (16, 5), (16, 200), (700, 9)])
@pytest.mark.parametrize("workers", [0, 2])
def test_split_cuts_the_joined_documents(length, largest, workers):
    samples = documents(some_sizes(400, largest))
    assert rows(samples, ops.Pack(length), num_workers=workers) == [*plain_split(samples, length)]


@pytest.mark.parametrize("largest", [5, 20, 70])
def test_fit_is_first_fit_decreasing(largest):
    samples = documents(some_sizes(200, largest))
    assert rows(samples, ops.Pack(32, mode="fit", pad_id=9)) == plain_fit(samples, 32)


@pytest.mark.parametrize("shuffle", [False, True])
def test_fit_keeps_documents_whole_across_many_groups(shuffle):
    samples = documents(some_sizes(4000, 20))
    found = rows(samples, ops.Pack(16, mode="fit"), shuffle=shuffle, num_workers=2)
    lists = [sample["input_ids"] for sample in samples]
    expected = [each[at : at + 16] for each in lists for at in range(0, len(each), 16)]
    assert sorted(piece for row in found for piece in pieces(row)) == expected
    assert all(row == plain_row(pieces(row), 16) for row in found)


@pytest.mark.parametrize("shuffle", [False, True])
def test_fit_wastes_little_on_openwebtext(data, shuffle):
    source = rl.TokenFile([data / "text" / "openwebtext_gpt2"] * 3)
    with rl.Loader(source, ops.Pack(2048, mode="fit"), batch_size=64, shuffle=shuffle) as loader:
        segments = np.concatenate([batch["segment_ids"] for batch in loader])
        (counts,) = loader.stats().packs
    assert counts.tokens == (segments > 0).sum() == 3 * 1_361_845
    assert counts.padding == (segments == 0).sum() < 0.02 * segments.size


def test_shuffled_rows_of_long_documents_are_spread_and_cut_no_more_often():
    samples = documents([1003] * 20)
    found = rows(samples, ops.Pack(10), shuffle=True)
    assert sorted(token for row in found for token in row["input_ids"]) == list(range(1, 20_061))
    assert sum(len(pieces(row)) for row in found) < len(found) + 20
    assert len({row["input_ids"][0] // 1003 for row in found[:40]}) > 10


def test_the_remainder_is_reported_or_starts_the_next_pass(caplog):
    samples = documents([4, 7, 3])
    with rl.Loader(samples, ops.Pack(4), batch_size=2) as loader:
        assert [len(batch["labels"]) for _ in range(2) for batch in loader] == [2, 1, 2, 1]
        stats = loader.stats()
    (record,) = caplog.records
    assert "Pack(4) leaves out the last 2 tokens" in record.message
    assert stats.to_dict()["packs"][0]["remainder"] == 2 and "2 left over" in str(stats)
    assert rows(samples, ops.Pack(99)) == [] and "last 14 tokens" in caplog.records[1].message
    found = rows(samples, ops.Pack(33), steps_per_epoch=4)
    assert found == [*plain_split(samples * 50, 33)][:20] and len(caplog.records) == 2


@pytest.mark.parametrize("mode", ["split", "fit"])
def test_other_fields_are_packed_in_step(mode):
    def with_fields(sample):
        ids = np.array(sample["input_ids"], np.uint16)
        per_token = {
            "labels": [-100 if n % 2 else n + 5 for n in ids.tolist()],
            "mask": ids % 3 > 0,
        }
        others = {"id": 7, "url": "u", "meta": {"a": [1]}, "tags": [], "position_ids": ids}
        return {"input_ids": ids, "vector": np.outer(ids, [0.5, 2]), **per_token, **others}

    steps = [with_fields, ops.Pack(16, mode=mode)]
    (batch,) = rl.Loader(documents(some_sizes(50, 30)), steps, batch_size=99)
    ids, is_target = batch["input_ids"], (batch["position_ids"] > 0) & (batch["segment_ids"] > 0)
    assert list(batch) == ["input_ids", "position_ids", "segment_ids", "labels", "mask", "vector"]
    assert same(batch["labels"], np.where(is_target & (ids % 2 == 0), ids + 5, -100))
    assert same(batch["mask"], ids % 3 > 0) and same(batch["vector"], ids[..., None] * [0.5, 2])


def test_the_padding_of_a_document_is_taken_off():
    samples = [{"input_ids": [5, 6, 0], "attention_mask": [1, 1, 0], "labels": [1, 2, 3]}] * 2
    expected = plain_row([[5, 6]] * 2, 4) | {"labels": [-100, 2, -100, 2]}
    assert rows(samples, ops.Pack(4)) == [expected]


def test_lists_of_a_table_arrive_as_one_array_in_the_ring():
    pa = pytest.importorskip("pyarrow")
    table = pa.Table.from_pylist(documents(some_sizes(300, 900)))
    batch = next(iter(rl.Loader(table, ops.Pack(8192), batch_size=4, num_workers=1)))
    assert batch["input_ids"].ravel().tolist() == list(range(1, 32_769))
    assert all(map(in_ring, batch.values()))


def test_ops_go_before_between_and_after_packs():
    def twice(sample):
        return [sample, sample]

    def tokens_only(row):
        row["input_ids"] += 1
        return row["input_ids"]

    samples = documents(some_sizes(90, 12))
    is_even = ops.Filter(lambda row: row["input_ids"][0] % 2 == 0)
    steps = [ops.FlatMap(twice), ops.Pack(5), is_even, tokens_only, ops.Pack(12)]
    inner = (row["input_ids"] for row in plain_split([*itertools.chain(*map(twice, samples))], 5))
    kept = [{"input_ids": [n + 1 for n in row]} for row in inner if row[0] % 2 == 0]
    assert rows(samples, *steps, num_workers=2) == [*plain_split(kept, 12)]


BAD = {
    r"'input_ids' must be one list of token ids, and is str.*Tokenize": {"input_ids": "text"},
    r"no field 'input_ids'; its fields are 'text'": {"text": "text"},
    r"is float64 \(1,\)": {"input_ids": [0.5]},
    r"is int64 \(1, 2\)": {"input_ids": [[1, 2]]},
    r"'mask' has 1 items for 2 tokens": {"input_ids": [1, 2], "mask": [1]},
    r"'labels' has 0 items for 2 tokens": {"input_ids": [1, 2], "labels": []},
    r"'labels' must be one list of token ids, and is NoneType": {"input_ids": [1], "labels": None},
    r"'mask' has nulls": {"input_ids": [1, 2], "mask": [1, None]},
    r"packed already": {"input_ids": [1, 2, 3], "position_ids": [0, 1, 0]},
    r"Pack makes 'segment_ids'": {"input_ids": [1], "segment_ids": [1]},
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_document_is_named_or_left_out(message):
    good = documents([3] * 9)
    samples = [*good[:4], BAD[message], *good[4:]]
    with pytest.raises(rl.SampleError, match=rf"Sample 4 failed in Pack\(4\).*{message}"):
        rows(samples, ops.Pack(4))
    with rl.Loader(samples, ops.Pack(4), batch_size=99, on_error="replace") as loader:
        assert [batch["input_ids"].ravel().tolist() for batch in loader] == [list(range(1, 25))]
        assert [error.index for error in loader.errors] == [4]


@pytest.mark.parametrize("mode", ["split", "fit"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_state_from_before_a_bad_document_holds_once_that_is_repaired(mode, shuffle):
    def broken(sample):
        return 1 / 0 if sample["input_ids"][0] == 9001 else sample

    samples, pack, found = documents([5] * 3000), ops.Pack(8, mode=mode), []
    loader = rl.Loader(samples, [broken, pack], shuffle=shuffle, num_workers=0)
    with pytest.raises(rl.SampleError, match="Sample 1800 failed in broken"):
        found.extend(loader)
    repaired = rl.Loader(samples, pack, shuffle=shuffle, num_workers=0)
    repaired.load_state_dict(through_json(loader))
    assert found and same(found + list(repaired), list(rl.Loader(samples, pack, shuffle=shuffle)))


def test_documents_with_other_fields_are_refused():
    samples = [{"input_ids": [1], "mask": [1]}, {"input_ids": [2]}]
    with pytest.raises(
        rl.SampleError, match=r"failed in Pack\(2\).*number 2 lacks the field 'mask'"
    ):
        rows(samples, ops.Pack(2))


@pytest.mark.parametrize("steps", [None, 3])
def test_documents_without_tokens_end_in_an_error(steps):
    with pytest.raises(rl.RingloadError, match=r"Pack\(4\) has kept none.*not empty"):
        rows([{"input_ids": []}] * 50, ops.Pack(4), steps_per_epoch=steps)


def test_misuse_is_explained():
    samples = documents([9] * 9)
    for make, message in [
        (lambda: ops.Pack(0), "at least 1"),
        (lambda: ops.Pack(8, "fit"), 'Pass mode="fit"'),
        (lambda: ops.Pack(8, mode="best"), '"split" or "fit"'),
        (lambda: ops.Pack(8)(samples[0]), "joins many samples"),
        (lambda: rl.Loader(samples, [ops.Pack(8), ops.Cache(99)]), "Put Cache before it"),
        (lambda: rl.Loader(samples, batch_ops=[ops.Pack(8)]), "cannot be in batch_ops"),
        (lambda: rl.Loader(samples, ops.Pack(8), rank=0, world_size=2), "Pack.*steps_per_epoch"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            make()


def test_a_state_knows_the_length_and_notices_other_tokens(caplog):
    samples = documents([9] * 9)
    loader = rl.Loader(samples, ops.Pack(4), num_workers=0)
    next(iter(loader))
    for pack in ops.Pack(5), ops.Pack(4, mode="fit"):
        with pytest.raises(ValueError, match=r"saved with Pack\(4\) of rows"):
            rl.Loader(samples, pack).load_state_dict(loader.state_dict())
    other = rl.Loader(samples, [lambda s: s["input_ids"][1:], ops.Pack(4)], num_workers=0)
    other.load_state_dict(loader.state_dict())
    next(iter(other))
    assert "gets other samples than before the resume" in caplog.text


def test_a_resume_reads_few_documents_again():
    samples, seen = documents([10] * 20_000), []
    options = {"batch_size": 100, "shuffle": True, "num_workers": 0}
    loader = rl.Loader(samples, ops.Pack(64), **options)
    assert len(list(itertools.islice(loader, 25))) == 25
    resumed = rl.Loader(samples, [lambda s: seen.append(1) or s, ops.Pack(64)], **options)
    resumed.load_state_dict(state := through_json(loader))
    next(iter(resumed))
    assert len(seen) < 4000 and len(json.dumps(state)) < 1500


@pytest.mark.parametrize("mode", ["split", "fit"])
def test_more_ranks_share_the_rest_of_a_small_pass_evenly(mode):
    samples, found, states = documents([7] * 110), [], None
    for world_size, steps in (1, 2), (4, 10), (5, 8):
        options = {"shuffle": True, "steps_per_epoch": 99, "world_size": world_size}
        ranks = [
            rl.Loader(samples, ops.Pack(8, mode=mode), rank=rank, num_workers=0, **options)
            for rank in range(world_size)
        ]
        for loader in ranks:
            if states:
                loader.load_state_dict(states)
            found += [b["input_ids"][b["segment_ids"] > 0] for b in itertools.islice(loader, steps)]
        states = [*map(through_json, ranks)]
    assert len(np.unique(np.concatenate(found))) == 82 * (8 if mode == "split" else 7)


@pytest.mark.usefixtures("usual_depth")
def test_long_documents_of_a_token_file_are_held_a_few_at_a_time(tmp_path):
    source = rl.TokenFile([megatron(tmp_path / "books", [[np.ones(100_000)]] * 50)] * 10)
    options = {"batch_size": 4, "shuffle": True, "shuffle_bytes": 8 << 20, "num_workers": 2}
    with rl.Loader(source, ops.Pack(32_768), **options) as loader:
        assert max(ring_bytes() for _ in loader) < 80 << 20  # 64 documents take 49 MiB.


@pytest.mark.parametrize("nested", [False, True])
def test_the_weights_of_a_mix_are_shares_of_tokens(nested):
    """Two parts pad much of each row, and one has rows of another length."""
    parts = [
        rl.Pipeline(documents([size] * 999, first=100_000 * number + 1), pack)
        for number, (size, pack) in enumerate(
            [(33, ops.Pack(64, mode="fit")), (7, ops.Pack(16)), (50, ops.Pack(64, mode="fit"))]
        )
    ]
    mix = (
        rl.Mix([rl.Mix(parts[:2], [5, 3]), parts[2]], [8, 2])
        if nested
        else rl.Mix(parts, [5, 3, 2])
    )
    found = rows(mix, shuffle=True, steps_per_epoch=400, pad_value=0)
    for start in 0, 1000:
        some = (piece for row in found[start : start + 1000] for piece in pieces(row))
        counts = Counter(token // 100_000 for piece in some for token in piece)
        shares = [counts[number] / counts.total() for number in range(3)]
        assert shares == pytest.approx([0.5, 0.3, 0.2], abs=0.005)


class Clips(JoinOp):
    """From outside the package: stereo sound, of which the shortest comes first."""

    length = 6

    def fields_of(self, sample):
        return {"audio": sample}

    def rows_at_once(self):
        return 99

    def arrange(self, sizes):
        return super().arrange(sizes)[sizes.argsort()]

    def join(self, pieces):
        return np.concatenate([piece["audio"] for piece in pieces])


def test_a_join_op_of_your_own():
    clips = [np.full((size, 2), size, np.float32) for size in (5, 1, 4, 2)]
    (batch,) = rl.Loader(clips, Clips(), batch_size=2, num_workers=1)
    assert batch[..., 1].tolist() == [[1, 2, 2, 4, 4, 4], [4, 5, 5, 5, 5, 5]]

    class Losing(Clips):
        def arrange(self, sizes):
            return super().arrange(sizes)[1:]

    with pytest.raises(ValueError, match=r"Losing\.arrange must place all of each sample"):
        list(rl.Loader(clips, Losing(), num_workers=0))
