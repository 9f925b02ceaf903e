"""Media cells in Parquet, which are fetched one by one where the file allows it."""

import gc
import itertools
import os
import random

import numpy as np
import pytest
from servers import http_files
from support import jpeg, photo, same
from tabular import AS_THE_HUB, MEDIA, batches, column, how_it_is_read, media, pa, pq, write

import ringload as rl
from ringload import ops
from ringload.sources.tables import _pyarrow


def cells_of(rng, count, nulls=0.0):
    sizes = [rng.choice([0, 3, 200, 3000]) for _ in range(count)]
    return [None if rng.random() < nulls else rng.randbytes(size) for size in sizes]


LAYOUTS = [*itertools.product(["1.0", "2.0"], [False, True], [False, True])]


@pytest.mark.parametrize(("version", "has_checksums", "has_index"), LAYOUTS)
@pytest.mark.parametrize("nulls", [0, 0.3, 0.95])
def test_each_cell_is_the_one_that_pyarrow_reads(
    tmp_path, version, has_checksums, has_index, nulls
):
    rng = random.Random(f"{version}{has_checksums}{has_index}{nulls}")
    required = pa.field("required", pa.binary(), nullable=False)
    schema = pa.schema([("row", pa.int64()), ("a", MEDIA), ("b", pa.binary()), required])
    columns = [range(300), media(cells_of(rng, 300, nulls)), cells_of(rng, 300, nulls)]
    path = write(
        tmp_path / "a.parquet",
        pa.table([*columns, cells_of(rng, 300)], schema),
        rng.choice([7, 100, 300]),
        data_page_version=version,
        data_page_size=rng.choice([1, 5000, 1 << 20]),
        write_batch_size=rng.choice([1, 20]),
        write_page_checksum=has_checksums,
        write_page_index=has_index,
        **AS_THE_HUB,
    )
    theirs = [
        {**row, "a": row["a"] and row["a"]["bytes"]} for row in pq.read_table(path).to_pylist()
    ]
    source = rl.Parquet(path)
    assert "directly" in how_it_is_read(source)
    [batch] = batches(source, batch_size=300, shuffle=True)
    ours = [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
    assert sorted(ours, key=lambda row: row["row"]) == theirs == [*source]
    assert source[-1] == theirs[-1]


def photos(folder, **options):
    cells = [jpeg(photo(300, 280, seed)) for seed in range(12)]
    for part in range(2):
        columns = {"image": media(cells[6 * part :][:6]), "label": range(6 * part, 6 * part + 6)}
        write(folder / f"train-{part}.parquet", columns, 4, **options)
    return cells


def test_the_shuffle_is_that_of_a_list_whatever_the_window(tmp_path):
    cells = photos(tmp_path, **AS_THE_HUB)
    listed = [{"image": cell, "label": label} for label, cell in enumerate(cells)]
    steps = [ops.Decode(), ops.RandomResizedCrop(32)]
    options = {"batch_size": 5, "shuffle": True, "shuffle_bytes": 1 << 10, "num_workers": 2}
    ours = batches(rl.Parquet(f"{tmp_path}/train-*.parquet"), steps, **options)
    assert same(ours, batches(listed, steps, **options))


@pytest.mark.parametrize(
    ("written", "options", "reason"),
    [
        ({}, {}, "'image' is compressed or has a dictionary"),
        ({"compression": "none"}, {}, "'image' is compressed or has a dictionary"),
        ({**AS_THE_HUB, "column_encoding": {"image.bytes": "DELTA_BYTE_ARRAY"}}, {}, "'image' is"),
        (AS_THE_HUB, {"direct": False}, "direct=False"),
    ],
)
def test_other_encodings_are_read_in_windows(tmp_path, written, options, reason):
    cells, source = photos(tmp_path, **written), rl.Parquet(tmp_path, **options)
    assert column(source, "image") == cells
    note = " ".join(how_it_is_read(source).split())
    assert "in windows" in note and reason in note


def test_one_compressed_file_decides_for_all(tmp_path):
    cells = photos(tmp_path, **AS_THE_HUB)
    pq.write_table(pq.read_table(tmp_path / "train-1.parquet"), tmp_path / "train-1.parquet")
    assert column(rl.Parquet(tmp_path), "image") == cells


@pytest.mark.parametrize("written", [AS_THE_HUB, {}], ids=["direct", "windows"])
def test_the_jpeg_index_applies(tmp_path, written):
    photos(tmp_path, **written)
    steps = [ops.Decode(), ops.CenterCrop(32)]
    with rl.Loader(rl.Parquet(tmp_path), steps, batch_size=12, num_workers=1) as loader:
        assert same([*loader], [*loader]) and loader.stats().index["hits"] >= 12


@pytest.mark.parametrize("written", [AS_THE_HUB, {}], ids=["direct", "windows"])
def test_a_cell_with_only_a_path_is_read_from_there(tmp_path, monkeypatch, written):
    monkeypatch.chdir(tmp_path)
    with http_files({"/remote": b"remote"}.get) as address:
        paths = [f"{tmp_path}/absolute", "working", "beside", f"{address}/remote"]
        both = pa.array([(b"own", "absolute"), (None, None)], MEDIA)
        cells = pa.concat_arrays([media([*paths, None]), both, media(["missing"])])
        path = write(tmp_path / "data/a.parquet", {"image": cells}, **written)
        for name in ("absolute", "working", "data/beside"):
            (tmp_path / name).write_text(os.path.basename(name))
        with rl.Loader(rl.Parquet(path), batch_size=7, num_workers=1) as loader:
            expected = [b"absolute", b"working", b"beside", b"remote", None, b"own", None]
            found = iter(loader)
            assert next(found)["image"] == expected
            with pytest.raises(rl.SampleError, match=r"(?s)a.parquet.*row 7.*missing"):
                next(found)


def test_a_checksum_also_covers_damage_after_the_first_read(tmp_path):
    cells = [b"cell %d" % n for n in range(4)]
    options = {"write_page_checksum": True, "write_statistics": False, **AS_THE_HUB}
    path = write(tmp_path / "a.parquet", {"image": media(cells)}, **options)
    source = rl.Parquet(path)
    assert source[0] == {"image": cells[0]}
    path.write_bytes(path.read_bytes().replace(b"cell 2", b"cell 9"))
    for reader, reason in ((source, "a cell"), (rl.Parquet(path), "its page")):
        with pytest.raises(rl.FormatError, match=f"{path}: .*checksum of {reason} is wrong"):
            reader[2]


def test_a_replaced_file_gives_no_cell_from_a_stale_place(tmp_path):
    path = write(tmp_path / "a.parquet", {"image": media([b"ab", b"cd"])}, **AS_THE_HUB)
    source = rl.Parquet(path)
    assert source[1] == {"image": b"cd"}
    write(path, {"image": media([b"longer", b"cells"])}, **AS_THE_HUB)
    os.utime(path, (0, 0))
    with pytest.raises(rl.FormatError, match="has changed"):
        source[1]


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_damaged_page_is_refused_or_read_as_pyarrow_reads_it(tmp_path, version):
    rng = random.Random(version)
    cells = [None if n % 5 == 2 else rng.randbytes(n % 4) for n in range(24)]
    options = {"data_page_size": 1, "write_batch_size": 8, "write_statistics": False}
    path = tmp_path / "a.parquet"
    write(path, {"image": media(cells)}, data_page_version=version, **options, **AS_THE_HUB)
    content, outcomes = path.read_bytes(), set()
    for at in range(4, 4 + pq.read_metadata(path).row_group(0).column(0).total_compressed_size):
        path.write_bytes(
            content[:at] + bytes([content[at] ^ 1 << rng.randrange(8)]) + content[at + 1 :]
        )
        try:
            source = rl.Parquet(path)
            ours = [source[row]["image"] for row in range(24)]
        except rl.FormatError as error:
            assert str(path) in str(error)
            outcomes.add("refused")
            continue
        try:
            theirs = pq.read_table(path, columns=["image.bytes"]).column(0).to_pylist()
        except (OSError, pa.ArrowException):
            theirs = cells  # It stumbles over a field that does not say where cells lie.
        assert ours == theirs, at
        outcomes.add("read")
    assert outcomes == {"refused", "read"}


def test_a_large_footer_is_not_parsed_again_for_each_row_group(tmp_path, monkeypatch):
    cells = [b"%d" % row * 9 for row in range(3000)]
    columns = {"image": media(cells), "row": range(3000)}
    source = rl.Parquet(write(tmp_path / "a.parquet", columns, 2, **AS_THE_HUB))
    calls, real = [], pq.read_metadata
    monkeypatch.setattr(_pyarrow.pq, "read_metadata", lambda file: calls.append(1) or real(file))
    [batch] = batches(source, batch_size=3000, shuffle=True)
    assert batch["image"] == [cells[row] for row in batch["row"]] and 0 < len(calls) < 150


def test_no_footer_outlives_its_use(tmp_path):
    def footers():
        return sum(type(each) is pq.FileMetaData for each in gc.get_objects())

    photos(tmp_path, **AS_THE_HUB)
    gc.collect()
    before, source = footers(), rl.Parquet(tmp_path)
    assert source[11]["label"] == 11 and footers() == before


def test_other_columns_come_with_their_cell_from_a_large_row_group(tmp_path):
    rows = np.arange(70_000)
    cells = [b"%d" % row * 9 for row in rows]
    columns = {"audio": media(cells), "row": rows, "text": rows.astype(str)}
    source = rl.Parquet(write(tmp_path / "a.parquet", columns, **AS_THE_HUB))
    with rl.Loader(source, batch_size=500, shuffle=True, num_workers=2) as loader:
        for batch in itertools.islice(loader, 4):
            assert batch["audio"] == [cells[row] for row in batch["row"]]
            assert batch["text"] == [*map(str, batch["row"])] and np.ptp(batch["row"]) > 60_000
