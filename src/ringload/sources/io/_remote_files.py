"""A folder at a URL: listing it, and reading its files whole."""

import html
import os
import posixpath
import re
import urllib.parse
from collections.abc import Callable
from typing import Any

from ringload._native.files import read_file
from ringload.sources.io import _remote
from ringload.sources.io._objects import RemoteObject
from ringload.sources.io._retries import ask

ReadFile = Callable[[bytes, int], bytes]
"""Takes the name of a sample's file, as its source has stored it, and the sample's index."""

_has_detour = re.compile(r"(?:^|/)\.\.?/|//").search


class RemoteFolder:
    """Names are relative to it. A query of its URL is added to each file's. It pickles."""

    def __init__(self, url: str, options: Any) -> None:
        self._options, links = options, _remote.links_of(url)
        at = _remote.link_with_path(links)
        self._is_http = _remote.is_http_link(links[at])
        link, mark, query = links[at].partition("?") if self._is_http else (links[at], "", "")
        self._before = "::".join([*links[:at], link if link.endswith("/") else f"{link}/"])
        self._query, self._after = mark + query, "".join(f"::{each}" for each in links[at + 1 :])
        self.root = _remote.shown(self._before)

    @classmethod
    def around(cls, url: str, options: Any) -> "RemoteFolder":
        """The one that holds a file."""
        folder = cls(url, options)
        folder._before = re.sub(r"[^/]*/$", "", folder._before)
        folder.root = _remote.shown(folder._before)
        return folder

    def _locate(self, name: str) -> tuple[str, tuple[Any, str]]:
        """Its URL, and what `locate` would give if no name could be taken for something else."""
        system, path = _remote.locate(self._before + self._query + self._after, self._options)
        if self._is_http:
            name = urllib.parse.quote(os.fsencode(name)) + self._query
            path = path.partition("?")[0]
        path = f"{path.rstrip('/')}/{name}" if path else name
        if not self._is_http and _has_detour(name):  # An object store takes it literally.
            path = posixpath.normpath(path)
        return self._before + name + self._after, (system, path)

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        """The names of its subfolders and of its files."""
        url, (system, path) = self._locate(f"{folder}/" if folder else "")

        def listing() -> list[dict[str, Any]]:
            system.invalidate_cache(path)
            try:
                return list(system.ls(path, detail=True))
            finally:
                system.invalidate_cache(path)  # Or every worker would inherit it.

        found: tuple[set[str], set[str]] = set(), set()
        for info in ask(_remote.shown(url), system, listing):
            if name := self._name_in(path, info["name"]):
                found[info["type"] != "directory"].add(name)
        return list(found[0]), list(found[1])

    def _name_in(self, path: str, listed: str) -> str | None:
        """None for the folder itself, and for the other links of an index page."""
        if not self._is_http:
            is_itself = listed.strip("/") == path.strip("/")
            return None if is_itself else listed.rstrip("/").rpartition("/")[2]
        name = listed.removeprefix(f"{path.rstrip('/')}/").removeprefix(path.partition("?")[0])
        name = html.unescape(name).removeprefix("./").rstrip("/")
        if re.search(r"[/?#]|^mailto:", name):
            return None
        return os.fsdecode(urllib.parse.unquote_to_bytes(name))

    def object(self, name: str) -> RemoteObject:
        url, located = self._locate(name)
        return RemoteObject(url, self._options, located)

    def read(self, name: str) -> bytes:
        return self.object(name).read()


class RemoteFiles:
    """The files of a source whose `root` is remote, or whose names may be URLs. It pickles.

    If `options` are for one URL, their `owner`, they go to no other service or web host.
    """

    def __init__(self, root: RemoteFolder | str, options: Any, owner: str | None) -> None:
        self.root, self._options = root, _remote.Storage.of(options)
        self._without_options = _remote.Storage(None, self._options.cache)
        self._owner = owner and _service_of(owner)

    def open(self) -> ReadFile:
        return self._read

    def _read(self, stored: bytes, index: int) -> bytes:
        name = os.fsdecode(stored)
        if _remote.is_url(name):
            is_trusted = self._owner in (None, _service_of(name))
            return RemoteObject(name, self._options if is_trusted else self._without_options).read()
        if isinstance(self.root, RemoteFolder) and not name.startswith("/"):
            return self.root.read(name)
        return read_file(os.fsencode(os.path.join(str(self.root), name)))

    def digest(self, index: int) -> None:
        """A state must not depend on the network."""


def _service_of(url: str) -> str:
    link = _remote.shown(_remote.links_of(url)[-1])
    return "/".join(link.split("/")[: 3 if _remote.is_http_link(link) else 1])
