"""A column of text as paths, with the extension that its names may lack."""

import os
import re

from ringload.sources._list_table import SUFFIX, Column, Table, shown
from ringload.sources._paths import Paths

_EXTENSION = rb"\.(?!\d+\0)\w{1,5}\0"
_USUAL = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".JPG", ".JPEG", ".PNG")


def paths_of(table: Table, column: Column, root: str, extension: str | None) -> Paths:
    table.require_filled(column, "path", "Fill it in, remove the row, or pass another image=.")
    names = column.cells.replace(b"\\", b"/")
    if extension is None:
        extension = _missing_extension(table, Column(None, names), root)
    if extension:
        suffix = os.fsencode(extension if "." in extension else f".{extension}")
        complete = re.compile(rb"(?:%s|%s)$" % (SUFFIX.encode(), re.escape(suffix))).search
        names = b"".join(
            b"\0".join(name if complete(name) else name + suffix for name in chunk.split(b"\0"))
            + b"\0"
            if b"." in chunk or suffix in chunk
            else (chunk + b"\0").replace(b"\0", suffix + b"\0")
            for chunk in Column(None, names).chunks()
        )
    return Paths(root, names, table.rows)


def _missing_extension(table: Table, column: Column, root: str) -> str:
    first = column.cells[: column.cells.index(0) + 1]
    if column.holds_files() or re.search(_EXTENSION, first):
        _require_extensions(table, column)
        return ""
    path = os.path.join(root, os.fsdecode(first[:-1]))
    found = [extension for extension in ("", *_USUAL) if os.path.isfile(path + extension)]
    if len({extension.lower() for extension in found}) == 1:
        return found[0]
    if not found and re.search(rf"{SUFFIX}\W", os.fsdecode(first[:-1])):
        raise table.places.error(
            0,
            f"{shown(first[:-1])} goes on after the file's name. Pass the right delimiter=, remove "
            'the quotes around the row, or pass extension="" to take the names as they are.',
        )
    raise table.places.error(
        0,
        f"{shown(first[:-1])} has no extension, and {'several files' if found else 'no file'} in "
        f'{root} could be meant. Pass one, such as extension=".jpg", or extension="" to take the '
        "names as they are; root= is the images' folder.",
    )


def _require_extensions(table: Table, column: Column) -> None:
    """Catches totals, repeated headers and rows whose cells have shifted."""
    has_extension = re.compile(_EXTENSION)
    row = 0
    for chunk in column.chunks():
        cells = chunk + b"\0"
        count, usual = cells.count(0), has_extension.search(cells)
        if not usual or cells.count(usual[0]) != count:
            for at, name in enumerate(chunk.split(b"\0"), row):
                if not has_extension.search(name + b"\0"):
                    raise table.places.error(
                        at,
                        f"{shown(name)} has no extension, unlike other paths. Remove the row, pass "
                        'the extension= to add, or extension="" to take the names as they are.',
                    )
        row += count
