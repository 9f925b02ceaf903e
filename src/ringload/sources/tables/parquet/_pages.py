"""Where the cells of an uncompressed, PLAIN column of bytes lie in a Parquet file.

A column chunk is a run of pages. A page is a header, the levels that say which rows are null, and
then each other cell as its size in four bytes and its content.
"""

import contextlib
import io
from typing import BinaryIO, NamedTuple

import numpy as np
from isal.isal_zlib import crc32

from ringload._native.files import MAX_FILE_BYTES
from ringload._native.leaves import Array
from ringload.sources.tables.parquet._thrift import Cursor, Malformed, Struct, member

# The numbers of fields and of enumerations, from parquet.thrift.
_TYPE, _SIZE, _STORED_SIZE, _CRC, _V1_HEADER, _V2_HEADER = 1, 2, 3, 4, 5, 8
_VALUES, _V1_ENCODING, _V1_LEVEL_ENCODING = 1, 2, 3
_V2_ENCODING, _V2_LEVEL_BYTES, _V2_REPETITION_BYTES = 4, 5, 6
_ROW_GROUPS, _COLUMNS, _INDEX_OFFSET, _INDEX_BYTES = 4, 1, 4, 5
_LOCATIONS, _OFFSET, _PAGE_BYTES, _FIRST_ROW = 1, 1, 2, 3
_V1_PAGE, _INDEX_PAGE, _V2_PAGE = 0, 1, 3
_PLAIN, _RLE = 0, 3

_SIZE_BYTES = 4
_MAX_PAGE_ROWS = 1 << 24
_MAX_PADDING = 8  # fastparquet ends a page with so many zeros.
_STEP_BYTES = 1 << 20

NULL = NO_CHECKSUM = -1


class Span(NamedTuple):
    """A column chunk, or one of its pages."""

    start: int
    end: int
    rows: int


class _Page(NamedTuple):
    header: Struct
    details: Struct
    """Empty, unless it holds values."""
    end: int


def _page_at(cursor: Cursor) -> _Page:
    header = cursor.struct()
    kind, size = member(header, _TYPE), member(header, _STORED_SIZE)
    if size != member(header, _SIZE) or not 0 <= size <= cursor.end - cursor.at:
        raise Malformed("the size in a page's header is wrong")
    if kind == _INDEX_PAGE:
        return _Page(header, {}, cursor.at + size)
    if kind not in (_V1_PAGE, _V2_PAGE):
        raise Malformed(f"a page has the type {kind}, which the footer does not announce")
    details = member(header, _V1_HEADER if kind == _V1_PAGE else _V2_HEADER, dict)
    if not 0 <= member(details, _VALUES) <= _MAX_PAGE_ROWS:
        raise Malformed(f"a page does not have from 0 to {_MAX_PAGE_ROWS:,} rows")
    return _Page(header, details, cursor.at + size)


def walked_pages(file: BinaryIO, chunk: Span) -> Array:
    """The first row and the start of each page, and last the chunk's rows and its end."""
    cursor, pages, row = Cursor(file, chunk.start, chunk.end), [], 0
    while row < chunk.rows:
        start, page = cursor.at, _page_at(cursor)
        if rows := page.details.get(_VALUES):
            pages.append((row, start))
            row += rows
        cursor.skip(page.end - cursor.at)
    if row != chunk.rows:
        raise Malformed(f"its pages have {row:,} rows, and the footer says {chunk.rows:,}")
    return np.array([*pages, (row, cursor.at)], np.int64)


def page_indexes(footer: bytes, column: int) -> list[tuple[int, int] | None]:
    """For each row group, the start and the end of that column's page index, if it has one."""
    found: list[tuple[int, int] | None] = []
    for group in member(Cursor(io.BytesIO(footer), 0, len(footer)).struct(), _ROW_GROUPS, list):
        found.append(None)
        with contextlib.suppress(Malformed, IndexError):
            chunk = member(group, _COLUMNS, list)[column]
            start = member(chunk, _INDEX_OFFSET)
            found[-1] = start, start + member(chunk, _INDEX_BYTES)
    return found


def indexed_pages(file: BinaryIO, chunk: Span, start: int, end: int) -> Array | None:
    """As `walked_pages`, from the page index. None unless that covers the chunk exactly."""
    pages, at, row = [], chunk.start, -1
    with contextlib.suppress(Malformed, OverflowError, OSError):
        for page in member(Cursor(file, start, end).struct(), _LOCATIONS, list):
            first, size = member(page, _FIRST_ROW), member(page, _PAGE_BYTES)
            if member(page, _OFFSET) != at or size <= 0 or not row < first < chunk.rows:
                return None
            pages.append((first, at))
            at, row = at + size, first
        if pages and pages[0][0] == 0 and at == chunk.end:
            return np.array([*pages, (chunk.rows, at)], np.int64)
    return None


def _levels(content: bytes, rows: int, top: int) -> list[int]:
    """From runs that either repeat one level, or pack eights of them into bits."""
    cursor, width = Cursor(io.BytesIO(content), 0, len(content)), top.bit_length()
    levels: list[int] = []
    while (left := rows - len(levels)) > 0:
        count, is_packed = divmod(cursor.varint(), 2)
        if not count:
            raise Malformed("a run of its null flags is empty")
        if is_packed:
            count = min(8 * count, left)
            packed = np.frombuffer(cursor.read(-(-count * width // 8)), np.uint8)
            bits = np.unpackbits(packed, count=count * width, bitorder="little")
            levels += (bits.reshape(count, width) @ (1 << np.arange(width))).tolist()
        else:
            levels += [int.from_bytes(cursor.read(-(-width // 8)), "little")] * min(count, left)
    if max(levels, default=0) > top:
        raise Malformed("a null flag is out of range")
    return levels


def _level_bytes(cursor: Cursor, page: _Page, top: int) -> bytes:
    details = page.details
    if page.header[_TYPE] == _V2_PAGE:
        if member(details, _V2_ENCODING) != _PLAIN or member(details, _V2_REPETITION_BYTES):
            raise Malformed("a page is not in the encoding that the footer announces")
        return cursor.read(member(details, _V2_LEVEL_BYTES))
    if member(details, _V1_ENCODING) != _PLAIN or (
        top and member(details, _V1_LEVEL_ENCODING) != _RLE
    ):
        raise Malformed("a page is not in the encoding that the footer announces")
    return cursor.read(int.from_bytes(cursor.read(_SIZE_BYTES), "little")) if top else b""


def _checksum(file: BinaryIO, start: int, end: int) -> int:
    cursor, checksum = Cursor(file, start, end), 0
    while cursor.at < end:
        checksum = crc32(cursor.read(min(end - cursor.at, _STEP_BYTES)), checksum)
    return checksum


def cells_in(file: BinaryIO, span: Span, top: int) -> Array:
    """For each row of a page its start, its size or `NULL`, and a checksum or `NO_CHECKSUM`.

    `top` is the column's highest definition level. If the page has a checksum, it is verified, and
    each cell gets one of its own.
    """
    page = _page_at(cursor := Cursor(file, span.start, span.end))
    if page.details.get(_VALUES) != span.rows:
        raise Malformed("a page has other rows than the page index says")
    body, is_checked = cursor.at, _CRC in page.header
    if is_checked and _checksum(file, body, page.end) != member(page.header, _CRC) % (1 << 32):
        raise Malformed("the checksum of its page is wrong")
    cursor = Cursor(file, body, page.end)
    cells: list[int] = []
    content = _level_bytes(cursor, page, top)
    for level in _levels(content, span.rows, top) if top else [0] * span.rows:
        if level < top:
            cells += 0, NULL, NO_CHECKSUM
            continue
        if (size := int.from_bytes(cursor.read(_SIZE_BYTES), "little")) > MAX_FILE_BYTES:
            raise Malformed(f"a cell has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")
        cells += cursor.at, size, crc32(cursor.read(size)) if is_checked else NO_CHECKSUM
        cursor.skip(0 if is_checked else size)
    if page.end - cursor.at > _MAX_PADDING or any(cursor.read(page.end - cursor.at)):
        raise Malformed("the cells of a page do not fill it")
    return np.array(cells, np.int64).reshape(-1, 3)
