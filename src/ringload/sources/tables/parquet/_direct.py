"""Parquet at any row: each large cell is fetched by itself, and the other columns are kept decoded.

All that has been found out lies in a blob store which the workers share, and is found again if it
did not fit: the records of a few rows, the pages of a column chunk, and the cells of a page.
"""

import hashlib
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from isal.isal_zlib import crc32

from ringload._native.columns import Kind, Packer
from ringload._native.leaves import Array
from ringload.sources.tables._column import Column
from ringload.sources.tables._fields import Fields
from ringload.sources.tables._links import Link
from ringload.sources.tables._pyarrow import pa
from ringload.sources.tables.parquet import _pages
from ringload.sources.tables.parquet._files import ParquetFiles
from ringload.sources.tables.parquet._footer import Footer
from ringload.sources.tables.parquet._thrift import Malformed

_SLICE_BYTES, _MAX_SLICE_ROWS = 8 << 10, 256
_PRIVATE_BYTES = 128 << 20
_FOOTER_BYTES_FOR_GROUP = 32 << 10
_BOUND = np.dtype(np.int64)


class Store(Protocol):
    def get(self, key: bytes) -> bytes | bytearray | None: ...
    def put(self, key: bytes, content: bytes) -> bool: ...


class PrivateStore:
    """For a look at the data outside a loader. When it is full, it starts again."""

    def __init__(self) -> None:
        self._entries: dict[bytes, bytes] = {}
        self._bytes = 0
        self.get = self._entries.get

    def put(self, key: bytes, content: bytes) -> bool:
        if self._bytes > _PRIVATE_BYTES:
            self._entries.clear()
            self._bytes = 0
        self._entries[key] = content
        self._bytes += len(content)
        return True


def leaf_name(column: Column) -> str:
    """Parquet's name for the bytes of a column of cells."""
    return ".".join(column.stored_path) + ".bytes" * column.has_media


def _stand_in(column: Column) -> Column | None:
    """What a record has for a cell that is fetched."""
    if not column.has_media:
        return None
    return replace(
        column,
        stored_path=(*column.stored_path, "path"),
        type=pa.string(),
        kind=Kind.TEXT,
        fill=None,
        has_media=False,
    )


class DirectRows:
    """One process's reader. `fetched` has the numbers of the columns whose cells are fetched."""

    def __init__(
        self, files: ParquetFiles, fields: Fields, fetched: list[int], store: Store
    ) -> None:
        self._files, self._fields, self._store = files, fields, store
        self._fetched = [(number, fields.columns[number]) for number in fetched]
        kept = (_stand_in(c) if n in fetched else c for n, c in enumerate(fields.columns))
        self._kept = Fields([column for column in kept if column])
        self._layout = self._kept.layout(files.links)
        kept_bytes = files.column_bytes - sum(
            files.plain_bytes[leaf_name(column)] for _, column in self._fetched
        )
        row_bytes = max(kept_bytes / files.starts[-1], 0) + 8 * len(fields.columns)
        self._slice_rows = int(np.clip(_SLICE_BYTES // row_bytes, 1, _MAX_SLICE_ROWS))
        # The parts of a ConcatDataset share a store.
        identity = ascii(
            [files.digest(), [each.stored_path for each in self._kept.columns], fetched]
        )
        self._salt = hashlib.blake2b(identity.encode(), digest_size=16).digest()
        self._slices: tuple[int, int, Iterator[bytes]] = -1, 0, iter(())
        """The run that is being decoded, and the number of its next slice."""
        self._decoding = threading.Lock()
        self._modified_ns = files.parts["modified_ns"].tolist()
        self._runs = _runs_of(files)

    def __call__(self, index: int) -> dict[Any, Any]:
        files = self._files
        index = range(files.starts.item(-1))[index]
        group = files.group_at(index)
        row, part = index - files.starts.item(group), files.group_part.item(group)
        values = self._layout.row_in(self._record(index)) if self._kept.columns else []
        for number, column in self._fetched:
            try:
                cell = self._cell(part, group, row, number)
            except Malformed as error:
                reason = f"the column {leaf_name(column)!r} is damaged, since {error}"
                raise files.damage(index, reason) from None
            path = values.pop(number) if column.has_media else None
            if cell is None:
                cell = column.fill if path is None else files.links(Link(path, part))
            values.insert(number, cell)
        return self._fields.sample(values)

    def _key(self, *numbers: int) -> bytes:
        return hashlib.blake2b(b"%a" % (numbers,), digest_size=16, salt=self._salt).digest()

    def _table(self, key: bytes, make: Callable[[], Array]) -> Array:
        if (content := self._store.get(key)) is None:
            self._store.put(key, content := make().tobytes())
        return np.frombuffer(content, np.int64)

    def _record(self, index: int) -> memoryview:
        run = int(self._runs.searchsorted(index, "right")) - 1
        number, row = divmod(index - self._runs.item(run), self._slice_rows)
        if (content := self._store.get(self._key(run, number))) is None:
            with self._decoding:  # The thread before may have got this far.
                content = self._store.get(self._key(run, number)) or self._decode_to(run, number)
        start, end = np.frombuffer(content, _BOUND, 2, row * _BOUND.itemsize).tolist()
        return memoryview(content)[start:end]

    def _decode_to(self, run: int, wanted: int) -> bytes:
        """It decodes twice as far as it must, so that no row is decoded often."""
        (latest, first, slices), self._slices = self._slices, (-1, 0, iter(()))
        start, end = self._runs[run : run + 2].tolist()
        if latest != run or first > wanted:
            first, slices = 0, _slices(self._files, self._kept, start, end, self._slice_rows)
        rows = end - start
        stop = min(2 * wanted + _MAX_SLICE_ROWS, -(-rows // self._slice_rows))
        found = b""
        for number, content in zip(range(first, stop), slices, strict=False):
            found = content if number == wanted else found
            key = self._key(run, number)
            if self._store.get(key) is None and not self._store.put(key, content) and found:
                break
        if (number + 1) * self._slice_rows < rows:
            self._slices = run, number + 1, slices
        return found

    def _cell(self, part: int, group: int, row: int, number: int) -> bytes | None:
        path = self._files.paths[part]
        descriptor = os.open(path, os.O_RDONLY)
        try:
            if (modified_ns := os.fstat(descriptor).st_mtime_ns) != self._modified_ns[part]:
                self._files.footer(part)  # It may only have been touched.
                self._modified_ns[part] = modified_ns
            start, size, checksum = self._place(descriptor, part, group, row, number)
            cell = None if size == _pages.NULL else os.pread(descriptor, size, start)
        finally:
            os.close(descriptor)
        if cell is not None and len(cell) < size:
            raise Malformed("the file ends inside it")
        if cell is not None and checksum != _pages.NO_CHECKSUM and crc32(cell) != checksum:
            raise Malformed("the checksum of a cell is wrong")
        return cell

    def _place(self, descriptor: int, part: int, group: int, row: int, number: int) -> list[int]:
        def find_cells() -> Array:
            with open(descriptor, "rb", closefd=False) as file:
                return _pages.cells_in(file, _pages.Span(start, end, stop - first), pages.item(-1))

        def find_pages() -> Array:
            with open(descriptor, "rb", closefd=False) as file:
                return self._pages_of(file, part, group, number)

        pages = self._table(self._key(group, number, -1), find_pages)
        page = int(pages[:-1:2].searchsorted(row, "right")) - 1
        first, start, stop, end = pages[2 * page : 2 * page + 4].tolist()
        cells = self._table(self._key(group, number, page), find_cells)
        return list(cells[3 * (row - first) : 3 * (row - first + 1)].tolist())

    def _pages_of(self, file: Any, part: int, group: int, number: int) -> Array:
        """As `walked_pages` gives them, and last the column's highest definition level."""
        files, name = self._files, leaf_name(self._fields.columns[number])
        chunks = self._table(self._key(part, number, -2), lambda: _chunks(files.footer(part), name))
        *bounds, start, end, top = chunks.reshape(-1, 6)[files.group_number[group]].tolist()
        span = _pages.Span(*bounds)
        pages = _pages.indexed_pages(file, span, start, end) if end else None
        return np.append(_pages.walked_pages(file, span) if pages is None else pages, top)


def _chunks(footer: Footer, name: str) -> Array:
    """For each row group that column's `Span`, the bounds of its page index, and its top level."""
    metadata, leaf = footer.metadata, footer.leaf_names().index(name)
    top = footer.schema().column(leaf).max_definition_level
    indexes: list[tuple[int, int] | None] = []
    table = np.zeros((metadata.num_row_groups, 6), np.int64)
    for number, group in enumerate(map(metadata.row_group, range(len(table)))):
        if group.num_rows:
            chunk = group.column(leaf)
            if chunk.has_offset_index and not indexes:
                indexes = _pages.page_indexes(footer.content, leaf)
            start, index = chunk.data_page_offset, indexes[number] if indexes else None
            bounds = start, start + chunk.total_compressed_size, *(index or (0, 0))
            start, end, *index_bounds = (min(max(each, 0), footer.file_bytes) for each in bounds)
            table[number] = start, end, group.num_rows, *index_bounds, top
    return table


def _runs_of(files: ParquetFiles) -> Array:
    """The first row of each run of row groups that are decoded together, and last the end.

    Each run parses its file's footer again, so they are longer where that is large.
    """
    lengths = 1 + files.parts["footer_bytes"][files.group_part] // _FOOTER_BYTES_FOR_GROUP
    places = np.arange(len(lengths)) - files.group_part.searchsorted(files.group_part)
    starts: Array = files.starts[np.append(places % lengths == 0, True)]
    return starts


def _slices(
    files: ParquetFiles, fields: Fields, first: int, stop: int, rows: int
) -> Iterator[bytes]:
    """Each has the bounds of up to `rows` records, and then those."""
    layout, pieces = fields.layout(files.links), []
    sizes: list[int] = []
    for chunks in files.decoded(fields, first, stop):
        packer, start = Packer(layout, chunks), 0
        while start < chunks.rows:
            end = min(start + rows - len(sizes), chunks.rows)
            sizes += np.diff(packer.bounds[start : end + 1]).tolist()
            pieces.append(bytearray(packer.bounds[end] - packer.bounds[start]))
            packer.write(start, end, memoryview(pieces[-1]))
            first, start = first + end - start, end
            if len(sizes) == rows or first == stop:
                bounds = np.cumsum([(len(sizes) + 1) * _BOUND.itemsize, *sizes], dtype=_BOUND)
                yield b"".join([bounds.tobytes(), *pieces])
                pieces, sizes = [], []
