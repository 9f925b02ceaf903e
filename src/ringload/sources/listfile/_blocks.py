"""Splits many lines of a list at once, with no Python object for a row or a cell.

`Splitter.cells` defines how a line is read. This gives the same cells, or None for a block with
anything unusual in it. A cell is `data[start:end]`, and `data` starts and ends with a line feed.
"""

import itertools
import re

import numpy as np

from ringload._native.leaves import Array
from ringload.sources.listfile._table import FORMATS

FILLER = ',;| \t"'  # A line of only these is blank.
_TAB, _FEED, _SPACE, _QUOTE, _DOT = b'\t\n ".'
_STARTS_TEXT = np.array([chr(byte) not in f"{FILLER}\n" for byte in range(256)])
_ENDS_STEM = np.array([chr(byte) not in " \t*\0" for byte in range(256)])
_RARE_ASCII_SPACES = "\v\f\x1c\x1d\x1e\x1f"
_RARE_SPACES = f"{_RARE_ASCII_SPACES}\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
# `is_file` for packed words. It starts with the dot, which `re` finds much faster than a class.
_AFTER_FILE = re.compile(rf"\.(?<=[^ \t*\0]\.){FORMATS}([ \t\0])".encode())


def split_block(
    block: str, delimiter: str, width: int, path_at: int | None
) -> tuple[list[bytes], Array] | None:
    """The packed cells of each column, and the line of each row, counted from 0.

    `block` has a line feed before its first line too, and no comments. Empty lines are left out.
    """
    # Cells lose rare spaces, but do not end there.
    rare_spaces = _RARE_ASCII_SPACES if block.isascii() else _RARE_SPACES
    if not delimiter.isascii() or any(map(block.__contains__, rare_spaces)):
        return None
    data = np.frombuffer(block.encode(errors="replace"), np.uint8)
    is_blank = (data == _SPACE) | (data == _TAB)
    is_cut = (data == _FEED) | (is_blank if delimiter == " " else data == ord(delimiter))
    if '"' not in block:
        cuts, quoted_cells = is_cut.nonzero()[0], 0
    elif found := _outside_quotes(data, is_cut):
        cuts, quoted_cells = found
    else:
        return None
    is_blank[cuts] = False

    starts, ends, counts = _cells(data, cuts, delimiter != " ")
    lines = counts.nonzero()[0]
    extra = counts[lines] - width
    if not len(lines) or extra.min() < 0:
        return None
    if has_spaced_paths := extra.any():
        if quoted_cells or path_at is None or path_at >= width:
            return None
        starts, ends = _joined(starts, ends, extra, width, path_at)
    # From here on, column by column.
    starts, ends = (offsets.reshape(-1, width).T.ravel() for offsets in (starts, ends))

    has_blanks = is_blank.any()
    if quoted_cells:
        if has_blanks:
            starts, ends = _stripped(is_blank & (data == _SPACE), starts, ends)
        quoted = (data.take(starts) == _QUOTE) & (data.take(ends - 1) == _QUOTE)
        if np.count_nonzero(quoted) != quoted_cells:
            return None
        starts, ends = starts + quoted, ends - quoted
    if has_blanks:
        starts, ends = _stripped(is_blank, starts, ends)
    # A row in which no cell starts with text may be a blank line.
    has_text = _STARTS_TEXT.take(data.take(starts)) & (starts < ends)
    if not has_text.reshape(width, -1).any(0).all():
        return None

    columns = _packed(data, starts, ends, width)
    if quoted_cells:
        columns = [cells.replace(b'""', b'"') if b'"' in cells else cells for cells in columns]
    if path_at is not None and path_at < width:
        # A path with blanks and too few cells after it can look like a full row.
        in_doubt = has_spaced_paths or any(map(_AFTER_FILE.search, columns[path_at + 1 :]))
        if in_doubt and not _are_whole_paths(columns[path_at], len(lines)):
            return None
    return columns, lines


def _outside_quotes(data: Array, is_cut: Array) -> tuple[Array, int] | None:
    """The cuts outside quotes, and how many strings are quoted. None if a line ends inside one."""
    marks = (is_cut | (data == _QUOTE)).nonzero()[0]
    kinds = data.take(marks)
    is_quote = kinds == _QUOTE
    is_inside = np.logical_xor.accumulate(is_quote)
    if (is_inside & (kinds == _FEED)).any():
        return None
    openings = marks.compress(is_inside & is_quote)
    undoubled = np.count_nonzero(data.take(openings - 1) != _QUOTE)
    return marks.compress(~(is_inside | is_quote)), int(undoubled)


def _cells(data: Array, cuts: Array, may_be_empty: bool) -> tuple[Array, Array, Array]:
    """The start and end of each cell, and how many each line has."""
    starts, ends, at_feed = cuts[:-1] + 1, cuts[1:], data.take(cuts) == _FEED
    feeds = at_feed.nonzero()[0]
    kept = starts < ends
    if may_be_empty:
        kept |= ~(at_feed[:-1] & at_feed[1:])
    if kept.all():
        return starts, ends, np.diff(feeds)
    return starts.compress(kept), ends.compress(kept), np.add.reduceat(kept, feeds[:-1])


def _joined(
    starts: Array, ends: Array, extra: Array, width: int, path_at: int
) -> tuple[Array, Array]:
    """Makes the `extra` words of each row part of its path."""
    sizes = np.ones(len(extra) * width, np.intp)
    sizes[path_at::width] += extra
    stops = sizes.cumsum()
    return starts.take(stops - sizes), ends.take(stops - 1)


def _stripped(is_blank: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
    starts = starts + is_blank.take(starts)  # One blank after a comma needs no search.
    if not (is_blank.take(starts).any() or is_blank.take(ends - 1).any()):
        return starts, ends
    solid = (~is_blank).nonzero()[0]
    starts = solid.take(solid.searchsorted(starts))
    return starts, np.maximum(starts, solid.take(solid.searchsorted(ends) - 1) + 1)


def _packed(data: Array, starts: Array, ends: Array, width: int) -> list[bytes]:
    """Each column's cells, with a NUL after each."""
    sizes = ends - starts + 1
    stops = sizes.cumsum()
    offsets = (ends + 1 - stops).repeat(sizes)
    offsets += np.arange(len(offsets))
    cells = data.take(offsets)
    cells[stops - 1] = 0
    bounds = [0, *stops.reshape(width, -1)[:, -1].tolist()]
    return [cells[start:end].tobytes() for start, end in itertools.pairwise(bounds)]


def _are_whole_paths(cells: bytes, count: int) -> bool:
    """Whether the last word of each cell is a file's name, and no other is."""
    first = _AFTER_FILE.search(cells)
    if first and first[1] == b"\0" and cells.count(first[0]) == count:
        # Every cell has the same suffix. If there is no other dot, `re` need not visit each.
        data = np.frombuffer(cells, np.uint8)
        dots = (data == _DOT).nonzero()[0]
        if len(dots) == count and _ENDS_STEM.take(data.take(dots - 1)).all():
            return True
    return _AFTER_FILE.findall(cells) == [b"\0"] * count
