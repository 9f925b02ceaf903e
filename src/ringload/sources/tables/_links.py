"""Media cells that hold only a path."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ringload._native.files import read_file
from ringload.sources.io import _remote


class Link(NamedTuple):
    """A `path` in the table's file number `part`. A record's size must not depend on the folder."""

    path: str
    part: int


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
        system, name = _remote.locate(path, self.options if is_beside else None)
        return bytes(_remote.ask(path, system, lambda: system.cat_file(name)))
