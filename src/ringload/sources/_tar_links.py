"""The content of links and sparse files in a tar archive, which is not where their headers are.

Such members are rare, so `tarfile` finds it, in two more passes when the first is met.
"""

import contextlib
import posixpath
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ringload.sources._bytes import MAX_RECORD_BYTES, Damage, ShardBytes

_MAX_LINKS_IN_A_ROW = 40


class _Entry(NamedTuple):
    """A member, and for a file where it starts in the copy."""

    number: int
    info: tarfile.TarInfo
    start: int = 0


def _target(link: tarfile.TarInfo) -> str:
    folder = posixpath.dirname(link.name) if link.issym() else ""
    return posixpath.normpath(posixpath.join(folder, link.linkname))


def _is_link(info: tarfile.TarInfo) -> bool:
    return info.islnk() or info.issym()


def _entries(content: ShardBytes) -> Iterator[tuple[tarfile.TarFile, _Entry]]:
    """Up to any damage, which the first pass reports when it gets there."""
    stream: Any = content.reopened()
    with (
        contextlib.closing(stream),
        contextlib.suppress(tarfile.TarError, Damage, ValueError, IndexError),
        tarfile.open(fileobj=stream, mode="r|", ignore_zeros=True, encoding="utf-8") as archive,
    ):
        for number, info in enumerate(iter(archive.next, None)):
            vars(archive)["members"].clear()
            yield archive, _Entry(number, info)


class IrregularMembers:
    """Links, sparse files and devices, numbered from 0. Only the `wanted` names can be read."""

    def __init__(self, content: ShardBytes, wanted: Callable[[str], object]) -> None:
        self._members = [
            entry
            for _, entry in _entries(content)
            if _is_link(entry.info) or entry.info.issparse() or entry.info.isdev()
        ]
        names = {_target(info) for _, info, _ in self._members if _is_link(info)}
        names |= {
            posixpath.normpath(info.name) for _, info, _ in self._members if wanted(info.name)
        }
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115
        self._by_name: dict[str, list[_Entry]] = defaultdict(list)
        for archive, entry in _entries(content):
            if (name := posixpath.normpath(entry.info.name)) in names:
                self._by_name[name].append(entry._replace(start=self._copy.tell()))
                if entry.info.isreg() and entry.info.size <= MAX_RECORD_BYTES:
                    self._keep(archive, entry.info)

    def _keep(self, archive: tarfile.TarFile, info: tarfile.TarInfo) -> None:
        file = archive.extractfile(info)
        try:
            while file and (chunk := file.read(1 << 20)):
                self._copy.write(chunk)
        except tarfile.TarError as error:
            raise Damage(f"{info.name} cannot be read ({error})") from None

    def read(self, number: int, name: str) -> bytes | None:
        """None if the archive does not hold it."""
        if number >= len(self._members) or self._members[number].info.name != name:
            raise Damage(f"the header of {name} is invalid")
        entry = self._members[number]
        found: _Entry | None = self._nearest(posixpath.normpath(name), entry.number, False)
        for _ in range(_MAX_LINKS_IN_A_ROW):
            if found is None or not _is_link(found.info):
                break
            found = self._nearest(_target(found.info), found.number, found.info.islnk())
        if found is None or not found.info.isreg():
            return None
        if found.info.size > MAX_RECORD_BYTES:
            raise Damage(
                f"{name} has {found.info.size:,} bytes, and the limit is {MAX_RECORD_BYTES:,}"
            )
        self._copy.seek(found.start)
        return self._copy.read(found.info.size)

    def _nearest(self, name: str, number: int, only_earlier: bool) -> _Entry | None:
        """Archives that were joined may have a name more than once."""
        entries = self._by_name.get(name, [])
        allowed = (entry for entry in entries if entry.number < number or not only_earlier)
        return min(allowed, key=lambda entry: abs(entry.number - number), default=None)

    def close(self) -> None:
        self._copy.close()
