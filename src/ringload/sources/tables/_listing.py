"""Which files make up a table, and the columns that their Hive partitions add."""

import re
import urllib.parse
from collections.abc import Sequence
from typing import Any, NamedTuple

from ringload._core._errors import FormatError
from ringload.sources.io import _remote
from ringload.sources.io._locations import Listing, listings
from ringload.sources.io._ranges import open_ranges
from ringload.sources.io._side_files import data_files_in, shared_folders
from ringload.sources.tables._pyarrow import ArrowData, pa
from ringload.sources.tables._saved import data_files

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_is_integer = re.compile(r"-?[0-9]{1,18}").fullmatch


class Format(NamedTuple):
    name: str
    endings: tuple[str, ...]
    signatures: tuple[bytes, ...]


PARQUET = Format("Parquet", ("parquet", "parq", "pq"), (b"PAR1",))
ARROW = Format("Arrow", ("arrow", "arrows", "feather", "ipc"), (b"ARROW1", b"\xff" * 4))


class TableFiles:
    def __init__(self, paths: Any, options: Any, kind: Format, may_miss: bool = False) -> None:
        self._options, self._kind = options, kind
        found = [*listings(paths, options, may_miss)]
        self.paths = [path for listing in found for path in self._parts_in(listing)]
        if not self.paths:
            raise FormatError("The list of files is empty. Name at least one.")
        self._partitions = _partitions(self.paths, found)

    def _starts_well(self, path: str) -> bool | None:
        with open_ranges(path, self._options) as file:
            return head.startswith(self._kind.signatures) if (head := file.read(8)) else None

    def _parts_in(self, listing: Listing) -> list[str]:
        if listing.kind == "file":
            return listing.files
        kind, shown = self._kind, _remote.shown(listing.name)
        if _is_delta_table(listing, self._options):
            raise FormatError(
                f"{shown} is a Delta table, whose files also hold the rows of earlier versions. "
                "Pass deltalake.DeltaTable(path).file_uris()."
            )
        is_named = re.compile(rf"(?i)\.(?:{'|'.join(kind.endings)})$").search
        files = data_files(listing.files, self._options) if kind is ARROW else listing.files
        return data_files_in(listing, files, kind.name, is_named, self._starts_well, kind.endings)

    def shown(self, part: int) -> str:
        return _remote.shown(self.paths[part])

    def partition(self, part: int) -> dict[str, int | str | None]:
        return {name: values[part] for name, values in self._partitions.items()}

    def schema_of(self, part: int, schema: Any) -> Any:
        """With the partition's columns behind those that the file has itself."""
        for name, value in self.partition(part).items():
            if name not in schema.names:
                schema = schema.append(pa.field(name, _type_of(value)))
        return schema

    def table_of(self, part: int, table: ArrowData, wanted: Sequence[str]) -> ArrowData:
        """The same for rows, which must have all `wanted` columns that their file has."""
        for name, value in self.partition(part).items():
            if name in wanted and name not in table.schema.names:
                same = pa.repeat(pa.scalar(value, _type_of(value)), table.num_rows)
                table = table.append_column(name, same)
        return table


def _is_delta_table(listing: Listing, options: Any) -> bool:
    folder = listing.name
    if listing.kind == "glob":
        folder = re.split(r"[*?[]", folder)[0].rpartition("/")[0]
    log = f"{folder.rstrip('/')}/_delta_log"
    return "::" not in listing.name and next(listings(log, options, True)).kind == "folder"


def _type_of(value: int | str | None) -> Any:
    return pa.null() if value is None else pa.string() if isinstance(value, str) else pa.int64()


def _partitions(paths: list[str], found: list[Listing]) -> dict[str, list[Any]]:
    """Each file's value for each folder `name=value` below the one that the user has named."""
    fixed = [re.split(r"[*?[]", f"{each.name}/")[0] for each in found if each.kind != "file"]
    shared = shared_folders([*fixed, *paths])
    columns: dict[str, list[Any]] = {}
    for part, path in enumerate(paths):
        for folder in _remote.shown(path).split("/")[shared:-1]:
            name, has_value, value = map(urllib.parse.unquote, folder.partition("="))
            if name and has_value:
                if name not in columns:
                    columns[name] = [None] * len(paths)
                columns[name][part] = None if value == _HIVE_NULL else value
    for name, values in columns.items():
        if all(value is None or _is_integer(value) for value in values):
            columns[name] = [None if value is None else int(value) for value in values]
    return columns
