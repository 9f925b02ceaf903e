"""Tables that can be read at any row: in memory, in Arrow files, or in a Hugging Face data set."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from ringload._core._errors import Origin
from ringload._core._indexed import IndexedSource, Reader
from ringload.sources.io._file_cache import FileCache
from ringload.sources.io._remote import Storage
from ringload.sources.tables import _hub
from ringload.sources.tables._fields import Fields
from ringload.sources.tables._ipc import read_files
from ringload.sources.tables._links import Links
from ringload.sources.tables._listing import ARROW, TableFiles
from ringload.sources.tables._mapped import MappedRows
from ringload.sources.tables._pyarrow import ArrowData, pa
from ringload.sources.tables._schemas import Choice, Schema, chosen


class Arrow(IndexedSource):
    """A source of the rows of an Arrow table, a DataFrame or a Hugging Face `Dataset`.

    A sample is a dict of one row's columns, with the same types as in `Parquet`. Numbers and lists
    of numbers have NumPy's types, an image, audio or video cell is its encoded bytes, and a null is
    None. Arrow tables and uncompressed local files are not copied. It needs pyarrow.

    Args:
        data: A pyarrow table; a pandas or polars DataFrame; a `datasets.Dataset`; or Arrow IPC
            files, as a file, folder, glob, brace pattern, fsspec URL or a list of them. A
            `Dataset`'s transform or format is applied to the samples.
        columns: The columns to read. A dict also renames them: `{"image": "img"}` gives the column
            "img" as "image".
        fill: The value that replaces a null, in all columns that can hold it. A dict has a value
            for each field.
        storage_options: Passed to fsspec for URLs, such as credentials.
        cache: A `FileCache` that keeps what is read from URLs on a local disk.

    Attributes:
        classes: The names of a Hugging Face `ClassLabel` column, or an empty list.
    """

    def __init__(
        self,
        data: Any,
        columns: Choice = None,
        *,
        fill: Any = None,
        storage_options: Mapping[str, Any] | None = None,
        cache: FileCache | None = None,
    ) -> None:
        self._choice, self._fill, self._options = (
            chosen(columns),
            fill,
            Storage(storage_options, cache),
        )
        if isinstance(data, str | bytes | os.PathLike | list | tuple):
            data = TableFiles(data, self._options, ARROW)
        elif not _hub.is_dataset(data):
            data = _as_table(data, self._choice)
        self._data = data
        self._open()

    def _open(self) -> None:
        data, schema = self._data, Schema(self._choice)
        self._rows: MappedRows | _hub.HubRows
        self._note, self._format = "The Arrow table is read in place.", None
        if isinstance(data, TableFiles):
            table, starts, held_bytes = read_files(data, self._options, schema)
            links = Links(data.paths, self._options)
            self._rows = MappedRows(table, Fields.of(schema, self._fill), None, links, starts)
            if held_bytes:
                self._note = f"The Arrow files take {held_bytes / 1e6:,.0f} MB of memory."
        elif not _hub.is_dataset(data):
            schema.add("The table", data.schema)
            self._rows = MappedRows(data, Fields.of(schema, self._fill))
        elif _hub.is_formatted(data):
            if self._fill is not None:
                raise ValueError(
                    "fill= cannot go with a data set's own transform or format. "
                    "Pass dataset.with_format(None), or fill the nulls in the transform."
                )
            is_transformed = data.format["type"] == "custom"  # Its fields may be any.
            schema = _hub.schema_of(data, None if is_transformed else self._choice)
            self._rows, self._format = _hub.HubRows(data, self._choice), data.format
        else:
            schema, self._format = _hub.schema_of(data, self._choice), data.format
            self._rows = _hub.rows_of(data, Fields.of(schema, self._fill))
        self.classes = schema.classes
        if isinstance(self._rows, MappedRows):
            self._fields = self._rows.fields
            self._ragged, self._numeric = self._fields.ragged, self._fields.numeric

    def _current(self) -> MappedRows | _hub.HubRows:
        """A data set's format can be changed in place."""
        if self._format is not None and self._format != self._data.format:
            self._open()
        return self._rows

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_rows": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def pure(self) -> bool:  # type: ignore[override]
        return isinstance(rows := self._current(), MappedRows) or rows.pure

    def open_reader(self) -> Reader:
        rows = self._current()
        return rows.reader() if isinstance(rows, MappedRows) else rows.open_reader()

    def sample_origin(self, index: int) -> Origin:
        if not (isinstance(self._data, TableFiles) and isinstance(self._rows, MappedRows)):
            return Origin(index)
        part, row = self._rows.place(index)
        return Origin(index, self._data.shown(part), f"row {row}")

    def data_fingerprint(self) -> str:
        if _hub.is_dataset(self._data):
            return " ".join(_hub.stored_digests(self._data))
        assert isinstance(self._rows, MappedRows)
        return " ".join(self._rows.digests())

    def _how_it_is_read(self) -> str:
        rows = self._current()
        return self._note if isinstance(rows, MappedRows) else rows._how_it_is_read()


def _as_table(data: Any, choice: dict[str, str] | None) -> ArrowData:
    kind, name = type(data).__module__.partition(".")[0], type(data).__name__
    if isinstance(data, getattr(sys.modules.get("pandas"), "DataFrame", ())):
        return _from_pandas(data, choice)
    if kind == "polars" and name == "DataFrame":
        return _from_polars(data, choice)
    if hasattr(data, "__arrow_c_stream__"):
        return data if isinstance(data, pa.Table) else pa.table(data)
    remedy = "Pass Arrow files, a pyarrow table, a DataFrame or a datasets.Dataset."
    if kind == "datasets":
        is_splits = isinstance(data, Mapping)
        remedy = "Pass one of its splits." if is_splits else "Pass it to the Loader as it is."
    elif name == "LazyFrame":
        remedy = "Pass its collect()."
    raise TypeError(f"Arrow cannot read a {name}. {remedy}")


def _from_polars(frame: Any, choice: dict[str, str] | None) -> ArrowData:
    if choice and {*choice.values()} <= {*frame.columns}:
        frame = frame.select([frame[name] for name in dict.fromkeys(choice.values())])
    for name, kind in frame.schema.items():
        if str(kind) in ("Object", "Int128", "UInt128"):
            raise ValueError(
                f"The column {name!r} is {kind}, which Arrow lacks. Cast it, or leave it out with "
                "columns=."
            )
    # Through Arrow's stream interface, its strings would be slower to read.
    return frame.to_arrow()


def _from_pandas(frame: Any, choice: dict[str, str] | None) -> ArrowData:
    """An index with a name is a column."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = (frame.reset_index(named) if named else frame).rename(columns=str)
    if choice and {*choice.values()} <= {*frame.columns}:
        frame = frame[[*dict.fromkeys(choice.values())]]
    try:
        return pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise ValueError(
            f"This DataFrame is no Arrow table: {'. '.join(map(str, error.args))}. Give the column "
            "one type, leave it out with columns=, or pass the columns to ringload.Arrays."
        ) from None
