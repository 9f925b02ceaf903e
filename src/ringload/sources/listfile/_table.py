"""A list's cells, packed by column, and what the look of a cell says about it."""

import itertools
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringload._core._errors import FormatError
from ringload._native.leaves import Array

SAMPLE_ROWS = 200
FLAGS = frozenset(("0", "1", "-1", "0.0", "1.0", "-1.0"))
FORMATS = (
    r"(?ai:jpe?g|jfif|png|p[pgbn]m|bmp|tiff?|webp|gif|jp2|jxl|avif|heic|exr|tga|dcm|np[yz]"
    r"|nii(?:\.gz)?)"
)
SUFFIX = rf"\.{FORMATS}"
is_file = re.compile(rf"[^\s*]{SUFFIX}$").search
is_number = re.compile(r"[-+\u2212]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?").fullmatch
is_image_name = re.compile(
    r"(?i)(?:(?:image|img|file|photo|picture|frame)s?[ _.-]?(?:id|name|path|file|filename|uri)?"
    r"|(?:full|rel|relative)?[ _.-]?paths?|fname)"
).fullmatch
is_id_name = re.compile(r"(?i)id|name").fullmatch
is_label_name = re.compile(
    r"(?i)(?:label|class|classe|target|tag|category)s?(?:[ _.-]?(?:id|idx|index|name))?"
).fullmatch


def mostly(votes: list[Any]) -> bool:
    return 2 * sum(map(bool, votes)) > len(votes)


def shown(value: str | bytes) -> str:
    text = value if isinstance(value, str) else value.decode(errors="replace")
    return repr(text if len(text) <= 80 else text[:77] + "...")


def error_at(file: str, line: int, problem: str) -> FormatError:
    return FormatError(f"In line {line} of {file}: {problem}")


@dataclass
class Column:
    """`cells` is UTF-8 with a NUL after each cell.

    In memory a cell may be a sequence: numbers are then in `vectors`, and `tags` marks strings.
    """

    name: str | None
    cells: bytes
    vectors: Array | None = None
    tags: bool = False

    def chunks(self) -> Iterator[bytes]:
        """Whole cells, few enough to become Python objects, without the last NUL."""
        start = 0
        while start < len(self.cells):
            end = self.cells.index(0, min(start + (1 << 16), len(self.cells) - 1))
            yield self.cells[start:end]
            start = end + 1

    def __iter__(self) -> Iterator[bytes]:
        return itertools.chain.from_iterable(chunk.split(b"\0") for chunk in self.chunks())

    def sample(self) -> list[str]:
        cells = next(self.chunks()).split(b"\0", SAMPLE_ROWS)[:SAMPLE_ROWS]
        return [cell.decode(errors="replace") for cell in cells]

    def holds_files(self) -> bool:
        return mostly([is_file(cell) for cell in self.sample() if cell])


@dataclass(frozen=True)
class Places:
    """Where the rows came from: lines of a file, or else rows in memory."""

    file: str | None = None
    lines: Array | None = None

    def of(self, row: int) -> str:
        if self.lines is None:
            return f"row {row} of the columns"
        return f"line {self.lines[row]} of {self.file}"

    def error(self, row: int, problem: str) -> FormatError:
        return FormatError(f"In {self.of(row)}: {problem}")


@dataclass
class Table:
    """`keys` are the names of columns in memory, which need not be strings."""

    columns: list[Column]
    rows: int
    places: Places
    keys: list[Any]

    def key(self, position: int) -> Any:
        """What a user would pass to choose this column."""
        key = self.keys[position]
        return key if key not in (None, "") and self.keys.count(key) == 1 else position

    def require_filled(self, column: Column, what: str, remedy: str) -> None:
        for chunk in column.chunks():
            is_end = np.frombuffer(b"\0%s\0" % chunk, np.uint8) == 0
            if (is_end[1:] & is_end[:-1]).any():
                row = operator.indexOf(column, b"")
                raise self.places.error(row, f"the {what} is empty. {remedy}")
        if (offset := column.cells.find(b"\n")) >= 0:
            row = column.cells.count(0, 0, offset)
            raise self.places.error(row, f"the {what} runs over several lines. Check its quotes.")
