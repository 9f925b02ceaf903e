"""Finds a list's delimiter, titles and header from its first lines, and reads it as a table."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from ringload._core._errors import FormatError
from ringload.sources.io import _remote
from ringload.sources.io._ranges import open_buffered
from ringload.sources.listfile._encoding import MAX_LINE, read_text
from ringload.sources.listfile._table import (
    SAMPLE_ROWS,
    SUFFIX,
    Column,
    Places,
    Table,
    error_at,
    is_file,
    is_id_name,
    is_image_name,
    is_label_name,
    is_number,
    mostly,
    shown,
)
from ringload.sources.listfile._text import Line, Splitter, names_file

DELIMITERS = "\t;|,"
_AFTER_FILE = re.compile(rf'[^\s*]{SUFFIX}"?(?:[ \xa0]*([\t;|,])|( ) *\S)').search
_has_digit = re.compile(r"\d").search


def read_table(
    path: str,
    options: Any,
    *,
    delimiter: str | None,
    header: bool | None,
    skip_lines: int | None,
    comments: bool | None,
    encoding: str | None,
    image: Any,
    named_labels: bool,
) -> Table:
    """`image` and `named_labels` say which blank-separated words belong together."""
    file = _remote.shown(path)
    with open_buffered(path, options) as raw:
        text = read_text(raw, file, encoding)
    start, number = 0, 1
    while number <= (skip_lines or 0) and start < len(text):
        start, number = text.index("\n", start) + 1, number + 1
    splitter = Splitter(file, text, comments)
    lines = _sample(splitter.lines(start, number))
    if not lines:
        raise FormatError(
            f"{file} has no rows from line {number} on. If they start with #, pass comments=False."
        )

    named = [bool(names_file(line.text)) for line in lines]
    anchored = any(named) and mostly([True, *named[named.index(True) :]])
    body = list(itertools.compress(lines, named)) if anchored else lines
    splitter.has_extensions = anchored
    splitter.delimiter = delimiter or _delimiter([line.text for line in body], anchored)
    if splitter.delimiter == " ":
        if anchored:
            above = splitter.cells(lines[named.index(True) - 1]) if not named[0] else []
            splitter.path_at = _path_at(splitter, body, above, image, delimiter is not None)
        splitter.open_ended = named_labels and splitter.path_at == 0 and _ragged(splitter, body)

    lines = _sample(splitter.lines(start, number))
    rows = [splitter.cells(line) for line in lines]
    first, names = _Top(splitter, lines, rows).find(header, skip_lines is not None)
    if first == len(lines):
        raise error_at(
            file, lines[-1].number, "no rows follow this header. If it is a row, pass header=False."
        )
    # Only now is it known what a row looks like, and so whether a comment above could be one.
    begin = next(line for line in splitter.lines(start, number) if line == lines[first])
    cells, numbers = splitter.columns(begin)
    keys: list[Any] = names or [None for _ in cells]
    columns = [Column(name, column) for name, column in zip(keys, cells, strict=True)]
    return Table(columns, len(numbers), Places(file, numbers), keys)


def _sample(lines: Iterable[Line]) -> list[Line]:
    found, size = [], 0
    for line in lines:
        found.append(line)
        size += len(line.text)
        if len(found) == SAMPLE_ROWS or (size > MAX_LINE and len(found) > 4):
            break
    return found


def _delimiter(lines: list[str], anchored: bool) -> str:
    if anchored:
        after = [match[1] or match[2] for match in map(_AFTER_FILE, lines) if match]
        if 2 * len(after) >= len(lines):
            return " " if set(after) == {" ", "\t"} else Counter(after).most_common(1)[0][0]
    bare = [re.sub(r'"[^"]*"', "q", line).strip(" ") for line in lines]
    counts = {mark: sum(mark in line for line in bare) for mark in DELIMITERS}
    best = max(counts, key=counts.__getitem__)
    if 2 * counts[best] >= len(bare):
        return best
    return " " if 2 * sum(" " in line for line in bare) >= len(bare) else "\n"


def _path_at(splitter: Splitter, body: list[Line], above: list[str], image: Any, told: bool) -> int:
    """How many blank-separated words come before the path, which may hold blanks itself."""
    rows = [splitter.cells(line) for line in body]
    ends = [next((at for at, word in enumerate(row) if is_file(word)), 0) for row in rows]
    if isinstance(image, int) and 0 <= image <= min(ends):
        return image
    for at, name in enumerate(above[: min(ends) + 1]):
        if (name == image or is_image_name(name)) and len(above) == at + len(rows[0]) - ends[0]:
            return at
    for line, row, end in zip(body, rows, ends, strict=True):
        if f'"{row[end]}"' in line.text:
            return end
    numbers = [len(list(itertools.takewhile(is_number, row))) for row in rows]
    at = Counter(numbers).most_common(1)[0][0]
    if at or not min(ends) or len(rows[0]) > ends[0] + 1 or all("/" in row[0] for row in rows):
        return at
    if told:
        return min(ends)
    raise error_at(
        splitter.file,
        body[0].number,
        f"{shown(body[0].text)} may be a label and a path, or one path with spaces. Pass image=1 "
        "if the label comes first, or image=0 if there is none.",
    )


def _ragged(splitter: Splitter, body: list[Line]) -> bool:
    """Whether what follows the path can only be the words of one label."""
    rests = [splitter.cells(line)[1:] for line in body]
    words = list(itertools.chain.from_iterable(rests))
    if any(map(is_file, words)):
        return False
    return len(set(map(len, rests))) > 1 or len({bool(is_number(word)) for word in words}) < 2


def _known(name: str) -> bool:
    return bool(is_image_name(name) or is_id_name(name) or is_label_name(name))


def _trimmed(row: list[str]) -> list[str]:
    return row[: max((at + 1 for at, cell in enumerate(row) if cell), default=0)]


class _Top:
    """Tells titles and the header from rows. A line that could be a row is never skipped."""

    def __init__(self, splitter: Splitter, lines: list[Line], rows: list[list[str]]) -> None:
        self.splitter, self.lines, self.rows = splitter, lines, rows
        self.anchor = None
        if splitter.has_extensions:
            self.anchor = next((at for at, line in enumerate(lines) if names_file(line.text)), 0)
        body = rows[self.anchor or 0 :]
        widths = Counter(map(len, body))
        splitter.width = self.width = max(widths, key=lambda width: (widths[width], width))
        body = [row for row in body[self.anchor is None :] if len(row) == self.width]
        self.body = body
        self.numeric = [
            at for at in range(self.width) if mostly([is_number(row[at]) for row in body])
        ]
        self.used = max((len(_trimmed(row)) for row in body), default=self.width)

    def find(self, header: bool | None, no_titles: bool) -> tuple[int, list[str] | None]:
        """The position of the first row, and the names of the columns."""
        at = 0 if no_titles else self._candidate(header)
        if header is None:
            header = at != self.anchor and self._is_header(at)
        names = self._names(at) if header else None
        if header and names is None:
            raise self._error(
                at,
                f"names {len(_trimmed(self.rows[at]))} columns, but line "
                f"{self.lines[min(at + 1, len(self.lines) - 1)].number} and on have {self.width}. "
                "Correct it, or pass the right delimiter=",
            )
        is_row = self._is_full(self.rows[at]) and self._could_be_row(at)
        if self.anchor and not (header or no_titles or is_row):
            at = self.anchor
        for title in range(at):
            if (self.numeric or not header) and self._could_be_row(title, bool(header)):
                raise self._error(title, "may be a title or a damaged row. Correct it")
        return at + bool(header), names

    def _candidate(self, header: bool | None) -> int:
        """The line that is the header, if there is one."""
        top = range(min(10, len(self.rows)) if self.anchor is None else self.anchor)
        if header is not False:
            known = [at for at in top if self._has_known_names(at) and self._names(at)]
            if known:
                return max(known, key=lambda at: sum(map(_known, self.rows[at])))
        if self.anchor is not None:
            return max(self.anchor - 1, 0)
        return next((at for at, row in enumerate(self.rows) if self._is_full(row)), 0)

    def _is_full(self, row: list[str]) -> bool:
        return self.used <= len(_trimmed(row)) <= self.width

    def _has_known_names(self, at: int) -> bool:
        row = self.rows[at]
        if any(is_image_name(cell) or is_id_name(cell) for cell in row):
            return not (self.numeric and self._could_be_row(at))
        return any(map(is_label_name, row)) and not any(map(_has_digit, row))

    def _names(self, at: int) -> list[str] | None:
        row = _trimmed(self.rows[at])
        if self._is_full(row):
            return row + [""] * (self.width - len(row))
        # CelebA leaves its paths unnamed, and R its row numbers.
        if len(row) == self.used - 1 and self.body and (len(row) > 1 or _known("".join(row))):
            paths_first = bool(is_file(self.body[0][0]))
            if self.anchor and paths_first != any(is_image_name(n) or is_id_name(n) for n in row):
                return ["", *row] + [""] * (self.width - self.used)
        return None

    def _could_be_row(self, at: int, above_header: bool = False) -> bool:
        row = _trimmed(self.rows[at])
        if self.anchor and len(row) == 1 and row[0].isdigit():
            return False
        if self._is_full(row):
            return all(is_number(row[column]) for column in self.numeric)
        if above_header:
            return False
        return self.anchor is None or (len(row) == 1 and bool(re.fullmatch(r"\S*[\d/]\S*", row[0])))

    def _is_header(self, at: int) -> bool:
        row = _trimmed(self.rows[at])
        if self._names(at) is None:
            # A header that fits no row means that the rows are split wrongly.
            known = list(map(_known, row))
            return len(row) > 1 and (all(known) if self.splitter.delimiter == " " else any(known))
        if self._has_known_names(at):
            return True
        if self.anchor is not None:
            if not self._could_be_row(at):
                return not "".join(row).isdigit()
        elif self._could_be_row(at) and (
            _has_digit("".join(row)) or not mostly([_has_digit("".join(r)) for r in self.body])
        ):
            return False
        raise error_at(
            self.splitter.file,
            self.lines[at].number,
            f"{shown(self.lines[at].text)} may be a header or a row. Pass header=True or "
            "header=False.",
        )

    def _error(self, at: int, problem: str) -> FormatError:
        line = self.lines[at]
        return error_at(
            self.splitter.file,
            line.number,
            f"{shown(line.text)} {problem}, or pass skip_lines={line.number} to leave it out.",
        )
