"""What each of Arrow's types becomes, whichever way the table is read."""

import datetime as dt
import random
from decimal import Decimal

import numpy as np
import pytest
from support import in_ring, same
from tabular import ROUTES, batches, column, in_memory, media, pa, plain, unchanged

import ringload as rl
from ringload import ops

pytestmark = pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.__name__)

DAYS = [dt.date(1969, 7, 20), dt.date(2024, 2, 29), dt.date(9999, 12, 31)]
WORDS, BLOBS = ["", "größer\0", "x" * 40], [b"", b"\xff\0", b"x" * 40]
NUMBERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]


def arrays(rows, dtype):
    return [np.array(row, dtype) for row in rows]


def extremes(name):
    values = np.array([np.iinfo(name).min, 1, np.iinfo(name).max], name)
    return pa.array(values), values


def times(kind, dtype):
    return pa.array([0, 1, 86_399], kind), np.array([0, 1, 86_399], dtype)


CUBES = np.arange(18, dtype=np.float32).reshape(3, 2, 3)
UNEVEN, EVEN = [[1, 2], [], [3]], [[1, 2], [3, 4], [5, 6]]
MAPPING = {
    **{name: extremes(name) for name in NUMBERS},
    **{
        name: (pa.array(values := np.array([-0.0, np.nan, np.inf], name)), values)
        for name in ("float16", "float32", "float64")
    },
    "bool": (pa.array([True, False, True]), np.array([True, False, True])),
    "string": (pa.array(WORDS), WORDS),
    "large string": (pa.array(WORDS, pa.large_string()), WORDS),
    "binary": (pa.array(BLOBS), BLOBS),
    "large binary": (pa.array(BLOBS, pa.large_binary()), BLOBS),
    "fixed binary": (pa.array([b"ab", b"\0\0", b"c\0"], pa.binary(2)), [b"ab", b"\0\0", b"c\0"]),
    "media": (media(BLOBS), BLOBS),
    "timestamp": times(pa.timestamp("ns"), "M8[ns]"),
    "timestamp with a zone": times(pa.timestamp("us", "Asia/Tokyo"), "M8[us]"),
    "duration": times(pa.duration("ms"), "m8[ms]"),
    "time32": times(pa.time32("ms"), "m8[ms]"),
    "time64": times(pa.time64("us"), "m8[us]"),
    "date32": (pa.array(DAYS), np.array(DAYS, "M8[D]")),
    "date64": (pa.array(DAYS, pa.date64()), np.array(DAYS, "M8[D]")),
    "decimal": (
        pa.array(map(Decimal, ["0.10", "-19.99", "1234567.89"]), pa.decimal128(9, 2)),
        np.array([0.1, -19.99, 1234567.89]),
    ),
    "whole decimal": (
        pa.array(map(Decimal, [0, -7, 2**60 + 1]), pa.decimal128(38, 0)),
        np.array([0, -7, 2**60 + 1]),
    ),
    "dictionary of text": (pa.array(["b", "a", "b"]).dictionary_encode(), ["b", "a", "b"]),
    "dictionary of numbers": (pa.array([7, 9, 7]).dictionary_encode(), np.array([7, 9, 7])),
    "fixed list": (pa.array(EVEN, pa.list_(pa.int16(), 2)), np.array(EVEN, np.int16)),
    "fixed lists": (pa.array(CUBES.tolist(), pa.list_(pa.list_(pa.float32(), 3), 2)), CUBES),
    "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(CUBES), CUBES),
    "list": (pa.array(UNEVEN, pa.list_(pa.int32())), arrays(UNEVEN, np.int32)),
    "large list": (pa.array(UNEVEN, pa.large_list(pa.uint8())), arrays(UNEVEN, np.uint8)),
    "list that happens to be even": (pa.array(EVEN), arrays(EVEN, np.int64)),
    "list of booleans": (pa.array([[True], [], [False]]), arrays([[1], [], [0]], bool)),
    "fixed list of booleans": (
        pa.array(np.eye(3, dtype=bool).tolist(), pa.list_(pa.bool_(), 3)),
        np.eye(3, dtype=bool),
    ),
    "list of dates": (pa.array([DAYS, [], DAYS[:1]]), arrays([DAYS, [], DAYS[:1]], "M8[D]")),
    "list of pairs": (
        pa.array([EVEN, [], EVEN[:1]], pa.list_(pa.list_(pa.int8(), 2))),
        [np.array(rows, np.int8).reshape(-1, 2) for rows in (EVEN, [], EVEN[:1])],
    ),
    "list of lists": (pa.array([EVEN, UNEVEN, [[7]]]), [np.array(EVEN), UNEVEN, np.array([[7]])]),
    "list of text": (pa.array([WORDS, [], None]), [WORDS, [], None]),
    "list of structs": (pa.array([[{"a": 1}], [], [{"a": 2}]]), [[{"a": 1}], [], [{"a": 2}]]),
    "list of media": (
        pa.ListArray.from_arrays([0, 2, 2, 3], media(BLOBS)),
        [BLOBS[:2], [], BLOBS[2:]],
    ),
    "map": (
        pa.array([[("a", 1)], [], [("b", 2)]], pa.map_(pa.string(), pa.int64())),
        [[("a", 1)], [], [("b", 2)]],
    ),
    "struct": (
        pa.array([{"n": n, "part": {"word": word}} for n, word in enumerate(WORDS)]),
        {"n": np.arange(3), "part": {"word": WORDS}},
    ),
    "null": (pa.nulls(3), [None] * 3),
    "text with a null": (pa.array(["a", None, ""]), ["a", None, ""]),
}


@pytest.mark.parametrize("name", MAPPING)
def test_the_mapping_is_the_same_in_bulk_and_row_by_row(tmp_path, route, name):
    stored, expected = MAPPING[name]
    source = route(pa.table({"x": stored}), tmp_path)
    for steps in ([], [unchanged]):
        [batch] = batches(source, steps, batch_size=3)
        assert same(batch, {"x": expected}), batch


def test_a_sample_has_numpy_scalars_and_none(tmp_path, route):
    table = pa.table({"n": pa.array([1, None], pa.int8()), "day": DAYS[:2], "w": [None, "a"]})
    source = route(table, tmp_path)
    first = {"n": np.int8(1), "day": np.datetime64(DAYS[0]), "w": None}
    last = {"n": None, "day": np.datetime64(DAYS[1]), "w": "a"}
    assert len(source) == 2 and same([source[0], source[-1]], [first, last])
    assert same([*source], [first, last])
    with pytest.raises(IndexError):
        source[2]


NULLS = {
    "integer": (pa.array([1, None, None]), -1, np.array([1, -1, -1])),
    "float": (pa.array([1, None, None], pa.float32()), np.nan, np.float32([1, np.nan, np.nan])),
    "bool": (pa.array([False, None, None]), True, np.array([False, True, True])),
    "date": (pa.array([DAYS[0], None, None]), "NaT", np.array([DAYS[0], None, None], "M8[D]")),
    "decimal": (pa.array([Decimal("1.5"), None, None]), 0, np.array([1.5, 0, 0])),
    "dictionary": (pa.array([5, None, None]).dictionary_encode(), 0, np.array([5, 0, 0])),
    "list": (pa.array([[1], [2, None], None]), 9, arrays([[1], [2, 9], []], np.int64)),
    "fixed list": (
        pa.array([[1, 2], [3, None], [None, None]], pa.list_(pa.int8(), 2)),
        9,
        np.int8([[1, 2], [3, 9], [9, 9]]),
    ),
    "struct": (pa.array([{"a": 1}, {"a": None}, None]), 9, {"a": np.array([1, 9, 9])}),
}


@pytest.mark.parametrize("name", NULLS)
@pytest.mark.parametrize("steps", [[], [unchanged]], ids=["bulk", "rows"])
def test_a_null_becomes_a_number_only_on_request(tmp_path, route, name, steps):
    stored, fill, expected = NULLS[name]
    table = pa.table({"x": stored})
    for given in (fill, {"x": fill}):
        [batch] = batches(route(table, tmp_path, fill=given), steps, batch_size=3)
        assert same(batch, {"x": expected}), batch
    if name == "list":  # It comes as a list, which can hold None for a whole row.
        assert column(route(table.take([0, 2]), tmp_path), "x", steps) == [[1], None]
    for size in (1, 3):  # A batch of nothing but nulls is no exception.
        with pytest.raises(rl.SampleError, match=r"'x[.a]*' of .*1.* has a null.*fill="):
            batches(route(table, tmp_path), steps, batch_size=size)


def test_the_other_remedies_for_a_null_work(tmp_path, route):
    source = route(pa.table({"x": [1, None, 3, None]}), tmp_path)
    assert column(source, "x", [ops.Filter(lambda row: row["x"] is not None)]) == [1, 3]
    found = batches(source, batch_size=1, pad_value={"x": None})
    assert [batch["x"] for batch in found] == [[1], [None], [3], [None]]
    assert set(column(source, "x", on_error="skip")) == {1, 3}


def test_one_fill_goes_only_where_it_fits(tmp_path, route):
    table = pa.table({"n": pa.array([None], pa.uint8()), "f": pa.array([None], pa.float32())})
    table = table.append_column("w", pa.array([None], pa.string()))
    assert same(route(table, tmp_path, fill=-1)[0], {"n": None, "f": np.float32(-1), "w": None})
    assert same(route(table, tmp_path, fill="?")[0], {"n": None, "f": None, "w": "?"})
    for name, fill in [("n", -1), ("n", 0.5), ("n", np.nan), ("f", 1e60), ("w", 0), ("f", "0")]:
        with pytest.raises(ValueError, match=f"field '{name}' is .* cannot become"):
            route(table, tmp_path, fill={name: fill})
    with pytest.raises(ValueError, match="fill= names 'm', but the fields are"):
        route(table, tmp_path, fill={"m": 0})


@pytest.mark.parametrize("steps", [[], [unchanged]], ids=["bulk", "rows"])
def test_lists_are_padded_on_request(tmp_path, route, steps):
    source = route(pa.table({"x": UNEVEN, "y": UNEVEN}), tmp_path)
    padding = {"x": rl.Pad(-1, multiple=4, lengths="sizes")}
    [batch] = batches(source, steps, batch_size=3, pad_value=padding)
    padded = np.array([[1, 2, -1, -1], [-1] * 4, [3, -1, -1, -1]])
    assert same(batch, {"x": padded, "y": arrays(UNEVEN, np.int64), "sizes": np.array([2, 0, 1])})


def test_a_padded_list_with_a_null_is_refused(tmp_path, route):
    for rows in ([[1], [2, None]], [[1], None], [None, None]):
        source = route(pa.table({"x": pa.array(rows, pa.list_(pa.int8()))}), tmp_path)
        with pytest.raises(rl.SampleError, match="has a null"):
            batches(source, batch_size=2, pad_value=0)


def test_a_fill_by_name_covers_a_struct_and_no_lookalike(tmp_path, route):
    null = pa.array([None], pa.int8())
    parts = pa.StructArray.from_arrays([null, null], ["x", "y"])
    table = pa.table({"a": null, "a.1": null, "a.2": pa.nulls(1, pa.string()), "s": parts})
    found = route(table, tmp_path, fill={"a.1": 7, "a": 0, "s.y": 2, "s": 1})[0]
    assert plain(found) == {"a": 0, "a.1": 7, "a.2": None, "s": {"x": 1, "y": 2}}


def test_a_tensor_with_permuted_axes_is_refused(tmp_path, route):
    kind = pa.fixed_shape_tensor(pa.int64(), [1, 2], permutation=[1, 0])
    tensors = pa.ExtensionArray.from_storage(kind, pa.array(EVEN, kind.storage_type))
    with pytest.raises(rl.FormatError, match="column 'x' with their axes in another order"):
        route(pa.table({"x": tensors}), tmp_path)


def test_columns_are_chosen_ordered_and_renamed(tmp_path, route):
    table = pa.table({"a": [1], "b.c": [2], "b": [{"c": 3}], "": [4]})
    assert plain(route(table, tmp_path)[0]) == table.to_pylist()[0]
    assert [*plain(route(table, tmp_path, columns=["b.c", "a"])[0]).items()] == [
        ("b.c", 2),
        ("a", 1),
    ]
    assert plain(route(table, tmp_path, columns={"x": "a", "y": "a"})[0]) == {"x": 1, "y": 1}
    assert plain(route(table, tmp_path, columns="b")[0]) == {"b": {"c": 3}}
    with pytest.raises(rl.FormatError, match=r"no column 'z', only \['a', .*columns="):
        route(table, tmp_path, columns=["z"])


def test_a_whole_decimal_that_exceeds_64_bits_is_an_error(tmp_path, route):
    source = route(pa.table({"x": [Decimal(1), Decimal(2**70)]}), tmp_path)
    with pytest.raises(rl.SampleError, match=r"Sample 1\b.*decimal.*columns="):
        batches(source, batch_size=2)


def drawn(rng, depth=0):
    """A type, and a function that draws one of its values."""
    kinds = ["int16", "float64", "bool_", "string", "binary"] + ["list", "struct"] * (depth < 2)
    if (name := rng.choice(kinds)) == "list":
        inner, item = drawn(rng, depth + 1)
        kind, value = pa.list_(inner), lambda: [item() for _ in range(rng.randrange(4))]
    elif name == "struct":
        parts = {key: drawn(rng, depth + 1) for key in "ab"}
        kind = pa.struct({key: part[0] for key, part in parts.items()})
        return kind, lambda: {key: part[1]() for key, part in parts.items()}
    else:
        kind = getattr(pa, name)()
        value = {
            "int16": lambda: rng.randrange(-999, 999),
            "float64": rng.random,
            "bool_": lambda: rng.random() < 0.5,
            "string": lambda: "aä€"[: rng.randrange(4)],
            "binary": lambda: rng.randbytes(rng.randrange(9)),
        }[name]
    nulls = rng.choice([0, 0.3])
    return kind, lambda: None if rng.random() < nulls else value()


def rows_in(batch, row):
    return {k: rows_in(v, row) if isinstance(v, dict) else plain(v[row]) for k, v in batch.items()}


@pytest.mark.parametrize("seed", range(8))
def test_random_tables_have_pyarrows_values_in_a_shuffle(tmp_path, route, seed):
    rng, size = random.Random(seed), 150
    columns = {"row": pa.array(range(size))}
    for name in "stuvwxyz":
        kind, value = drawn(rng)
        columns[name] = pa.array([value() for _ in range(size)], kind)
    table = pa.table(columns)
    lists = dict.fromkeys(table.flatten().flatten().schema.names)
    found = batches(route(table, tmp_path), batch_size=75, shuffle=True, pad_value=lists)
    rows = [rows_in(batch, row) for batch in found for row in range(75)]
    assert rows != table.to_pylist() == sorted(rows, key=lambda row: row["row"])


def test_texts_that_are_nearly_alike_stay_apart(tmp_path, route):
    rng = random.Random(0)
    letters = [["a"] * size for size in range(20) for _ in range(100)]
    for text in letters[100:]:
        text[rng.randrange(len(text))] = rng.choice("ab\0")
    texts = rng.sample([*map("".join, letters)], len(letters))
    assert column(route(pa.table({"x": texts}), tmp_path), "x", batch_size=2000) == texts


def test_batch_ops_get_the_columns_and_large_ones_lie_in_the_ring(tmp_path, route):
    wide = np.arange(4 * 20_000, dtype=np.float32).reshape(4, -1)
    table = pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(wide), "w": [*"abcd"]})

    def shout(batch):
        return {**batch, "w": "".join(batch["w"]).upper()}

    with rl.Loader(
        route(table, tmp_path), batch_size=4, batch_ops=[shout], num_workers=1
    ) as loader:
        [batch] = loader
        assert same(batch, {"x": wide, "w": "ABCD"}) and in_ring(batch["x"])


@pytest.mark.torch
def test_tensors_are_made_of_what_they_can_hold(tmp_path, route):
    torch = pytest.importorskip("torch")
    table = pa.table({"n": [1, 2, 3], "list": UNEVEN, "day": DAYS, "w": WORDS})
    [batch] = batches(route(table, tmp_path), batch_size=3, output="torch")
    assert torch.equal(batch["n"], torch.tensor([1, 2, 3])) and batch["w"] == WORDS
    assert [(row.dtype, row.tolist()) for row in batch["list"]] == [
        (torch.int64, r) for r in UNEVEN
    ]
    assert same(batch["day"], np.array(DAYS, "M8[D]"))


def test_bad_text_names_its_row(tmp_path, route):
    text = pa.array([b"fine", b"\xff"]).view(pa.string())
    with pytest.raises(rl.RingloadError, match=r"(?i)utf-?8"):
        batches(route(pa.table({"x": text}), tmp_path), batch_size=2)
    assert in_memory(pa.table({"x": text}), tmp_path)[0] == {"x": "fine"}
