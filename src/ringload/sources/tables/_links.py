"""Media cells that hold only a path."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ringload._native.files import read_file
from ringload.sources.io import _remote
from ringload.sources.io._objects import RemoteObject
from ringload.sources.tables._pyarrow import ArrowType, pa
from ringload.sources.tables._types import axes_of, is_list, is_media


class Link(NamedTuple):
    """A `path` in the table's file number `part`. A record's size must not depend on the folder."""

    path: str
    part: int


ReadLink = Callable[[Link], Any]


@dataclass(frozen=True)
class Links:
    """Called with a link, it reads what that names. `parts` are the table's files, if any."""

    parts: Sequence[str] = ()
    options: Any = None

    def __call__(self, link: Link) -> bytes:
        path, table = link.path, self.parts[link.part] if self.parts else ""
        # `datasets` starts from the working directory, and other writers from the table's folder.
        if not (_remote.is_url(path) or os.path.isabs(path) or os.path.exists(path)):
            path = os.path.join(os.path.dirname(table.partition("?")[0]), path)
        if not _remote.is_url(path):
            return read_file(os.fsencode(path))
        # The table's credentials go to no other bucket or host.
        is_beside = path.split("/")[:3] == table.split("/")[:3]
        options = (
            self.options
            if is_beside
            else _remote.Storage(None, _remote.Storage.of(self.options).cache)
        )
        return RemoteObject(path, options).read()


def holds_media(kind: ArrowType) -> bool:
    item = axes_of(kind)[1]
    parts = item if pa.types.is_struct(item) else ()
    return is_media(item) or any(holds_media(part.type) for part in parts)


def with_links(value: Any, kind: ArrowType, part: int) -> Any:
    """Each media cell in it as its bytes, or else as a link."""
    if value is None:
        return None
    if is_media(kind):
        has_only_path = value["bytes"] is None and value["path"] is not None
        return Link(value["path"], part) if has_only_path else value["bytes"]
    if is_list(kind):
        return [with_links(item, kind.value_type, part) for item in value]
    if pa.types.is_struct(kind):
        return {each.name: with_links(value[each.name], each.type, part) for each in kind}
    return value


def with_links_read(value: Any, read_link: ReadLink) -> Any:
    if type(value) is list:
        return [with_links_read(item, read_link) for item in value]
    if type(value) is dict:
        return {name: with_links_read(item, read_link) for name, item in value.items()}
    return read_link(value) if type(value) is Link else value
