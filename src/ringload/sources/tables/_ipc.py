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
from ringload.sources.tables._types import axes_of, dtypes_of, is_any, stored, widened

_MEMORY_SHARE = 2
_FLAT_BYTES = "string large_string binary large_binary"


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
        except (pa.ArrowException, OSError, ValueError) as error:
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
        nested = [(n, _as_bytes(t)) for n, t in enumerate(reader.schema.types) if not _is_flat(t)]
        for batch in (
            map(reader.get_batch, range(reader.num_record_batches)) if has_footer else reader
        ):
            batch.validate()
            for number, kind in nested:
                _check_offsets(batch.column(number), kind)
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


def _is_flat(kind: ArrowType) -> bool:
    """Whether only our own code follows its offsets. pyarrow trusts them, and would crash."""
    if pa.types.is_dictionary(kind):
        return is_any(kind.value_type, _FLAT_BYTES) or bool(dtypes_of(kind.value_type))
    if is_any(kind := stored(kind), "list large_list"):
        return bool(dtypes_of(kind.value_type))
    return is_any(kind, _FLAT_BYTES) or bool(dtypes_of(kind))


def _as_bytes(kind: ArrowType) -> ArrowType:
    """The same layout, in which a full validation checks the offsets but reads no text."""
    if is_any(kind := stored(kind), "string large_string string_view"):
        return getattr(pa, str(kind).replace("string", "binary"))()
    if is_any(kind, "decimal date time"):
        return pa.binary(kind.byte_width)
    if pa.types.is_struct(kind):
        return pa.struct([(each.name, _as_bytes(each.type)) for each in kind])
    if pa.types.is_large_list(kind):
        return pa.large_list(_as_bytes(kind.value_type))
    if is_any(kind, "list fixed_size_list"):
        return pa.list_(_as_bytes(kind.value_type), getattr(kind, "list_size", -1))
    return kind


def _check_offsets(column: ArrowData, as_bytes: ArrowType) -> None:
    try:
        column.view(as_bytes).validate(full=True)
    except pa.ArrowException:  # A view gets the length of a list's nulls wrong.
        column.validate(full=True)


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
