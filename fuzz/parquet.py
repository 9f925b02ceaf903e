"""Cells that are fetched directly must be those that pyarrow reads, and errors must be ours.

If the first byte is odd, the rest is a file. Otherwise it is pages, which get a footer here, so
that a mutation may change their length. The next two bits then give the column's highest level.
"""

import contextlib
import io

import pyarrow as pa
import pyarrow.parquet as pq
from harness import rl, run
from seeds import parquet_file

PAGES_AT, ROOM = 4, 8192
FRAMES = [parquet_file(top, [bytes(ROOM)] * 10) for top in (0, 1, 2, 2)]


def content_of(data):
    if data[0] & 1:
        return data[1:]
    frame = FRAMES[data[0] >> 1 & 3]
    return frame[:PAGES_AT] + data[1:].ljust(ROOM, b"\0") + frame[PAGES_AT + ROOM :]


def theirs(content, source):
    """The first fetched column, or None if pyarrow refuses it."""
    column = source._fields.columns[source._fetched[0]]
    name = ".".join(column.stored_path) + ".bytes" * column.has_media
    with contextlib.suppress(pa.ArrowException, OSError, ValueError):
        file = pq.ParquetFile(io.BytesIO(content), page_checksum_verification=True)
        table = file.read([name], use_threads=False).flatten()
        return table.column(0).to_pylist() if table.num_rows == len(source) else None
    return None


def check(data, path):
    if not data:
        return
    path.write_bytes(content := content_of(data))
    with contextlib.suppress(rl.FormatError):
        source = rl.Parquet(path, ["cell"])
        if source._fetched and len(source) <= 1000:
            source._files.links = lambda link: None  # A path in the input may name anything.
            ours = [source[row]["cell"] for row in range(len(source))]
            assert theirs(content, source) in (None, ours)


run(check)
