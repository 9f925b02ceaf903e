"""The content of links and sparse files in a tar archive, which is not where their headers are.

Such members are rare, so `tarfile` finds it, in two more passes when the first is met.
"""

import contextlib
import posixpath
import re
import shutil
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ringload.sources.io._bytes import MAX_RECORD_BYTES, ShardBytes
from ringload.sources.io._compression import Damage

_MAX_LINKS_IN_A_ROW = 40
_time_as_folder = re.compile(r"^[0-7]{11}/")


class _Entry(NamedTuple):
    """A member of one of the archives that were joined, and where its content is in the copy."""

    number: int
    archive: int
    info: tarfile.TarInfo
    start: int = 0


def _target(link: tarfile.TarInfo) -> str:
    folder = posixpath.dirname(link.name) if link.issym() else ""
    return posixpath.normpath(posixpath.join(folder, link.linkname))


def _is_link(info: tarfile.TarInfo) -> bool:
    return info.islnk() or info.issym()


def _repeats(info: tarfile.TarInfo) -> bool:
    """Given a file twice, as by `find | tar -T -`, tar writes a link from it to itself."""
    return info.islnk() and _target(info) == posixpath.normpath(info.name)


def _entries(content: ShardBytes, dated: bool) -> Iterator[tuple[tarfile.TarFile, _Entry]]:
    """Up to any damage, which the first pass reports when it gets there."""
    stream: Any = content.reopened()
    with (
        contextlib.closing(stream),
        contextlib.suppress(tarfile.TarError, Damage, ValueError, IndexError),
        tarfile.open(fileobj=stream, mode="r|", ignore_zeros=True, encoding="utf-8") as archive,
    ):
        joined = expected = 0
        for number, info in enumerate(iter(archive.next, None)):
            vars(archive)["members"].clear()
            joined, expected = joined + (info.offset > expected), archive.offset
            if dated:
                info.name = _time_as_folder.sub("", info.name)
            yield archive, _Entry(number, joined, info)


class IrregularMembers:
    """Links, sparse files and devices, numbered from 0. Only the `wanted` names can be read."""

    def __init__(self, content: ShardBytes, wanted: Callable[[str], object], example: str) -> None:
        # In an incremental archive, `tarfile` takes a time for the start of each name.
        dated = not _time_as_folder.match(example)
        self._members = [
            entry
            for _, entry in _entries(content, dated)
            if _is_link(entry.info) or entry.info.issparse() or entry.info.isdev()
        ]
        infos = [entry.info for entry in self._members]
        names = {_target(info) for info in infos if _is_link(info)}
        names |= {posixpath.normpath(info.name) for info in infos if wanted(info.name)}
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115
        self._by_name: dict[tuple[int, str], list[_Entry]] = defaultdict(list)
        for archive, entry in _entries(content, dated):
            if (name := posixpath.normpath(entry.info.name)) in names and not _repeats(entry.info):
                self._by_name[entry.archive, name].append(entry._replace(start=self._copy.tell()))
                if entry.info.isreg() and entry.info.size <= MAX_RECORD_BYTES:
                    self._keep(archive, entry.info)

    def _keep(self, archive: tarfile.TarFile, info: tarfile.TarInfo) -> None:
        file = archive.extractfile(info)
        try:
            if file:
                shutil.copyfileobj(file, self._copy, 1 << 20)
        except tarfile.TarError as error:
            raise Damage(f"{info.name} cannot be read ({error})") from None

    def repeats(self, number: int, name: str) -> bool:
        if number >= len(self._members) or self._members[number].info.name != name:
            raise Damage(f"the header of {name} is invalid")
        return _repeats(self._members[number].info)

    def read(self, number: int, name: str) -> bytes | None:
        """None if the archive does not hold it."""
        found = self._latest(posixpath.normpath(name), self._members[number], only_so_far=True)
        for _ in range(_MAX_LINKS_IN_A_ROW):
            if found is None or not _is_link(found.info):
                break
            found = self._latest(_target(found.info), found, found.info.islnk())
        if found is None or not found.info.isreg():
            return None
        if found.info.size > MAX_RECORD_BYTES:
            raise Damage(
                f"{name} has {found.info.size:,} bytes, and the limit is {MAX_RECORD_BYTES:,}"
            )
        self._copy.seek(found.start)
        return self._copy.read(found.info.size)

    def _latest(self, name: str, member: _Entry, only_so_far: bool) -> _Entry | None:
        """As when the member's archive is unpacked, since a name may have been added again."""
        entries = self._by_name.get((member.archive, name), [])[::-1]
        return next((e for e in entries if e.number <= member.number or not only_so_far), None)

    def close(self) -> None:
        self._copy.close()
