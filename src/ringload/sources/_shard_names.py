"""From a file, folder, glob, brace pattern or URL, or a list of them, to the shards' names."""

import glob
import os
import re
from collections.abc import Iterator
from typing import Any

from ringload._errors import FormatError
from ringload.sources import _remote

_MAX_SHARDS = 1_000_000


def find_shards(patterns: Any, options: Any, wanted: tuple[str, ...] | None) -> list[str]:
    """In a folder, only files with one of the `wanted` endings count, if those are given."""
    if isinstance(patterns, str | os.PathLike):
        patterns = [patterns]
    shards: list[str] = []
    for pattern in map(os.fspath, patterns):
        for name in [pattern] if os.path.exists(pattern) else _expand(pattern):
            found = (
                _at_url(name, options, wanted) if _remote.is_url(name) else _on_disk(name, wanted)
            )
            if not found:
                raise FormatError(f"There are no shards at {_remote.shown(name)}. Check the path.")
            shards += found
            if len(shards) > _MAX_SHARDS:
                raise FormatError(f"There are more than {_MAX_SHARDS:,} shards. Use larger ones.")
    if not shards:
        raise FormatError("The list of shards is empty. Name at least one file.")
    return shards


def _expand(pattern: str) -> Iterator[str]:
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
        yield from _expand(pattern[: match.start()] + part + pattern[match.end() :])


def _is_data(relative: str, wanted: tuple[str, ...] | None) -> bool:
    """False for what Spark, Hadoop and editors leave beside the data."""
    hidden = any(part.startswith(("_", ".", "~")) for part in relative.split("/"))
    return not hidden and (not wanted or relative.lower().endswith(wanted))


def _on_disk(name: str, wanted: tuple[str, ...] | None) -> list[str]:
    name = os.path.abspath(os.path.expanduser(name))
    if os.path.isdir(name):
        below = glob.glob("**", root_dir=name, recursive=True)
        found = [os.path.join(name, path) for path in below if _is_data(path, wanted)]
    elif os.path.exists(name) or not re.search(r"[*?[]", name):
        os.stat(name)
        return [name]
    else:
        matches = glob.glob(name, recursive=True)
        found = [path for path in matches if _is_data(os.path.basename(path), None)]
    return sorted(path for path in found if not os.path.isdir(path))


def _at_url(url: str, options: Any, wanted: tuple[str, ...] | None) -> list[str]:
    if url.startswith("http"):  # It has no folders, and a question mark is no wildcard.
        return [url]
    system, path = _remote.locate(url, options)
    if re.search(r"[*?[]", path):
        found = [name for name in system.glob(path) if _is_data(name.rpartition("/")[2], None)]
    elif url.endswith("/") or ("." not in path.rpartition("/")[2] and system.isdir(path)):
        start = len(path.rstrip("/")) + 1
        found = [name for name in system.find(path) if _is_data(name[start:], wanted)]
    else:
        return [url]
    return [system.unstrip_protocol(name) for name in sorted(found)]
