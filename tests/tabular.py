"""Tables for the tests, and the ways in which a table can reach a loader."""

import numpy as np
import pytest

import ringload as rl

pa, pq = map(pytest.importorskip, ["pyarrow", "pyarrow.parquet"])

MEDIA = pa.struct({"bytes": pa.binary(), "path": pa.string()})
AS_THE_HUB = {"compression": "none", "use_dictionary": False}


def in_memory(table, folder, **options):
    return rl.Arrow(table, **options)


def in_slices(table, folder, **options):
    """Each chunk starts inside its buffers, and one is empty."""
    padded = pa.concat_tables([table[-1:], table]).combine_chunks()
    cuts = [padded[1:2], padded[2:2], padded[2:]]
    return rl.Arrow(pa.concat_tables(cuts), **options)


def in_arrow_file(table, folder, **options):
    return rl.Arrow(ipc(folder / "table.arrow", table, pa.ipc.new_stream, 2), **options)


def in_windows(table, folder, **options):
    pq.write_table(table, folder / "table.parquet", 2)
    return rl.Parquet(folder / "table.parquet", **options)


class _Indexed(rl.Parquet):
    def as_stream(self):
        return None


def by_index(table, folder, **options):
    pq.write_table(table, folder / "table.parquet", 2)
    return _Indexed(folder / "table.parquet", **options)


ROUTES = [in_memory, in_slices, in_arrow_file, in_windows, by_index]


def batches(source, steps=(), **options):
    """Those of an epoch, which all stay valid."""
    with rl.Loader(source, steps, **{"num_workers": 0, **options}) as loader:
        return [*loader]


def column(source, name, steps=(), **options):
    """Of an epoch, as Python's values."""
    found = batches(source, steps, **{"batch_size": 64, **options})
    return [value for batch in found for value in plain(batch[name])]


def plain(value):
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def unchanged(sample):
    """As an op, it makes the loader read row by row."""
    return sample


def write(path, columns, rows=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, rows, **options)
    return path


def ipc(path, columns, new=pa.ipc.new_file, rows=1000, **options):
    table = pa.table(columns)
    path.parent.mkdir(parents=True, exist_ok=True)
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as file:
        file.write_table(table, rows)
    return path


def media(cells):
    """Of bytes, paths and None."""
    pairs = [c if c is None else (None, c) if isinstance(c, str) else (c, None) for c in cells]
    return pa.array(pairs, MEDIA)


def how_it_is_read(source, **options):
    with rl.Loader(source, num_workers=0, **options) as loader:
        next(iter(loader))
        return str(loader.stats())
