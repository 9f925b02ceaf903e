"""An Arrow file gives our errors or rows. If pyarrow finds it sound, they must be pyarrow's."""

import contextlib
import warnings

import numpy as np
import pyarrow as pa
from harness import rl, run

from ringload.sources.tables._links import Links

MAX_ROWS = 30
PLAIN = (pa.int32(), pa.string(), pa.large_binary(), pa.bool_(), pa.list_(pa.int16()))


def theirs(content):
    with contextlib.suppress(pa.ArrowException, OSError, ValueError):
        opened = pa.ipc.open_file if content.startswith(b"ARROW1") else pa.ipc.open_stream
        (table := opened(content).read_all()).validate(full=True)
        return table
    return None


def check(data, path):
    path.write_bytes(data)
    try:
        source = rl.Arrow(path)
    except rl.FormatError as error:
        assert str(path) in str(error)
        return
    source.data_fingerprint()
    reader, count, rows = source.open_reader(), min(len(source), MAX_ROWS), {}
    # The loader makes a SampleError of these, which names the file and the row.
    refusals = contextlib.suppress(ValueError, OverflowError)
    with refusals:
        reader.read_batch(np.arange(count), np.empty)
    for number in range(count):
        with refusals:
            rows[number] = reader.read(number)
    if (table := theirs(data)) is not None:
        for field, column in zip(table.schema, table.columns, strict=True):
            if field.type in PLAIN and table.schema.names.count(field.name) == 1:
                for number, row in rows.items():
                    value = row[field.name]
                    value = value.tolist() if isinstance(value, np.ndarray) else value
                    assert value == column[number].as_py(), (field, number)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    Links.__call__ = lambda *_: b""  # A path in the input may name anything.
    run(check)
