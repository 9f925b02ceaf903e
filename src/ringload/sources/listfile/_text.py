"""A list's text as rows of cells."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ringload._core._errors import FormatError
from ringload._native.leaves import Array
from ringload.sources.listfile._blocks import FILLER, split_block
from ringload.sources.listfile._encoding import MAX_LINE
from ringload.sources.listfile._table import SUFFIX, error_at, is_file, shown

BLOCK = 1 << 16

names_file = re.compile(rf"""[^\s*]{SUFFIX}(?=[\s,;|"]|$)""").search
_WORD = re.compile(r'"([^"]*(?:""[^"]*)*)"(?![^ \t])|[^ \t]+')
_MAYBE_SKIPPED = re.compile(rf"\n(?:[{FILLER}]+(?=\n)|[^\S\n]*#.*)")


class Line(NamedTuple):
    """A row as written. It spans several lines where a quoted cell does."""

    number: int
    start: int
    text: str


@dataclass
class Splitter:
    """Cuts `text` into rows.

    A space as `delimiter` means any run of blanks. Then the path that starts at word `path_at`
    runs up to its extension, and with `open_ended` the last cell is the rest of the line.
    """

    file: str
    text: str
    comments: bool | None
    delimiter: str = "\n"
    path_at: int | None = None
    open_ended: bool = False
    has_extensions: bool = True
    width: int = 0

    def lines(self, start: int, number: int) -> Iterator[Line]:
        """The lines from offset `start` that are not blank or comments."""
        text = self.text
        while start < len(text):
            end = text.index("\n", start)
            line = text[start:end]
            extra = 0
            if not self._is_skipped(line, number):
                if '"' in line and self.delimiter not in " \n":
                    end = self._quoted(start, number)[1]
                    extra = text.count("\n", start, end)
                yield Line(number, start, text[start:end])
            start, number = end + 1, number + extra + 1

    def _is_skipped(self, line: str, number: int) -> bool:
        line = line.strip()
        if not line.startswith("#"):
            return not line.strip(FILLER)
        if self.comments is not None:
            return self.comments
        if not line.lstrip("#")[:1].strip() or not self.width:
            return True
        cells = line.split(None if self.delimiter == " " else self.delimiter)
        if names_file(line) if self.has_extensions else len(cells) == self.width:
            raise error_at(
                self.file,
                number,
                f"{shown(line)} may be a comment or a row. Pass comments=True to skip the lines "
                "that start with #, or comments=False to read them.",
            )
        return True

    def cells(self, line: Line) -> list[str]:
        if self.delimiter == " ":
            return self._words(line.text)
        if '"' in line.text:
            return self._quoted(line.start, line.number)[0]
        return [cell.strip() for cell in line.text.split(self.delimiter)]

    def _quoted(self, start: int, number: int) -> tuple[list[str], int]:
        """The cells of the row at `start`, and the offset of its end.

        The `csv` module cannot stand in. It either refuses a blank after a closing quote, or lets
        a quote that does not close swallow rows. And its limit on a cell is set for the process.
        """
        stop = re.escape(self.delimiter)
        pattern = re.compile(rf' *"|[^{stop}\n]*')
        text, cells = self.text, []
        while True:
            match = pattern.match(text, start)
            assert match
            cell, end = match[0], match.end()
            if cell.lstrip(" ") == '"':
                opened = end
                while (end := text.find('"', end, start + MAX_LINE)) >= 0 and text[end + 1] == '"':
                    end += 2
                cell, end = text[opened:end].replace('""', '"'), end + 1
                while end and text[end] == " ":
                    end += 1
                if not end or text[end] not in (self.delimiter, "\n"):
                    raise error_at(
                        self.file,
                        number,
                        "a quote does not close at the end of its cell. Close it, double a quote "
                        "inside a cell, or pass the right delimiter=.",
                    )
            cells.append(cell.strip())
            if text[end] == "\n":
                return cells, end
            start = end + 1

    def _words(self, text: str) -> list[str]:
        found = list(_WORD.finditer(text.strip()))
        words = [word[0] if word[1] is None else word[1].replace('""', '"') for word in found]
        first = self.path_at
        if first is not None and first < len(words) and found[first][1] is None:
            last = next((at for at in range(first, len(words)) if is_file(words[at])), first)
            if found[last][1] is None:
                path = found[0].string[found[first].start() : found[last].end()]
                words[first : last + 1] = [path]
        if self.open_ended and len(words) > 2:
            words[1:] = [" ".join(words[1:])]
        return [word.strip() for word in words]

    def columns(self, first: Line) -> tuple[list[bytes], Array]:
        """The packed cells of each column from `first` on, and the line of each row."""
        packed = [io.BytesIO() for _ in range(self.width)]  # `getvalue` makes no copy.
        numbers = io.BytesIO()
        text, start, number = self.text, first.start, first.number
        while start < len(text):
            end = text.index("\n", min(start + BLOCK, len(text) - 1)) + 1
            if found := self._regular(text[start:end]):
                columns, rows = found[0], found[1] + number
            else:
                lines, end = self._lines_until(start, number, end)
                columns = [
                    ("\0".join(column) + "\0").encode(errors="replace")
                    for column in zip(*map(self._row, lines), strict=True)
                ]
                rows = np.array([line.number for line in lines])
            for into, column in zip(packed, columns, strict=False):
                into.write(column)
            numbers.write(rows.astype(np.uint32).tobytes())
            start, number = end, number + text.count("\n", start, end)
        cells = [column.getvalue() for column in packed]
        return cells, np.frombuffer(numbers.getvalue(), np.uint32)

    def _lines_until(self, start: int, number: int, end: int) -> tuple[list[Line], int]:
        lines: list[Line] = []
        for line in self.lines(start, number):
            if line.start >= end:
                return lines, line.start
            lines.append(line)
        return lines, len(self.text)

    def _regular(self, block: str) -> tuple[list[bytes], Array] | None:
        """As `split_block`, which knows no comments, and no blank lines but empty ones."""
        block, layout = f"\n{block}", (self.delimiter, self.width, self.path_at)
        if "#" not in block and (found := split_block(block, *layout)):
            return found
        try:
            block = _MAYBE_SKIPPED.sub(
                lambda line: "\n" if self._is_skipped(line[0], 0) else line[0], block
            )
        except FormatError:  # Row by row, the first error is found, and its line.
            return None
        return split_block(block, *layout)

    def _row(self, line: Line) -> list[str]:
        cells = self.cells(line)
        if len(cells) < self.width or any(cells[self.width :]):
            remedy = "Quote a cell that holds the delimiter, or pass the right delimiter=."
            if self.delimiter == " ":
                remedy += ' If the words after the path are names, pass label_as="class" or "tags".'
            raise error_at(
                self.file,
                line.number,
                f"{shown(line.text)} has {len(cells)} cells when split at {self.delimiter!r}, and "
                f"other rows have {self.width}. Complete or remove the row. {remedy}",
            )
        return cells[: self.width]
