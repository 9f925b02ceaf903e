"""Parquet files and folders as their writers leave them."""

import os
import pickle
import random
import shutil

import numpy as np
import pytest
from servers import http_files
from support import labels, output_of, real_labels
from tabular import batches, column, how_it_is_read, ipc, pa, plain, pq, unchanged, write

import ringload as rl
from ringload import ops


def numbered(folder, sizes, rows=None, **options):
    start = 0
    for part, size in enumerate(sizes):
        numbers = np.arange(start, start := start + size)
        write(folder / f"part-{part}.parquet", {"label": numbers}, rows, **options)
    return folder


def as_pyarrow(value):
    """One of our values in the form of `to_pylist`, with times as integers."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "mM":
        return value.astype(np.int64).tolist()
    return plain(value)


def test_the_files_of_many_writers_read_as_with_pyarrow(data):
    paths = [path for path in data.glob("parquet/*.parquet") if "corrupt" not in path.name]
    assert len(paths) >= 10
    for path in paths:
        table, source = pq.read_table(path), rl.Parquet(path)
        rows = [*source]
        assert len(source) == len(rows) == len(table)
        for name, theirs in zip(table.schema.names, table.columns, strict=True):
            ours = [as_pyarrow(row[name]) for row in rows]
            if pa.types.is_timestamp(theirs.type):
                theirs = theirs.cast(pa.int64())
            np.testing.assert_equal(ours, plain(theirs.to_pylist()), f"{path.name} {name}")


def test_a_public_file_with_a_wrong_checksum_is_refused(data):
    path = data / "parquet/datapage_v1-corrupt-checksum.parquet"
    with pytest.raises(rl.RingloadError, match=rf"row group 0 of {path}: .*checksum.*Restore"):
        batches(rl.Parquet(path), batch_size=100)


def test_real_criteo_rows_have_the_values_of_pandas(data, tmp_path):
    frame = pytest.importorskip("pandas").read_csv(data / "parquet/criteo_sample.csv")
    frame.to_parquet(tmp_path / "criteo.parquet")
    [batch] = batches(rl.Parquet(tmp_path, fill=-1), batch_size=200)
    assert [*batch] == [*frame]
    for name, values in frame.items():
        expected = values.astype(object).where(values.notna(), None if name[0] == "C" else -1)
        assert plain(batch[name]) == expected.tolist()


def test_a_folder_from_spark(tmp_path):
    root = tmp_path / "day=0"  # It is named, so it is no partition.
    write(root / "year=2024/city=S%C3%A3o Paulo/part-0.snappy.parquet", {"a": [1], "b": ["x"]})
    write(root / "year=2025/city=__HIVE_DEFAULT_PARTITION__/part-0.parquet", {"b": ["y"], "a": [2]})
    write(root / "year=2025/city=Oslo/part-1.parquet", pa.schema({"a": pa.int8()}).empty_table())
    write(root / "_temporary/0/part-9.parquet", {"a": [9], "b": ["half done"]})
    pq.write_metadata(pa.schema({"a": pa.int64()}), root / "_common_metadata")
    for name in ("_SUCCESS", "._SUCCESS.crc", "year=2024/.part-0.snappy.parquet.crc"):
        (root / name).write_bytes(b"crc\0" * name.endswith("crc"))
    rows = [
        {"a": 1, "b": "x", "year": 2024, "city": "São Paulo"},
        {"a": 2, "b": "y", "year": 2025, "city": None},
    ]
    assert plain([*rl.Parquet(root)]) == plain([*rl.Parquet(f"{root}/*/*/*.parquet")])[-2:] == rows
    assert column(rl.Parquet(root, ["year"]), "year") == [2024, 2025]
    assert plain(rl.Parquet(root, ["city"])[0]) == {"city": "São Paulo"}


def test_folders_from_pandas(tmp_path):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5], "kind": pd.Categorical([*"aba"])}, index=[7, 3, 5])
    frame.to_parquet(tmp_path / "parts", partition_cols=["kind"])
    frame.rename_axis("id").to_parquet(tmp_path / "named.parquet")
    rows = [{"x": 0.5, "kind": "a"}, {"x": 2.5, "kind": "a"}, {"x": 1.5, "kind": "b"}]
    assert plain([*rl.Parquet(tmp_path / "parts")]) == rows
    assert plain(rl.Parquet(tmp_path / "named.parquet")[0]) == {**rows[0], "id": 7}


def test_types_that_differ_only_in_width_are_widened(tmp_path):
    first = {"n": pa.array([1], pa.int8()), "w": pa.array(["a"], pa.large_string())}
    first |= {"f": pa.nulls(1), "list": pa.array([[]]), "t": pa.array([1], pa.timestamp("ms"))}
    second = {"n": [2**40], "w": pa.array(["b"]).dictionary_encode(), "f": [0.5], "list": [[3]]}
    write(tmp_path / "0.parquet", first)
    write(tmp_path / "1.parquet", second | {"t": pa.array([1], pa.timestamp("us"))})
    for steps in ([], [unchanged]):
        one, two = batches(rl.Parquet(tmp_path, fill=0), steps, batch_size=1)
        assert [batch["n"].dtype for batch in (one, two)] == [np.int64] * 2
        assert [batch.pop("t").astype(np.int64).item() for batch in (one, two)] == [1000, 1]
        assert plain(one) == {"n": [1], "w": ["a"], "f": [0.0], "list": [[]]}
        assert plain(two) == {"n": [2**40], "w": ["b"], "f": [0.5], "list": [[3]]}


BOTH_FORMATS = pytest.mark.parametrize(
    ("save", "source"), [(write, rl.Parquet), (ipc, rl.Arrow)], ids=["Parquet", "Arrow"]
)


@BOTH_FORMATS
def test_nested_types_are_widened_too(tmp_path, save, source):
    def columns(dtype, text, struct):
        tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([np.eye(2)], dtype))
        return {"t": tensors, "m": pa.array([[("k", 1)]], pa.map_(text, pa.int8())), "s": [struct]}

    save(tmp_path / "0", columns("f4", pa.string(), None))
    save(tmp_path / "1", columns("f8", pa.large_string(), {"a": 1}))
    [batch] = batches(source([tmp_path / "0", tmp_path / "1"], fill=0), batch_size=2)
    assert plain(batch) == {
        "t": [np.eye(2).tolist()] * 2,
        "m": [[["k", 1]]] * 2,
        "s": {"a": [0, 1]},
    }


@BOTH_FORMATS
def test_a_value_that_the_common_type_cannot_hold_is_named(tmp_path, save, source):
    save(tmp_path / "big", {"n": pa.array([2**63], pa.uint64())})
    save(tmp_path / "signed", {"n": [-1]})
    with pytest.raises(rl.FormatError, match=r"big.*column 'n' is uint64 here and int64 in other"):
        batches(source([tmp_path / "big", tmp_path / "signed"]))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"a": [1], "b": ["2"]}, r"column 'b' is string in .*1.parquet, and int64 in .*0.parquet"),
        ({"a": [1], "b": [2.0]}, r"column 'b' is double in .*1.parquet"),
        ({"a": [1]}, r"1.parquet lacks the column 'b', which .*0.parquet has"),
        ({"a": [1], "b": [2], "c": [3]}, r"1.parquet has the column 'c', and .*0.parquet has not"),
    ],
)
def test_schemas_that_disagree_name_the_file_and_the_column(tmp_path, second, message):
    write(tmp_path / "0.parquet", {"a": [0], "b": [1]})
    write(tmp_path / "1.parquet", second)
    with pytest.raises(rl.FormatError, match=f"{message}.*columns="):
        rl.Parquet(tmp_path)
    assert column(rl.Parquet(tmp_path, ["a"]), "a") == [0, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-9], "cut off"),
        (lambda content: b"", "cut off"),
        (lambda content: content[:-4] + b"PARE", "encrypted"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda content: b"\xff" * (len(content) - 8) + content[-8:], "footer is damaged"),
    ],
)
def test_a_file_that_cannot_be_opened_is_named_with_the_cause(tmp_path, change, message):
    path = numbered(tmp_path, [3]) / "part-0.parquet"
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(rl.FormatError, match=f"{path}.*{message}"):
        rl.Parquet(path)


def test_a_damaged_footer_never_ends_the_process(tmp_path):
    program = """
        import pathlib, sys, ringload as rl
        path = pathlib.Path(sys.argv[1])
        content, refused = path.read_bytes(), 0
        for at in range(len(content) - 8 - int.from_bytes(content[-8:-4], "little"), len(content)):
            for value in (0, 2, 0xFF):
                path.write_bytes(content[:at] + bytes([value]) + content[at + 1 :])
                try:
                    rl.Parquet(path)[0]
                except rl.FormatError as error:
                    refused += 1
                    assert str(path) in str(error), error
        print(refused)
    """
    options = {"compression": "none", "use_dictionary": False, "store_schema": False}
    path = write(tmp_path / "a.parquet", {"cell": [bytes(99), None], "n": [1, 2]}, **options)
    assert int(output_of(tmp_path, program, path)) > 100


def test_folders_that_would_mislead(tmp_path):
    write(tmp_path / "train-0.parquet", {"a": [0]})
    write(tmp_path / "test-0.parquet", {"a": [1]})
    with pytest.warns(UserWarning, match=r"several splits \(test, train\)"):
        rl.Parquet(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    for path in (tmp_path, f"file://{tmp_path}", f"{tmp_path}/train-*"):
        with pytest.raises(rl.FormatError, match=r"Delta table.*file_uris"):
            rl.Parquet(path)
    with pytest.raises(rl.FormatError, match="no Parquet files"):
        rl.Parquet(tmp_path / "_delta_log")


def test_skip_damaged_leaves_out_only_what_is_damaged(tmp_path, caplog):
    options = {"compression": "none", "write_page_checksum": True, "write_statistics": False}
    numbered(tmp_path, [10] * 4, **options)
    os.truncate(tmp_path / "part-0.parquet", 50)
    path = tmp_path / "part-2.parquet"
    path.write_bytes(path.read_bytes().replace(np.int64(25).tobytes(), bytes(8)))
    with pytest.raises(rl.FormatError, match="part-0"):
        rl.Parquet(tmp_path)
    with pytest.warns(UserWarning, match="part-0"):
        source = rl.Parquet(tmp_path, skip_damaged=True)
    assert column(source, "label") == [*range(10, 20), *range(30, 40)]
    assert "part-2" in caplog.text


def test_a_file_that_is_replaced_is_an_error_and_a_touched_one_is_not(tmp_path):
    source = rl.Parquet(numbered(tmp_path, [5]))
    os.utime(source.paths[0], (0, 0))
    assert column(source, "label") == [*range(5)]
    numbered(tmp_path, [6])
    with pytest.raises(rl.RingloadError, match=r"part-0.parquet has changed"):
        batches(source)


def test_a_state_fits_moved_files_and_no_others(tmp_path):
    def loader_of(name, *columns):
        source = rl.Parquet(tmp_path / name, *columns)
        return rl.Loader(source, batch_size=5, shuffle=True, num_workers=0)

    write(tmp_path / "a/0.parquet", {"label": range(20), "other": range(20)})
    write(tmp_path / "b/0.parquet", {"label": range(1, 21), "other": range(20)})
    whole, first = labels(loader_of("a")), loader_of("a")
    next(iter(first))
    shutil.move(tmp_path / "a", tmp_path / "moved")
    (moved := loader_of("moved")).load_state_dict(first.state_dict())
    assert labels(moved) == whole[5:]
    for other in (loader_of("b"), loader_of("moved", ["label"])):
        with pytest.raises(ValueError, match="state"):
            other.load_state_dict(first.state_dict())


def test_windows_mix_row_groups_and_say_so(tmp_path):
    source = rl.Parquet(numbered(tmp_path, [4000] * 4, 1000))
    found = column(source, "label", shuffle=True, batch_size=500)
    assert sorted(found) == [*range(16_000)] and len({n // 1000 for n in found[:500]}) == 16
    assert "in windows" in how_it_is_read(source)
    assert column(pickle.loads(pickle.dumps(source)), "label") == [*range(16_000)]


def test_a_sampler_gets_the_rows_that_it_asks_for(tmp_path):
    source = rl.Parquet(numbered(tmp_path, [3000, 2000], 1700))
    wanted = random.Random(0).choices(range(5000), k=300)
    assert column(source, "label", sampler=wanted, num_workers=2) == wanted
    assert "read by index" in how_it_is_read(source, sampler=wanted)


def test_ranks_share_a_single_row_group_also_with_a_filter_and_in_a_mix(tmp_path):
    source = rl.Parquet(numbered(tmp_path, [600]))
    options = {"batch_size": 10, "shuffle": True, "world_size": 3, "num_workers": 0}
    ranks = [rl.Loader(source, rank=rank, **options) for rank in range(3)]
    assert sorted(real_labels(ranks)) == [*range(600)]
    odd = rl.Pipeline(source, [ops.Filter(lambda row: row["label"] % 2)])
    mix = rl.Mix([odd, pa.table({"label": range(1000, 1300)})])
    ranks = [rl.Loader(mix, rank=rank, steps_per_epoch=10, **options) for rank in range(3)]
    found = [label for loader in ranks for label in labels(loader)]
    assert len(set(found)) == 300 and {n % 2 for n in found if n < 1000} == {1}
    assert 120 < sum(n < 1000 for n in found) < 180


def test_a_url_is_asked_only_for_the_columns_that_are_read(tmp_path):
    rng = np.random.default_rng(0)
    columns = {"label": range(2000), "large": [rng.bytes(4000) for _ in range(2000)]}
    content = write(tmp_path / "a.parquet", columns, 500).read_bytes()
    sent = []

    class Counted(bytes):
        def __getitem__(self, span):
            sent.append(len(part := super().__getitem__(span)))
            return part

    with http_files(lambda path: Counted(content)) as address:
        source = rl.Parquet(f"{address}/a.parquet", ["label"])
        assert column(source, "label", num_workers=2) == [*range(2000)]
        assert 0 < sum(sent) < len(content) / 20
        assert column(rl.Parquet(f"{address}/a.parquet"), "large") == columns["large"]


def test_pyarrows_threads_survive_the_fork_and_start_no_more(tmp_path):
    program = """
        import sys, pyarrow as pa, pyarrow.parquet as pq, ringload as rl
        pa.set_cpu_count(8)
        before = pq.read_table(sys.argv[1], use_threads=True)  # Its pools are now running.

        def in_worker(row):
            rows = len(pq.read_table(sys.argv[1], use_threads=True))
            return {"label": row["label"], "rows": rows, "threads": pa.cpu_count()}

        with rl.Loader(rl.Parquet(sys.argv[1]), [in_worker], batch_size=4, num_workers=2) as loader:
            print({(*batch["rows"].tolist(), *batch["threads"].tolist()) for batch in loader})
        print(pa.cpu_count(), pq.read_table(sys.argv[1]).equals(before))
    """
    found = output_of(tmp_path, program, numbered(tmp_path / "parts", [4] * 4))
    assert found.splitlines() == ["{(16, 16, 16, 16, 1, 1, 1, 1)}", "8 True"]


def test_a_huge_row_group_is_not_held_whole_and_all_workers_share_it(tmp_path):
    program = """
        import os, resource, sys, ringload as rl

        def note(row):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            return {"pid": os.getpid(), "peak": peak << 10, "size": len(row["text"])}

        options = {"batch_size": 500, "shuffle": True, "shuffle_bytes": 8 << 20, "num_workers": 2}
        with rl.Loader(rl.Parquet(sys.argv[1]), [note], **options) as loader:
            found = [(set(b["pid"].tolist()), b["peak"].max(), b["size"].sum()) for b in loader]
        pids, peaks, sizes = zip(*found)
        print(len(set().union(*pids)), max(peaks) - min(peaks), sum(sizes))
    """
    texts = pa.array([f"{n:05}" + " " * 3995 for n in range(1000)])
    write(tmp_path / "a.parquet", {"text": pa.chunked_array([texts] * 150)}, use_dictionary=False)
    assert pq.read_metadata(tmp_path / "a.parquet").num_row_groups == 1
    workers, growth, size = map(int, output_of(tmp_path, program, tmp_path / "a.parquet").split())
    assert (workers, size) == (2, 600_000_000) and growth < size / 3


def test_cells_from_a_dictionary_are_not_all_decoded_at_once(tmp_path):
    cells = pa.DictionaryArray.from_arrays(np.zeros(8000, np.int32), [bytes(50_000)])
    source = rl.Parquet(write(tmp_path / "a.parquet", {"cell": cells}, store_schema=False))
    before = pa.total_allocated_bytes()
    assert max(pa.total_allocated_bytes() for _ in source) - before < 40e6


def test_without_pyarrow_the_remedy_is_named(tmp_path):
    program = """
        import sys
        sys.modules["pyarrow"] = sys.modules["pyarrow.parquet"] = None
        import ringload as rl
        try:
            rl.Parquet(sys.argv[1])
        except ImportError as error:
            print(error)
    """
    assert 'pip install "ringload[parquet]"' in output_of(
        tmp_path, program, numbered(tmp_path / "a", [1])
    )
