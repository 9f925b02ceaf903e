"""How samples become a batch."""

import collections
import dataclasses
import random

import numpy as np
import pytest
import torch
from support import Calls, Numbered, in_ring, same

import ringload as rl
from ringload import ops

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Box:
    content: object


@pytest.fixture(params=[0, 3])
def collate(request):
    def collate(samples, *steps, **options):
        options = {"batch_size": len(samples), "num_workers": request.param, **options}
        with rl.Loader(samples, steps, **options) as loader:
            (batch,) = loader
        return batch

    return collate


def test_a_batch_has_the_structure_of_a_sample(collate):
    def sample(i):
        return {
            "pair": Pair(np.full(2, i, np.int16), (i, i / 2, i == 1)),
            "views": [torch.full((2,), i), {"name": f"é{i}"}],
            "raw": b"\0" * i,
            "list": [i, 2],
            "words": ["a"] * i,
            "other": Box(i),
            "none": None,
            "scalar": np.float32(i),
            "day": np.datetime64(i, "D"),
        }

    both = np.array([[0, 0], [1, 1]])
    assert same(
        collate([sample(0), sample(1)]),
        {
            "pair": Pair(
                both.astype(np.int16), (both[:, 0], np.array([0, 0.5]), np.array([False, True]))
            ),
            "views": [both, {"name": ["é0", "é1"]}],
            "raw": [b"", b"\0"],
            "list": np.array([[0, 2], [1, 2]]),
            "words": [[], ["a"]],
            "other": [Box(0), Box(1)],
            "none": [None, None],
            "scalar": np.array([0, 1], np.float32),
            "day": np.array([0, 1], "datetime64[D]"),
        },
    )


@pytest.mark.parametrize("values", [[1, 0.5], [0.5, 1], [True, 2], [np.uint8(3), 300, 1.5]])
def test_mixed_numbers_are_promoted_and_never_cast(collate, values):
    assert same(collate(values), np.array(values))


def test_promotion_that_would_round_is_refused(collate):
    with pytest.raises(rl.SampleError, match="sample 1 holds integers that float64"):
        collate([0.5, 2**62 + 1])


@pytest.mark.parametrize("case", range(15))
def test_arrays_stack_as_in_numpy(collate, case):
    rng = random.Random(case)
    dtypes = rng.sample(["u1", "i2", ">i4", "f2", "f4", "f8", "?", "c8"], rng.choice([1, 1, 2]))
    shape = rng.choice([(), (0,), (5,), (3, 0, 2), (4, 6), (300, 301)])
    values = np.random.default_rng(case).integers(100, size=(11, *shape, 2))
    rows = [np.asarray(row.astype(rng.choice(dtypes))[..., 0]) for row in values]
    rows = [row.copy(rng.choice("CF")) if rng.random() < 0.5 else row for row in rows]
    expected = np.stack(rows)
    batch = collate(rows)
    assert np.array_equal(batch, expected) and batch.shape == expected.shape
    assert batch.dtype == expected.dtype.newbyteorder("=") or not expected.size


def test_dicts_may_differ_in_key_order(collate):
    samples = [{"a": i, "b": -i} if i % 2 else {"b": -i, "a": i} for i in range(9)]
    assert same(collate(samples), {"b": -np.arange(9), "a": np.arange(9)})


def test_a_dataset_may_reuse_one_buffer(collate):
    buffer = np.zeros(3)

    def sample(index):
        buffer[:] = index
        return buffer

    assert collate(Calls(40, sample))[:, 0].tolist() == list(range(40))


@pytest.mark.parametrize("odd", [0, 4, 8])
@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (
            {"x": np.zeros((2, 5))},
            r"Field 'x' of sample \d has shape \(2, 5\); the batch needs \(3,\)",
        ),
        ({"x": None}, r"Field 'x' of sample \d is of type NoneType"),
        ({"y": np.zeros(3)}, r"The fields of sample \d are 'y'; the batch needs 'x'"),
    ],
)
def test_the_odd_sample_is_blamed_wherever_it_stands(collate, odd, sample, message):
    samples = [sample if row == odd else {"x": np.zeros(3)} for row in range(9)]
    with pytest.raises(rl.SampleError, match=message) as caught:
        collate(samples)
    assert caught.value.index == odd


def test_torch_output_keeps_types(collate):
    sample = {"half": torch.ones(2, dtype=torch.bfloat16), "n": 3, "text": "a", "u": np.uint16(9)}
    batch = collate([sample] * 2, output="torch")
    assert batch["half"].dtype == torch.bfloat16 and batch["half"].tolist() == [[1, 1]] * 2
    assert (batch["n"].dtype, batch["u"].dtype) == (torch.int64, torch.uint16)
    assert batch["text"] == ["a", "a"]


def test_collate_fn_may_return_anything(collate):
    def boxed(samples):
        return Box([torch.stack([torch.from_numpy(s["x"]) for s in samples]), len(samples), {1}])

    rows, size, rest = collate(Numbered(5), collate_fn=boxed, output="torch").content
    assert rows[:, 0].tolist() == [0, 1, 2, 3, 4] and in_ring(rows) and (size, rest) == (5, {1})


def test_collate_fn_gets_computed_images(collate, folder):
    source = rl.ImageFolder(folder)
    batch = collate(source, ops.Decode(), collate_fn=lambda samples: [s["image"] for s in samples])
    assert same(batch, [ops.Decode()(source[row])["image"] for row in range(24)])


def test_batch_ops_change_in_place_or_add_fields(collate):
    def double(batch):
        batch["x"] *= 2
        return batch

    batch = collate(Numbered(4), batch_ops=[double, lambda b: {**b, "back": b["x"][::-1]}])
    assert batch["x"][:, 9].tolist() == [0, 2, 4, 6] and batch["back"][:, 9].tolist() == [
        6,
        4,
        2,
        0,
    ]


@pytest.mark.parametrize("wrap", [lambda op: op, lambda op: ops.Map(op)])
@pytest.mark.parametrize("kind", ["arrays", "list", "dataset"])
def test_ops_cannot_change_the_source(kind, wrap):
    def spoil(sample):
        sample["x"] += 1
        return sample

    x = np.zeros((4, 3))
    samples = [{"x": row} for row in x]
    source = {
        "arrays": rl.Arrays({"x": x}),
        "list": samples,
        "dataset": Calls(4, samples.__getitem__),
    }
    with rl.Loader(source[kind], [wrap(spoil)], batch_size=4, num_workers=0) as loader:
        assert [batch["x"].sum() for _ in range(2) for batch in loader] == [12, 12]
    assert not x.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 2.0}, "batch_size"),
        ({"num_workers": -1}, "num_workers"),
        ({"sampler": [0], "shuffle": True}, "shuffle"),
        ({"batch_sampler": [[0]], "batch_size": 2}, "batch_sampler"),
        ({"output": "pandas"}, "output"),
        ({"start_method": "thread"}, "start_method"),
        ({"ops": [ops.Decode]}, r"Add \(\)"),
        ({"ops": [3]}, "functions"),
    ],
)
def test_bad_arguments_are_refused_at_once(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rl.Loader(range(4), **options)
