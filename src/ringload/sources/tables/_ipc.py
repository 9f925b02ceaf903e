"""Arrow IPC files, in the file or the stream format, as one table."""

import itertools
import os
from typing import Any, NamedTuple

from ringload._core._errors import FormatError, RingloadError
from ringload._core._resources import available_memory
from ringload.sources.io import _remote
from ringload.sources.io._ranges import open_ranges
from ringload.sources.tables._listing import ARROW, TableFiles
from ringload.sources.tables._pyarrow import ArrowData, ArrowType, pa
from ringload.sources.tables._schemas import Schema
from ringload.sources.tables._types import axes_of, widened

_MEMORY_SHARE = 2


class Joined(NamedTuple):
    table: ArrowData
    starts: list[int]
    """The first row of each file."""
    held_bytes: int
    """What could not be mapped, because it is compressed or remote."""


class _Reading:
    def __init__(self, files: TableFiles, options: Any, schema: Schema) -> None:
        self._files, self._options, self._schema = files, options, schema
        self._room, self.held_bytes = available_memory() // _MEMORY_SHARE, 0

    def table(self, part: int) -> ArrowData | None:
        """None if it has no rows."""
        path = self._files.paths[part]
        is_remote = _remote.is_url(path)
        file = open_ranges(path, self._options) if is_remote else pa.memory_map(os.fsencode(path))
        try:
            with file:
                return self._read(part, file, is_remote)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
            raise FormatError(
                f"Cannot read {self._files.shown(part)} as an Arrow file: {error}. Restore it or "
                "leave it out. If it is Parquet, pass it to ringload.Parquet."
            ) from None

    def _read(self, part: int, file: Any, is_remote: bool) -> ArrowData | None:
        has_footer = file.read(6) == ARROW.signatures[0]

        def opened(fields: list[int] | None) -> Any:
            file.seek(0)
            options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
            return (pa.ipc.open_file if has_footer else pa.ipc.open_stream)(file, options=options)

        schema, wanted = opened(None).schema, set(self._schema.choice.values())
        fields = [number for number, name in enumerate(schema.names) if name in wanted]
        reader, batches = opened(fields or None), []
        for batch in (
            map(reader.get_batch, range(reader.num_record_batches)) if has_footer else reader
        ):
            batch.validate()
            batches.append(batch)
            self._account(part, batch, is_remote)
        if not any(batches):
            return None
        self._schema.add(self._files.shown(part), self._files.schema_of(part, schema))
        return self._files.table_of(part, pa.Table.from_batches(batches), [*self._schema.types])

    def _account(self, part: int, batch: ArrowData, is_remote: bool) -> None:
        buffers = (buffer for column in batch.columns for buffer in column.buffers() if buffer)
        self.held_bytes += sum(each.size for each in buffers if is_remote or each.is_mutable)
        if self.held_bytes > self._room:
            raise RingloadError(
                f"{self._files.shown(part)} is compressed or remote, so it cannot be mapped, and "
                f"such files exceed the limit of {self._room:,} bytes, half of the free memory. "
                "Name fewer columns=, or keep the data as Parquet or as local, uncompressed Arrow."
            )


def _cast(file: str, name: str, table: ArrowData, kind: ArrowType) -> ArrowData:
    try:
        column = widened(name, table.column(name), kind)
    except FormatError as error:
        raise FormatError(f"Cannot read {file}: {error}") from None
    # A tensor is stored flat, in all files alike.
    return column.cast(kind) if len(axes_of(column.type)[0]) == len(axes_of(kind)[0]) else column


def read_files(files: TableFiles, options: Any, schema: Schema) -> Joined:
    """`schema` hears of each file."""
    reading = _Reading(files, options, schema)
    tables = [*map(reading.table, range(len(files.paths)))]
    if not (filled := {n: table for n, table in enumerate(tables) if table is not None}):
        raise FormatError(f"There are no rows in {files.shown(0)}. Check the path.")
    columns = {}
    for name, kind in schema.types.items():
        parts = [table.column(name) for table in filled.values()]
        if any(part.type != parts[0].type for part in parts):
            parts = [_cast(files.shown(n), name, table, kind) for n, table in filled.items()]
        columns[name] = pa.chunked_array([each for part in parts for each in part.chunks])
    sizes = (0 if table is None else len(table) for table in tables[:-1])
    return Joined(pa.table(columns), [*itertools.accumulate(sizes, initial=0)], reading.held_bytes)
