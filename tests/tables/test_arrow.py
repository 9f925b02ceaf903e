"""Arrow files, tables and DataFrames."""

import gc
import pickle

import numpy as np
import pytest
from servers import http_files
from support import labels, same
from tabular import batches, column, how_it_is_read, ipc, media, pa, plain, write

import ringload as rl
from ringload import ops

COLUMNS = {"label": [4, 5, 6], "word": ["a", None, "long enough to lie elsewhere"]}


def frames():
    table = pa.table(COLUMNS)
    return {
        "Table": lambda: table,
        "RecordBatch": lambda: table.to_batches()[0],
        "views": lambda: table.set_column(1, "word", pa.array(COLUMNS["word"], pa.string_view())),
        "pandas": lambda: pytest.importorskip("pandas").DataFrame(COLUMNS, index=[9, 8, 7]),
        "polars": lambda: pytest.importorskip("polars").DataFrame(COLUMNS),
    }


@pytest.mark.parametrize("kind", frames())
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_table_is_a_source_as_it_is(kind, start_method):
    [batch] = batches(frames()[kind](), batch_size=3, num_workers=1, start_method=start_method)
    assert same(batch, {"label": np.array([4, 5, 6]), "word": COLUMNS["word"]})


def test_a_table_can_be_part_of_a_pipeline_and_a_mix():
    odd = rl.Pipeline(pa.table(COLUMNS), [ops.Filter(lambda row: row["label"] % 2)])
    assert column(odd, "label") == [5]
    mix = rl.Mix([odd, pa.table({"label": [7], "word": ["b"]})])
    assert set(column(mix, "label", steps_per_epoch=1)) == {5, 7}


def test_what_pandas_calls_missing_is_a_null():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({0: [0.5, np.nan], "n": pd.array([None, 2], "Int32"), "mixed": [1, "a"]})
    frame.index = pd.Index([7, 8], name="id")
    with pytest.raises(ValueError, match=r"mixed.*columns="):
        rl.Arrow(frame)
    [batch] = batches(rl.Arrow(frame, ["0", "n", "id"], fill=-1), batch_size=2)
    assert same(batch, {"0": np.array([0.5, -1]), "n": np.int32([-1, 2]), "id": np.array([7, 8])})


def test_pandas_bins_and_a_series_of_fills():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"x": [1, None, 8], "bin": pd.cut([1, 5, 9], [0, 4, 10])})
    [batch] = batches(rl.Arrow(frame, fill=frame[["x"]].mean()), batch_size=3)
    assert plain(batch) == {"x": [1, 4.5, 8], "bin": {"left": [0, 4, 4], "right": [4, 10, 10]}}
    with pytest.raises(TypeError, match=r"DataFrame to ringload\.Arrow"):
        rl.Parquet(frame)


def test_long_lists_of_booleans_are_not_unpacked_whole():
    bits = pa.Array.from_buffers(pa.bool_(), 1 << 29, [None, pa.py_buffer(b"\1" * (1 << 26))])
    before = pa.total_allocated_bytes()
    source = rl.Arrow(pa.table({"mask": pa.FixedSizeListArray.from_arrays(bits, 8)}))
    assert pa.total_allocated_bytes() - before < 1e6
    with rl.Loader(source, batch_size=2, num_workers=0) as loader:
        assert same(next(iter(loader)), {"mask": np.eye(8, dtype=bool)[[0, 0]]})


def test_polars_types():
    pl = pytest.importorskip("polars")
    types = {"kind": pl.Categorical, "enum": pl.Enum(["y", "x"]), "pair": pl.Array(pl.Int8, 2)}
    frame = pl.DataFrame({"kind": [*"ab"], "enum": [*"xy"], "pair": [[1, 2], [3, 4]]}, types)
    assert plain(batches(frame, batch_size=2)) == [frame.to_dict(as_series=False)]
    odd = frame.with_columns(pl.Series("odd", [object(), object()], pl.Object))
    assert column(rl.Arrow(odd, ["kind"]), "kind") == [*"ab"]
    with pytest.raises(ValueError, match="'odd' is Object"):
        rl.Arrow(odd)
    with pytest.raises(TypeError, match=r"collect\(\)"):
        rl.Arrow(frame.lazy())


def test_files_are_mapped_and_not_copied(tmp_path):
    for part, new in enumerate([pa.ipc.new_file, pa.ipc.new_stream]):
        ipc(tmp_path / f"{part}.arrow", {"label": np.arange(100_000) + 100_000 * part}, new)
    gc.collect()
    before = pa.total_allocated_bytes()
    source = rl.Arrow(tmp_path)
    assert pa.total_allocated_bytes() - before < 50_000 and len(pickle.dumps(source)) < 5000
    found = column(pickle.loads(pickle.dumps(source)), "label", batch_size=9000, shuffle=True)
    assert found != sorted(found) == [*range(200_000)] and "in place" in how_it_is_read(source)


def test_compressed_partitioned_and_remote_files(tmp_path):
    ipc(tmp_path / "k=1/a.feather", {"x": pa.array([1], pa.int8()), "y": [0]}, compression="zstd")
    ipc(tmp_path / "k=2/a.feather", {"y": [0], "x": [300]})
    ipc(tmp_path / "k=3/a.feather", {"y": pa.nulls(0)})
    source = rl.Arrow(tmp_path, ["x", "k"])
    assert plain([*source]) == [{"x": 1, "k": 1}, {"x": 300, "k": 2}]
    assert "MB of memory" in how_it_is_read(source)
    assert plain([*rl.Arrow(tmp_path, ["k"])]) == [{"k": 1}, {"k": 2}]
    with http_files(lambda path: (tmp_path / "k=2/a.feather").read_bytes()) as address:
        assert column(rl.Arrow(f"{address}/a.feather"), "x") == [300]


def test_bad_files_and_rows_are_named(tmp_path):
    ipc(tmp_path / "0.arrow", {"image": media([b"a"])})
    path = ipc(tmp_path / "1.arrow", {"image": media([b"b", "missing.jpg"])})
    with pytest.raises(rl.SampleError, match=r"(?s)Sample 2 .*1.arrow.*row 1.*missing.jpg"):
        batches(rl.Arrow(tmp_path), batch_size=3)
    path.write_bytes(path.read_bytes()[:-20])
    for bad in (path, write(tmp_path / "a.parquet", COLUMNS)):
        with pytest.raises(rl.FormatError, match=f"Cannot read {bad} as an Arrow file"):
            rl.Arrow(bad)


def test_an_offset_outside_the_data_is_an_error(tmp_path):
    path = ipc(tmp_path / "a.arrow", {"x": [b"abc", b"defg", b"hi"]})
    offsets = np.int32([0, 3, 7, 9]).tobytes()
    path.write_bytes(path.read_bytes().replace(offsets, np.int32([0, 3, 1 << 29, 9]).tobytes()))
    with pytest.raises(rl.SampleError, match=r"row 1.*outside its data"):
        batches(rl.Arrow(path), batch_size=3)


@pytest.mark.parametrize(
    "cells",
    [
        [["abc"], ["defg"], ["hi"]],
        [[[1] * 3], [[2] * 4], [[3] * 2]],
        media(["abc", "defg", "hi"]),
        pa.array(["abc", "defg", "hi"], pa.string_view()),
    ],
    ids=["texts", "lists", "paths", "views"],
)
def test_an_offset_that_pyarrow_would_follow_is_checked_first(tmp_path, cells):
    path = ipc(tmp_path / "a.arrow", {"x": cells})
    offsets = np.int32([0, 3, 7, 9]).tobytes(), np.int32([0, 3, -(1 << 29), 9]).tobytes()
    view = b"\4\0\0\0defg", b"\4\0\0\xffdefg"
    path.write_bytes(path.read_bytes().replace(*offsets).replace(*view))
    with pytest.raises(rl.FormatError, match=r"Cannot read .*a\.arrow"):
        rl.Arrow(path)


def test_lists_of_nothing_but_nulls_pass_that_check(tmp_path):
    assert len(rl.Arrow(ipc(tmp_path / "a.arrow", {"x": [[None] * 5, []]}))) == 2


def test_a_struct_with_nulls_may_hold_a_union():
    union = pa.UnionArray.from_sparse(pa.array([0, 1], "i1"), [pa.array("ab"), pa.array([1, 2])])
    cells = pa.StructArray.from_arrays([union], ["part"], mask=pa.array([False, True]))
    source = rl.Arrow(pa.table({"x": cells}))
    assert [source[0], source[1]] == [{"x": {"part": "a"}}, {"x": None}]


def test_a_damaged_name_or_size_is_refused(tmp_path):
    path = ipc(tmp_path / "a.arrow", {"name": np.zeros(777, "u1")}, compression="zstd")
    content, size = path.read_bytes(), np.int64(777).tobytes() + b"\x28\xb5"
    for good, bad in [(b"name", b"\xffame"), (size, size[:7] + b"\x0f" + size[8:])]:
        path.write_bytes(content.replace(good, bad))
        with pytest.raises(rl.FormatError, match=r"Cannot read .*a\.arrow"):
            rl.Arrow(path)


def test_a_state_tells_tables_apart():
    def loader_of(start):
        table = pa.table({"label": range(start, start + 9)})
        return rl.Loader(table, batch_size=3, shuffle=True, num_workers=0)

    next(iter(first := loader_of(0)))
    (second := loader_of(0)).load_state_dict(first.state_dict())
    assert labels(second) == labels(loader_of(0))[3:]
    with pytest.raises(ValueError, match="state"):
        loader_of(1).load_state_dict(first.state_dict())
