"""Which of a table's columns hold paths and which labels."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ringload.sources.listfile._table import (
    FLAGS,
    Column,
    Table,
    is_id_name,
    is_image_name,
    is_label_name,
    is_number,
    mostly,
    shown,
)

_is_row_number_name = re.compile(r"|Unnamed: \d+|index").fullmatch
_is_mask_name = re.compile(r"(?i)mask|seg|label|target|depth|annot|^gt").search
_is_bookkeeping_name = re.compile(
    r"(?i)(?:^|[ _.-])(?:id|split|set|subset|fold|valid|patient|width|height|size)$"
    r"|^is[ _.-]?(?:train|val|test)"
).search


def choose(table: Table, image: Any, label: list[Any] | None) -> tuple[dict[str, int], list[int]]:
    """The column of each field of bytes, and the columns of the label."""
    labels = None if label is None else [_position(table, key, "label") for key in label]
    free = [
        at
        for at, column in enumerate(table.columns)
        if at not in (labels or ()) and (column.name or len(column.cells) > table.rows)
    ]
    files = [at for at in free if table.columns[at].holds_files()]
    if image is None:
        fields = _fields(table, files) if files else {"image": _bare_names(table, free)}
    else:
        keys = image if isinstance(image, Mapping) else {"image": image}
        fields = {field: _position(table, key, "image") for field, key in keys.items()}
    if labels is None:
        taken = {*files, *fields.values()}
        labels = _labels(table, [at for at in free if at not in taken], min(fields.values()))
    if labels and "label" in fields:
        raise table.places.error(
            0,
            "a column of paths and the label would both be the field 'label'. Name the fields "
            "with image={field: column}, or pass label=[].",
        )
    return fields, labels


def _listing(table: Table, positions: Any) -> str:
    described = [
        f"{table.key(at)!r} ({shown(table.columns[at].sample()[0])})" for at in positions[:12]
    ]
    return ", ".join(described) + (", ..." if len(positions) > 12 else "")


def _position(table: Table, key: Any, argument: str) -> int:
    if isinstance(key, bool) or not isinstance(key, str | int | np.integer):
        raise TypeError(
            f"{argument}= takes a column's name or position, not {key!r}. For no labels, pass "
            "label=[]."
        )
    width = len(table.columns)
    if table.keys.count(key) == 1:
        return table.keys.index(key)
    if not isinstance(key, str) and -width <= key < width:
        return int(key) % width
    raise table.places.error(
        0,
        f"{argument}={key!r} is not exactly one of the columns, which are "
        f"{_listing(table, range(width))}. Pass one of these, or the right delimiter=.",
    )


def _fields(table: Table, files: list[int]) -> dict[str, int]:
    def rank(at: int) -> tuple[bool, bool]:
        name = table.columns[at].name or ""
        return not is_image_name(name), bool(_is_mask_name(name))

    main = min(files, key=rank)
    fields = {"image": main}
    for at in files:
        if at != main:
            name = table.columns[at].name or f"column{at}"
            if name in fields:
                raise table.places.error(
                    0, f"two columns would be the field {name!r}. Pass image={{field: column}}."
                )
            fields[name] = at
    return fields


def _numeric(column: Column) -> bool:
    return mostly([is_number(cell) for cell in column.sample()])


def _bare_names(table: Table, free: list[int]) -> int:
    for fits in (is_image_name, is_id_name):
        found = [at for at in free if fits(table.columns[at].name or "")]
        if len(found) == 1:
            return found[0]
        if found:
            break
    if len(free) == 1:
        return free[0]
    if free and [at for at in free if not _numeric(table.columns[at])] == free[:1]:
        names = table.columns[free[0]].sample()
        if len(set(names)) == len(names):
            return free[0]
    raise table.places.error(
        0,
        "it is not clear which column names the images. Pass image= with one of "
        f"{_listing(table, range(len(table.columns)))}.",
    )


def _numbers_rows(column: Column, may_be_shuffled: bool) -> bool:
    cells = column.sample()
    if may_be_shuffled:
        return len(set(cells)) == len(cells) and all(map(str.isdecimal, cells))
    return any(cells == [str(at + base) for at in range(len(cells))] for base in (0, 1))


def _labels(table: Table, rest: list[int], image: int) -> list[int]:
    columns = table.columns
    if columns[image].name is None:
        # MXNet's lists have a shuffled index before the label.
        numbered = rest[:1] == [0] and table.rows >= 10 and _numbers_rows(columns[0], len(rest) > 1)
        one_side = not rest or not rest[0] < image < rest[-1]
        numeric = len(rest) < 2 or all(_numeric(columns[at]) for at in rest)
        if numeric and one_side and not numbered:
            return rest
        if numbered:  # So that the message does not suggest the index.
            rest = [*rest[1:], 0]
    else:
        if rest[:1] == [0] and _is_row_number_name(columns[0].name or ""):
            rest = rest[1:]
        named = [at for at in rest if is_label_name(columns[at].name or "")]
        if len(named) == 1:
            return named
        if not any(_is_bookkeeping_name(columns[at].name or "") for at in rest):
            flags = {flag.encode() for flag in FLAGS}
            if len(rest) < 2 or all(flags.issuperset(columns[at]) for at in rest):
                return rest
    raise table.places.error(
        0,
        f"it is not clear which is the label among the columns {_listing(table, rest)}. Pass one, "
        f"such as label={table.key(rest[0])!r}, a list of several, or label=[] for none.",
    )
