"""What a path means, for every source: a file, folder, glob, brace pattern, list or URL."""

import contextlib
import errno
import fnmatch
import glob
import os
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from ringload._core._errors import FormatError, MissingUrl
from ringload.sources.io import _remote
from ringload.sources.io._retries import ask
from ringload.sources.io._unicode_forms import other_form_on_disk

_MAX_FILES = 1_000_000
_URLS_ASKED_ABOUT = 16
_has_wildcard = re.compile(r"[*?[]").search


class Listing(NamedTuple):
    """The files that one name stands for, sorted."""

    name: str
    kind: Literal["file", "folder", "glob"]
    files: list[str]


def path_or_url(path: Any) -> str:
    """A URL as it is, and for anything local the absolute path."""
    name = os.fsdecode(path)
    if name.startswith(("file://", "local://")):
        return _remote.locate(name, None)[1]
    if name.startswith("pipe:") and not os.path.exists(name):
        raise _pipe_error(name)
    return name if _remote.is_url(name) and not os.path.exists(name) else _absolute(name)


def local_path(path: Any, reader: str) -> str:
    """The absolute path, for a `reader` of local files only."""
    if _remote.is_url(name := path_or_url(path)):
        raise FormatError(
            f"{reader} reads local files, and {_remote.shown(name)} is a URL. "
            "Copy or mount the data, and pass its path."
        )
    return name


def _absolute(name: str) -> str:
    return os.path.abspath(os.path.expanduser(name))


def require_existing(path: str) -> None:
    try:
        os.stat(path)
    except FileNotFoundError:
        if (found := other_form_on_disk(path)) is None:
            raise
        raise FileNotFoundError(errno.ENOENT, f"{found}. Pass {found.path!a}", path) from None


def listings(paths: Any, options: Any, may_miss: bool = False) -> Iterator[Listing]:
    """Of a path, or a list of them. With `may_miss`, a name that leads nowhere is a file."""
    urls, count = _Urls(options), 0
    for name in _names([paths] if isinstance(paths, str | bytes | os.PathLike) else paths):
        on_disk = not _remote.is_url(name) or os.path.exists(name)
        listing = Listing(name, "file", [_absolute(name) if on_disk else name])
        with contextlib.suppress(*(FileNotFoundError, MissingUrl) if may_miss else ()):
            listing = _on_disk(name) if on_disk else urls.listing(name)
        if (count := count + len(listing.files)) > _MAX_FILES:
            raise FormatError(f"There are more than {_MAX_FILES:,} shards. Use larger ones.")
        yield listing


def _names(paths: Any) -> Iterator[str]:
    for path in map(os.fsdecode, paths):
        if os.path.exists(path):
            yield path
        elif (folder := re.match(r"(?s).*::[^/]*/", path)) and os.path.isdir(folder[0]):
            yield from _expand_braces(os.path.abspath(path))
        else:
            for pattern in _split_list(path):
                yield from [pattern] if os.path.exists(pattern) else _expand_braces(pattern)


def _split_list(text: str) -> Iterator[str]:
    """WebDataset joins lists with "::". fsspec does so with a file system and what it wraps."""
    chain: list[str] = []
    links = _remote.links_of(text)
    for number, link in enumerate(links, 1):
        if link.startswith("pipe:"):
            raise _pipe_error(link)
        if not link:
            raise FormatError(f"The path {_remote.shown(text)!r} has an empty part. Remove that.")
        chain.append(link)
        if number == len(links) or not _remote.wraps_another(link):
            yield "::".join(chain)
            chain = []


def _pipe_error(command: str) -> FormatError:
    addresses = re.findall(r"""[a-z][\w+]*://[^\s'"|;]+""", command)
    files = re.findall(r"^pipe:\s*z?cat\s+([^\s|;]+)", command)
    named = [_remote.shown(name) for name in addresses or files]
    return FormatError(
        "A pipe: command is never run. Pass the path or URL that it reads"
        + (f", here {named[0]}" if named else ", or download the shards and pass their folder")
        + " (credentials go in storage_options=)."
    )


def _expand_braces(pattern: str) -> Iterator[str]:
    """As a shell does: `{000..012}` and `{a,b}`."""
    match = re.search(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}", pattern)
    if not match:
        yield pattern
        return
    first, last, choices = match.groups()
    if choices is None:
        padded = any(len(end) > 1 and end[0] == "0" for end in (first, last))
        step = 1 if int(first) <= int(last) else -1
        numbers = range(int(first), int(last) + step, step)
        parts = (str(number).zfill(max(len(first), len(last)) * padded) for number in numbers)
    for part in parts if choices is None else choices.split(","):
        yield from _expand_braces(pattern[: match.start()] + part + pattern[match.end() :])


def _is_hidden(name: str) -> bool:
    """What Spark, Hadoop, editors and file systems leave beside the data."""
    return name.startswith(("_", ".", "~")) or name in ("", "lost+found")


def _hidden_by_wildcard(match: str, pattern: str) -> bool:
    """A hidden folder counts only if the pattern starts its name."""
    steps = pattern.split("/")
    *folders, name = match.rstrip("/").split("/")
    named = [step for step in steps if step and _is_hidden(step)]
    return _is_hidden(name) or any(
        _is_hidden(folder) and not any(fnmatch.fnmatchcase(folder, step) for step in named)
        for folder in folders
        if folder and folder not in steps
    )


def _on_disk(name: str) -> Listing:
    name = _absolute(name)
    if os.path.isdir(name):
        return Listing(name, "folder", sorted(_files_below(name, ())))
    if os.path.exists(name) or not _has_wildcard(name):
        require_existing(name)
        return Listing(name, "file", [name])
    found: set[str] = set()
    for match in map(os.path.normpath, glob.glob(name, recursive=True)):
        if not _hidden_by_wildcard(match, name):
            found.update(_files_below(match, ()) if os.path.isdir(match) else [match])
    return Listing(name, "glob", sorted(found))


def _files_below(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    """Unlike `glob`, it does not pass over a folder that cannot be read."""
    real = refuse_loop(folder, above)
    for name in os.listdir(folder):
        if not _is_hidden(name):
            path = os.path.join(folder, name)
            yield from _files_below(path, (*above, real)) if os.path.isdir(path) else [path]


def refuse_loop(folder: str, above: tuple[str, ...]) -> str:
    """The folder's real path, which must not be among those that lead to it."""
    if (real := os.path.realpath(folder)) in above:
        raise FormatError(f"{folder} links back to {real}, which holds it. Remove the link.")
    return real


class _Urls:
    def __init__(self, options: Any) -> None:
        self._options, self._files_in_a_row = options, 0

    def listing(self, url: str) -> Listing:
        links = _remote.links_of(url)
        at = _remote.link_with_path(links)
        if _remote.is_http_link(links[at]):  # A question mark is no wildcard there.
            return Listing(url, "file", [url])
        if _has_wildcard(archives := "::".join(links[at + 1 :])):
            matches = self.listing(archives) if _remote.is_url(archives) else _on_disk(archives)
            inside = (self._in_one([*links[: at + 1], match], at) for match in matches.files)
            return Listing(url, "glob", [file for listing in inside for file in listing.files])
        return self._in_one(links, at)

    def _in_one(self, links: list[str], at: int) -> Listing:
        """`links[at]` has the path."""
        url = "::".join(links)
        system, path = _remote.locate(url, self._options)
        # fsspec's names lack the protocol, the host and the credentials.
        link, bare = links[at].rstrip("/"), path.rstrip("/")
        if bare and link.endswith(bare):
            prefix = link.removesuffix(bare)
        else:
            prefix = _remote.root_of(links[at])

        def urls(names: set[str]) -> list[str]:
            return ["::".join([*links[:at], prefix + n, *links[at + 1 :]]) for n in sorted(names)]

        def files_below(folder: str) -> set[str]:
            start = len(folder.rstrip("/"))
            names = ask(_remote.shown(url), system, lambda: system.find(folder))
            parts = ((name, name[start:].removeprefix("/").split("/")) for name in names)
            return {name for name, steps in parts if not any(map(_is_hidden, steps))}

        if _has_wildcard(path):
            found: set[str] = set()
            matches = ask(_remote.shown(url), system, lambda: system.glob(path, detail=True))
            for name, info in matches.items():
                if not _hidden_by_wildcard(name, path):
                    found |= files_below(name) if info["type"] == "directory" else {name}
            return Listing(url, "glob", urls(found))
        if links[at].endswith("/") or not bare or self._is_folder(url, system, path):
            return Listing(url, "folder", urls(files_below(path)))
        return Listing(url, "file", [url])

    def _is_folder(self, url: str, system: Any, path: str) -> bool:
        # A request for each of thousands would be slow. Reading refuses a folder among them.
        if self._files_in_a_row >= _URLS_ASKED_ABOUT and "." in path.rpartition("/")[2]:
            return False
        info = _remote.info(url, self._options)
        # Hadoop marks a folder in an object store with an empty object of its name.
        folder = info["type"] == "directory" or (
            not info.get("size") and ask(_remote.shown(url), system, lambda: system.isdir(path))
        )
        self._files_in_a_row = -_MAX_FILES if folder else self._files_in_a_row + 1
        return bool(folder)
