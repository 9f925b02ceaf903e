"""Columns of text as labels: numbers, classes or tags."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Container

import numpy as np

from ringload._native.leaves import Array
from ringload.sources._classes import unicode_remedy
from ringload.sources.io._unicode_forms import look_alike
from ringload.sources.listfile._memory import as_text
from ringload.sources.listfile._table import FLAGS, Column, Table, is_number, shown

MAX_MULTI_HOT_BYTES = 1 << 30
_MISSING = {"nan", "na", "n/a", "#n/a", "null", "?", "-"}
_is_list = re.compile(r"\[.*\]").fullmatch
_printed_number = re.compile(r"(?:tensor|array|np\.\w+)\(\[?[-\d].*\)").fullmatch
_quoted_tags = re.compile(r"'[^']+'|\"[^\"]+\"").findall
_SPELLINGS = {"\u2212".encode(): b"-", b"true": b"1", b"false": b"0"}


def labels_of(
    table: Table, positions: list[int], kind: str | None, classes: list[str]
) -> tuple[Array | None, list[str]]:
    """The label of each row, and the names of the classes."""
    columns = [table.columns[at] for at in positions]
    if not columns:
        return None, classes
    if len(columns) > 1:
        if kind in ("class", "tags"):
            raise table.places.error(0, f"label_as={kind!r} needs one column. Pass it as label=.")
        parts = [_required_numbers(table, column, kind) for column in columns]
        labels = np.column_stack(parts)
        return (labels.astype(np.float32) if labels.dtype.kind == "f" else labels), classes

    (column,) = columns
    if column.vectors is not None and kind in ("class", "tags"):
        column = as_text(column.name, column.vectors.tolist())
    if kind == "number" or column.vectors is not None:
        return _required_numbers(table, column, kind), classes
    if kind is None and (column.tags or (column.name or "").lower() == "tags"):
        kind = "tags"
    if kind != "tags":
        _require_filled(table, column)
    numbers = _numbers(column, False) if kind is None else None
    if numbers is not None and not classes:
        return numbers, []

    codes, names = _distinct(table, column)
    if kind == "tags":
        return _multi_hot(table, codes, names, classes)
    if numbers is not None and numbers.dtype.kind == "i" and not _any_is_class(names, classes):
        outside = (numbers < 0) | (numbers >= len(classes))
        if outside.any():
            row = int(outside.argmax())
            raise table.places.error(
                row,
                f"the label {numbers[row]} is neither a name nor a position in classes=, which "
                f"has {len(classes)} names. Correct one of them.",
            )
        return numbers, classes
    if kind is None and numbers is None and not set(classes).issuperset(names):
        _require_plain_names(table, codes, names)
    classes = classes or _ordered(set(names))
    index = {name: at for at, name in enumerate(classes)}
    positions = [_class_of(table, codes, code, name, index) for code, name in enumerate(names)]
    return np.array(positions, np.int64)[codes], classes


def _any_is_class(names: list[str], classes: list[str]) -> bool:
    """A spreadsheet saves the class 001 as 1, which must not become a position."""
    return not {name.lstrip("0") for name in classes}.isdisjoint(name.lstrip("0") for name in names)


def _require_filled(table: Table, column: Column) -> None:
    table.require_filled(column, "label", "Fill it in, remove the row, or pass label=[] for none.")


def _parsed(chunk: bytes, decimal_comma: bool) -> Array | None:
    chunk = chunk.lower().replace(b",", b".") if decimal_comma else chunk.lower()
    for spelling, plain in _SPELLINGS.items():
        if spelling in chunk:
            chunk = re.sub(rb"(?<![^\0])%s(?![a-z])" % spelling, plain, chunk)
    rest = chunk.translate(None, b"0123456789+-\0")
    if rest.strip(b".e"):
        return None
    if not rest and (values := _short_naturals(chunk)) is not None:
        return values
    cells = chunk.split(b"\0")
    try:
        if not rest:
            return np.fromiter(map(int, cells), np.int64, len(cells))
        with np.errstate(over="ignore"):
            values = np.fromiter(map(float, cells), np.float64, len(cells)).astype(np.float32)
    except (ValueError, OverflowError):
        return None
    return values if np.isfinite(values).all() else None


def _short_naturals(chunk: bytes) -> Array | None:
    """The usual labels, digit by digit, which is several times faster than `int` on each."""
    if b"-" in chunk or b"+" in chunk:
        return None
    data = np.frombuffer(b"\0%s\0" % chunk, np.uint8)
    cuts = (data == 0).nonzero()[0]
    sizes = np.diff(cuts) - 1
    if not 0 < sizes.min() <= sizes.max() < 10:
        return None
    digits, values = data & 15, np.zeros(len(sizes), np.int64)
    for place in range(sizes.max(), 0, -1):
        values *= 10
        values += digits.take(np.maximum(cuts[1:] - place, cuts[:-1]))  # A NUL counts as 0.
    return values


def _numbers(column: Column, decimal_comma: bool) -> Array | None:
    parts = []
    for chunk in column.chunks():
        if (part := _parsed(chunk, decimal_comma)) is None:
            return None
        parts.append(part)
    whole = all(part.dtype.kind == "i" for part in parts)
    return np.concatenate(parts, dtype=np.int64 if whole else np.float32)


def _required_numbers(table: Table, column: Column, kind: str | None) -> Array:
    if column.vectors is not None:
        return column.vectors.astype(np.float32 if column.vectors.dtype.kind == "f" else np.int64)
    _require_filled(table, column)
    comma = kind == "number"
    if (numbers := _numbers(column, comma)) is not None:
        return numbers
    row = 0
    for chunk in column.chunks():
        if _parsed(chunk, comma) is None:
            break
        row += chunk.count(0) + 1
    cells = enumerate(chunk.split(b"\0"), row)
    row, cell = next(((at, c) for at, c in cells if _parsed(c, comma) is None), (row, chunk))
    raise table.places.error(
        row,
        f"the label {shown(cell)} is not a number that fits int64 or float32. Correct it, or "
        'choose one column of names with label=; label_as="number" reads a decimal comma.',
    )


def _distinct(table: Table, column: Column) -> tuple[Array, list[str]]:
    """A code for each row, and the text of each code."""
    seen: dict[bytes, int] = defaultdict(itertools.count().__next__)
    codes = np.fromiter(map(seen.__getitem__, column), np.int64, table.rows)
    return codes, [cell.decode(errors="surrogateescape") for cell in seen]


def _first(codes: Array, code: int) -> int:
    return int((codes == code).argmax())


def _ordered(names: set[str]) -> list[str]:
    if all(name.isdecimal() for name in names):
        return sorted(names, key=lambda name: (len(name), name))
    return sorted(names)


def _class_of(table: Table, codes: Array, code: int, name: str, index: dict[str, int]) -> int:
    if name not in index:
        remedy = unicode_remedy(name, index) or "Add it, or correct the row."
        raise table.places.error(_first(codes, code), f"{shown(name)} is not in classes=. {remedy}")
    return index[name]


def _tags(names: list[str], classes: Container[str] = ()) -> list[list[str]]:
    """The tags in each name. One of `classes` is a single tag, whatever it holds."""
    if all(map(_is_list, names)):  # As pandas saves a column of lists.
        names = [name[1:-1] for name in names]
        if any(name.startswith(("'", '"')) for name in names):
            return [[tag[1:-1] for tag in _quoted_tags(name)] for name in names]
    mark = next((mark for mark in "|;," if any(mark in name for name in names)), None)
    return [
        [name] if name in classes else [tag.strip() for tag in name.split(mark) if tag.strip()]
        for name in names
    ]


def _require_plain_names(table: Table, codes: Array, names: list[str]) -> None:
    """Refuses text that would make classes out of numbers, gaps or combinations of tags."""

    def refuse(code: int, problem: str) -> Exception:
        return table.places.error(_first(codes, code), f"the label {shown(names[code])} {problem}")

    if all(map(_is_list, names)):
        raise refuse(
            0,
            'is a list. Pass label_as="tags" if it holds tags, or label_as="class" if it is one '
            "name. A vector needs a column for each number.",
        )
    numeric = [bool(is_number(name.strip("%$\u20ac\u00a3 "))) for name in names]
    for code, name in enumerate(names):
        if numeric[code] and "," in name:
            raise refuse(
                code,
                'may have a decimal comma. Pass label_as="number" if so, or label_as="tags" if it '
                "is a list; remove separators of thousands.",
            )
        if _printed_number(name):
            raise refuse(
                code,
                "is a number as torch or NumPy prints it. Write the list with .item(), or pass "
                'label_as="class" to number these texts anew.',
            )
        if name.lower() in _MISSING:
            raise refuse(code, 'looks missing. Remove the row, or pass label_as="class".')
    if any(numeric):
        odd = (code for code, name in enumerate(names) if _parsed(name.encode(), False) is None)
        raise refuse(
            numeric.index(False) if not all(numeric) else next(odd, 0),
            'is not a plain number, though some labels are. Correct it, or pass label_as="class" '
            'if all are names, or label_as="tags" if they are lists.',
        )
    spellings: dict[str, int] = {}
    for code, name in enumerate(names):
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())
        if (other := spellings.setdefault(plain, code)) != code:
            form = " in another Unicode form (NFC or NFD)" * look_alike(name, names[other])
            raise refuse(
                code,
                f"looks like {shown(names[other])}{form}. Spell them alike, or pass "
                'label_as="class" if they are two classes.',
            )
    owner: dict[str, int] = {}
    for code, tags in enumerate(_tags(names)):
        shared = any(owner.setdefault(tag, code) != code for tag in tags)
        if shared or (len(tags) > 1 and all(map(is_number, tags))):
            raise refuse(
                code, 'may be one class or several tags. Pass label_as="class" or label_as="tags".'
            )


def _multi_hot(
    table: Table, codes: Array, names: list[str], classes: list[str]
) -> tuple[Array, list[str]]:
    for code, name in enumerate(names):
        if "\n" in name:
            raise table.places.error(_first(codes, code), "the tags span lines. Check the quotes.")
    tags = _tags(names, set(classes))
    found = set(itertools.chain.from_iterable(tags))
    if found <= FLAGS:
        for code, row in enumerate(tags):
            if len(set(row)) < len(row):
                raise table.places.error(
                    _first(codes, code),
                    f"{shown(names[code])} looks like a vector, not like tags. Give each number a "
                    "column, and leave out label_as=.",
                )
    classes = classes or _ordered(found)
    if table.rows * len(classes) > MAX_MULTI_HOT_BYTES:
        raise table.places.error(
            0,
            f"{table.rows:,} rows of {len(classes):,} tags are too many for multi-hot labels. "
            'Pass another label=, or label_as="class".',
        )
    index = {name: at for at, name in enumerate(classes)}
    vectors = np.zeros((len(names), len(classes)), np.uint8)
    for code, row in enumerate(tags):
        for tag in row:
            vectors[code, _class_of(table, codes, code, tag, index)] = 1
    return vectors[codes], classes
