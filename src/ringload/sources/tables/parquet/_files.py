"""The files of a Parquet table: what their footers say, and decoding their row groups."""

import contextlib
import itertools
import json
import os
import warnings
from collections import Counter
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ringload._core._errors import FormatError, Origin, is_damage
from ringload._core._fingerprints import digest_of
from ringload._native.cells import Chunks
from ringload._native.columns import Kind
from ringload.sources.io import _remote
from ringload.sources.io._ranges import open_ranges
from ringload.sources.io._side_files import tally
from ringload.sources.tables._fields import Fields
from ringload.sources.tables._links import Links
from ringload.sources.tables._listing import PARQUET, TableFiles
from ringload.sources.tables._pyarrow import pa, pq
from ringload.sources.tables._schemas import Schema
from ringload.sources.tables.parquet._footer import Footer, Survey, read_footer, survey

_THREADS, _FOOTERS_HELD = 16, 32
_NAMES_SHOWN = 20
# A large batch fetches each column's dictionary into the cache less often.
_BATCH_BYTES, _BATCHES_IN_READER, _MAX_BATCH_ROWS = (4 << 20, 16 << 20), 8, 65_536
_GROWTH = 16  # The rows of the first batch, and the most by which they are multiplied.
_BUFFER_BYTES = 64 << 10
_REMOTE_BUFFERS_BYTES, _REMOTE_BUFFER_BYTES = 32 << 20, (256 << 10, 8 << 20)

# Of a file. The bytes of a row are those of the columns that are read.
_PART = np.dtype(
    {
        "names": ["digest", "bytes", "modified_ns", "footer_bytes", "row_bytes"],
        "formats": ["S16", "i8", "i8", "i8", "f8"],
    }
)


class ParquetFiles:
    """Row groups are numbered through all files, without the empty ones. It pickles."""

    def __init__(self, paths: Any, options: Any, schema: Schema, skip_damaged: bool) -> None:
        self._listed, self._options = TableFiles(paths, options, PARQUET, skip_damaged), options
        self.paths, self.shown = self._listed.paths, self._listed.shown
        self.links = Links(self.paths, options)
        self.parts = np.zeros(len(self.paths), _PART)
        self.column_bytes, self.reader_bytes = 0.0, 0
        self.plain_bytes: Counter[str] = Counter()
        """For each column whose cells can be fetched directly in all files."""
        groups: list[Any] = []
        damaged: list[tuple[str, Exception | None]] = []
        empty: list[tuple[str, Exception | None]] = []
        with contextlib.closing(self._surveys({*schema.choice.values()} or None)) as surveys:
            for part, found in enumerate(surveys):
                if not isinstance(found, Survey):
                    (damaged if found else empty).append((self.shown(part), found))
                elif rows := sum(found.group_rows):
                    schema.add(self.shown(part), self._listed.schema_of(part, found.schema))
                    self._enter(part, found, rows, not groups)
                    groups.append(_groups_of(part, found))
        _report(damaged, [name for name, _ in empty], skip_damaged)
        if not groups:
            raise FormatError(f"There are no rows in {self.shown(0)}. Check the path.")
        self.group_part, self.group_number, rows, self.group_bytes = np.concatenate(groups).T.copy()
        self.starts = np.concatenate([[0], np.cumsum(rows)])
        """The first row of each row group, and last the number of rows."""

    def _surveys(self, wanted: set[str] | None) -> Generator[Survey | Exception | None, None, None]:
        """Threads only fetch and parse. For the rest, they would queue for the interpreter."""
        with ThreadPoolExecutor(_THREADS) as pool:
            for start in range(0, len(self.paths), _FOOTERS_HELD):
                paths = self.paths[start : start + _FOOTERS_HELD]
                for path, found in zip(paths, [*pool.map(self._first_look, paths)], strict=True):
                    try:
                        yield survey(found, path, wanted) if isinstance(found, Footer) else found
                    except FormatError as error:
                        yield error.with_traceback(None)

    def _first_look(self, path: str) -> Footer | Exception | None:
        """None for a file without bytes among others."""
        try:
            with open_ranges(path, self._options) as file:
                is_read = len(self.paths) == 1 or file.seek(0, os.SEEK_END)
                return read_footer(file, path) if is_read else None
        except Exception as error:
            if not is_damage(error):
                raise
            return error.with_traceback(None)

    def _enter(self, part: int, found: Survey, rows: int, is_first: bool) -> None:
        sizes = found.file_bytes, found.modified_ns, found.footer_bytes, found.column_bytes / rows
        self.parts[part] = found.digest, *sizes
        self.column_bytes += found.column_bytes
        self.reader_bytes = max(self.reader_bytes, found.reader_bytes)
        names = [name for name in found.plain_bytes if is_first or name in self.plain_bytes]
        self.plain_bytes = Counter({n: self.plain_bytes[n] + found.plain_bytes[n] for n in names})

    def digest(self) -> str:
        partitions = [*map(self._listed.partition, range(len(self.paths)))]
        return digest_of([self.parts["digest"].tobytes(), json.dumps(partitions).encode()])

    def group_at(self, index: int) -> int:
        return int(self.starts.searchsorted(index, "right")) - 1

    def origin(self, index: int) -> Origin:
        part = self.group_part.item(self.group_at(index))
        first = self.starts.item(self.group_part.searchsorted(part))
        return Origin(index, self.shown(part), f"row {index - first}")

    def footer(self, part: int) -> Footer:
        """Raises FormatError if it is no longer the one that was surveyed."""
        path = self.paths[part]
        with open_ranges(path, self._options, int(self.parts["bytes"][part])) as file:
            footer = read_footer(file, path)
        if footer.digest.encode() != self.parts["digest"][part]:
            raise FormatError(
                f"{self.shown(part)} has changed since it was opened. If that was on purpose, make "
                "a new source and loader."
            )
        return footer

    def decoded(self, fields: Fields, first: int, stop: int) -> Generator[Chunks, None, None]:
        """Rows `first` to `stop`, where a row group of the same file ends, a few at a time."""
        groups = range(self.group_at(first), self.group_at(stop - 1) + 1)
        part = self.group_part.item(groups[0])
        footer, row = self.footer(part), self.starts.item(groups[0])
        names = [column.stored_path[0] for column in fields.columns]
        try:
            for batch in self._batches(part, footer, self.group_number[groups].tolist(), fields):
                if row + len(batch) > max(first, row):
                    table = pa.Table.from_batches([batch[first - row :] if first > row else batch])
                    table = self._listed.table_of(part, table, names)
                    yield fields.chunks(table, lambda _: part)
                row += len(batch)
            if row != stop:
                raise ValueError("it has other rows than its footer says")
        except (pa.ArrowException, OSError, ValueError) as error:
            if getattr(error, "errno", None) or isinstance(error, MemoryError):
                raise
            raise self.damage(min(row, stop - 1), str(error).strip().rstrip(".")) from None

    def _batches(
        self, part: int, footer: Footer, groups: list[int], fields: Fields
    ) -> Iterator[Any]:
        """Without threads, which the other workers' cores are not there for."""
        path, buffer_bytes = self.paths[part], _BUFFER_BYTES
        columns = _names_in(footer, fields)
        row_bytes = max(self.parts["row_bytes"].item(part), 8 * len(columns))
        batch_bytes = int(np.clip(self.reader_bytes // _BATCHES_IN_READER, *_BATCH_BYTES))
        most = int(min(max(batch_bytes // row_bytes, 1), _MAX_BATCH_ROWS))
        # A dictionary or a run can make cells far larger than the footer says.
        may_swell = any(
            column.kind is not Kind.FIXED or column.is_list for column in fields.columns
        )
        rows = min(most, _GROWTH) if may_swell else most
        if _remote.is_url(path):
            buffer_bytes = int(
                np.clip(_REMOTE_BUFFERS_BYTES // len(columns), *_REMOTE_BUFFER_BYTES)
            )
            file = open_ranges(path, self._options, int(self.parts["bytes"][part]))
        else:
            file = pa.OSFile(os.fsencode(path))
        with file:
            reader = pq.ParquetFile(
                file,
                metadata=footer.metadata,
                buffer_size=buffer_bytes,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            for batch in reader.iter_batches(rows, groups, columns, False):
                if may_swell:
                    fitting = batch_bytes * len(batch) // max(batch.get_total_buffer_size(), 1)
                    rows = min(max(fitting, _GROWTH), rows * _GROWTH, most)
                    reader.reader.set_batch_size(rows)
                yield batch

    def damage(self, index: int, reason: str) -> FormatError:
        group = self.group_at(index)
        return FormatError(
            f"Cannot read row group {self.group_number[group]} of "
            f"{self.shown(self.group_part[group])}: {reason}. Restore the file, or leave it out."
        )


def _names_in(footer: Footer, fields: Fields) -> list[str]:
    """Of the columns to read. A struct that is always null may lack its parts."""
    paths = [column.stored_path for column in fields.columns]
    leaves = set(footer.leaf_names() if any(len(path) > 1 for path in paths) else ())
    names = ([*itertools.accumulate(path, "{}.{}".format)] for path in paths)
    return [*dict.fromkeys(next(filter(leaves.__contains__, each), each[-1]) for each in names)]


def _report(damaged: list[tuple[str, Any]], empty: list[str], skips: bool) -> None:
    names = [name for name, _ in damaged]
    if len(damaged) == 1 and not skips:
        raise damaged[0][1]
    if damaged and not skips:
        raise FormatError(
            f"{damaged[0][1]} {len(names) - 1:,} more cannot be read either: "
            f"{', '.join(names[1:_NAMES_SHOWN])}. To go on without them, pass skip_damaged=True."
        )
    if damaged:
        warnings.warn(f"Parquet has left out {tally(names)}. {damaged[0][1]}", stacklevel=4)
    if empty:
        warnings.warn(f"Parquet has left out {tally(empty)}, which have no bytes.", stacklevel=4)


def _groups_of(part: int, found: Survey) -> Any:
    rows, sizes = found.group_rows, found.group_bytes
    table = np.array([[part] * len(rows), range(len(rows)), rows, sizes], np.int64).T
    return table[table[:, 2] > 0]
