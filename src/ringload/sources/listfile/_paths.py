"""A column of text as paths, with what it takes to find their files here."""

import os
import re
import unicodedata
from typing import Any, NamedTuple

from ringload.sources.io._paths import Paths
from ringload.sources.io._remote import is_url
from ringload.sources.io._unicode_forms import other_form_on_disk
from ringload.sources.listfile._table import SUFFIX, Column, Table, shown

_EXTENSION = rb"\.(?!\d+\0)\w{1,5}\0"
_USUAL = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".JPG", ".JPEG", ".PNG")


class Naming(NamedTuple):
    """The arguments of `ListFile` that say how a cell names a file."""

    root: str
    extension: str | None
    strip_prefix: Any
    unicode_form: Any


def paths_of(table: Table, column: Column, naming: Naming) -> Paths:
    root, extension = naming.root, naming.extension
    table.require_filled(column, "path", "Fill it in, remove the row, or pass another image=.")
    names = column.cells.replace(b"\\", b"/")
    rerooted = bool(naming.strip_prefix) and names[:1] == b"/"
    if naming.strip_prefix:
        names = _without_prefix(table, names, os.fsencode(naming.strip_prefix))
    if naming.unicode_form:
        names = os.fsencode(unicodedata.normalize(naming.unicode_form, os.fsdecode(names)))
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
    return Paths(root, names, table.rows, rerooted)


def _without_prefix(table: Table, names: bytes, prefix: bytes) -> bytes:
    prefix = prefix.replace(b"\\", b"/").rstrip(b"/") + b"/"
    if other := re.search(rb"\0(?!%s)([^\0]+)" % re.escape(prefix), b"\0" + names):
        raise table.places.error(
            names.count(0, 0, other.start()),
            f"{shown(other[1])} does not start with {shown(prefix)}. "
            "Pass the folder that all paths share as strip_prefix=.",
        )
    return re.sub(rb"\0%s/*" % re.escape(prefix), b"\0", b"\0" + names)[1:]


def why_missing(path: str, root: str) -> str | None:
    """With the remedy, if the file seems to be here under another name."""
    name = path.removeprefix(os.path.join(root, ""))
    if found := other_form_on_disk(path):
        for form in ("NFC", "NFD"):
            if os.path.join(root, unicodedata.normalize(form, name)) == found.path:
                return f'{found}. Pass unicode_form="{form}" to ListFile'
        return f"{found}. Write {found.path!a} in the list"
    if not re.match(r"/|[A-Za-z]:/", name) or os.path.isdir(os.path.dirname(path)):
        return None
    for slash in re.finditer("(?<=.)/", name):
        if os.path.isfile(os.path.join(root, name[slash.end() :])):
            prefix = name[: slash.start()]
            return f"No such file, but there is one below root. Pass strip_prefix={prefix!r}"
    return (
        "No such folder. If the list is from another machine, pass the data's folder there as "
        "strip_prefix=, and its folder here as root="
    )


def _missing_extension(table: Table, column: Column, root: str) -> str:
    first = column.cells[: column.cells.index(0) + 1]
    if is_url(os.fsdecode(first)):
        if word := re.search(rb"\0([^\0./]+)\0", column.cells):
            raise table.places.error(
                column.cells.count(0, 0, word.start(1)),
                f"{shown(word[1])} is neither a URL nor a file's name. Remove the row, or pass "
                'extension="" to take the names as they are.',
            )
        return ""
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
