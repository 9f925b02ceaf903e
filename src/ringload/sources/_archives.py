"""Listing a zip or a plain tar as a folder."""

import contextlib
import os
import posixpath
import re
import stat
import tarfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

import numpy as np

from ringload._core._errors import FormatError, MissingUrl
from ringload.sources._archived_files import IN_TAR, LINK, LOCKED, ArchivedFiles, Member, stamp_of
from ringload.sources.io import _remote
from ringload.sources.io._bytes import ShardBytes
from ringload.sources.io._compression import Damage, inflater_for
from ringload.sources.io._objects import RemoteObject
from ringload.sources.io._ranges import open_ranges
from ringload.sources.tar import _format

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_ENTRY = b"PK\1\2"  # Starts each entry in a zip's list of files.
_MAX_LINKS, _MAX_DEPTH, _MAX_BYTES = 40, 256, 1 << 63
_UNPACK = "Unpack it, and pass the folder."


def split_archive(root: str, options: Any) -> tuple[str, str] | None:
    """For a path such as data.zip/train, the archive and the folder in it."""
    if _remote.is_url(root):
        match = re.fullmatch(r"(?is)([^?]+?\.(?:zip|tar))(/[^?]*)?(\?.*)?", root)
        if not match or len(_remote.links_of(root)) > 1:
            return None
        with contextlib.suppress(FormatError, MissingUrl):  # A folder may have such a name.
            RemoteObject(url := match[1] + (match[3] or ""), options).size()
            return url, (match[2] or "").strip("/")
        return None
    path = root
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        head = file.read(_format.BLOCK)
    is_known = head[:2] == b"PK" or _format.is_header(head) or inflater_for(head)
    is_named = path.lower().endswith((".zip", ".tar"))
    return (path, root[len(path) :].strip("/")) if is_known or is_named else None


class Archive:
    """The folder `inside` an archive. Without one, a lone folder around everything is entered."""

    def __init__(self, path: str, inside: str, endings: tuple[str, ...], options: Any) -> None:
        self._path, self._options, shown = path, options, _remote.shown(path)
        self._folders: dict[str, tuple[set[str], list[str]]] = defaultdict(lambda: (set(), []))
        try:
            self._stamp = stamp_of(path, options)
            with open_ranges(path, options, self._stamp.size) as file:
                self._members = {_normal(name): each for name, each in self._listed(file)}
            for name, member in self._members.items():
                self._enter(name, member is not None)
        except Damage as damage:
            raise FormatError(f"Cannot read {shown}: {damage}. {damage.remedy}") from None
        self._inside = self._named_folder(inside) if _normal(inside) else self._lone_folder(endings)
        self.root = posixpath.join(shown, self._inside).rstrip("/")
        self._refuse_links()

    def _listed(self, file: BinaryIO) -> Iterator[tuple[str, Member | None]]:
        """A folder has no member."""
        head = file.read(_format.BLOCK)
        if _format.is_header(head):
            if _remote.is_url(self._path):
                raise Damage(
                    "a tar has no index, so listing it would fetch all of it",
                    "Download it, or pack it as a zip, or read it with TarShards.",
                )
            return _tar_members(file, 0, file.seek(0, os.SEEK_END))
        if head[:2] != b"PK" and inflater_for(head):
            raise Damage(
                "it is compressed as a whole, so its files cannot be read in place",
                "Decompress it to a plain .tar, as `gunzip` does, or read it with TarShards.",
            )
        return _zip_members(file)

    def _enter(self, name: str, is_file: bool) -> None:
        if name.count("/") > _MAX_DEPTH:
            raise Damage(f"{name[:60]}... lies in more than {_MAX_DEPTH} folders", _UNPACK)
        folder, _, last = name.rpartition("/")
        if name and folder not in self._folders:
            self._enter(folder, False)
        if is_file:
            self._folders[folder][1].append(last)
        elif self._folders[name] and name:
            self._folders[folder][0].add(last)

    def _named_folder(self, name: str) -> str:
        """It may lie in folders that are around everything."""
        around = ""
        while (folder := posixpath.join(around, _normal(name))) not in self._folders:
            if len(folders := sorted(filter(is_visible, self._folders[around][0]))) != 1:
                known = ", ".join(posixpath.join(around, each) for each in folders[:8])
                raise FormatError(
                    f"{_remote.shown(self._path)} has no folder {name!r}. "
                    f"It has {known or around or 'none'}."
                )
            around = posixpath.join(around, *folders)
        return folder

    def _refuse_links(self) -> None:
        """One may stand for a whole class."""
        prefix = posixpath.join(self._inside, "")
        for name, member in self._members.items():
            is_link = member and member.method == LINK and name.startswith(prefix)
            if is_link and all(map(is_visible, name.removeprefix(prefix).split("/"))):
                raise FormatError(
                    f"{_remote.shown(self._path)}/{name} is a link or a special file, which "
                    f"cannot be followed in place. {_UNPACK}"
                )

    def _lone_folder(self, endings: tuple[str, ...]) -> str:
        """Unless that is a single class. Only files with other endings may lie beside it."""
        folder = ""
        while True:
            folders, files = ([*filter(is_visible, names)] for names in self._folders[folder])
            if len(folders) != 1 or any(name.lower().endswith(endings) for name in files):
                return folder
            if not any(
                map(is_visible, self._folders[inner := posixpath.join(folder, *folders)][0])
            ):
                return folder
            folder = inner

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        folders, files = self._folders[posixpath.join(self._inside, folder).rstrip("/")]
        return list(folders), files

    def __contains__(self, name: str) -> bool:
        return self._members.get(posixpath.join(self._inside, name)) is not None

    def files(self, names: list[str]) -> ArchivedFiles:
        members = [self._members[posixpath.join(self._inside, name)] for name in names]
        table = np.array(members, np.int64)
        methods = np.isin(table[:, -1], (IN_TAR, zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED))
        if not methods.all():
            method = table.item(row := int(methods.argmin()), -1)
            how = zipfile.compressor_names.get(method, f"method {method}")  # type: ignore[attr-defined]
            problem = "is encrypted" if method == LOCKED else f"is compressed with {how}"
            raise FormatError(f"{self.root}/{names[row]} {problem}. {_UNPACK}")
        return ArchivedFiles(self._path, self._options, self._stamp, table)


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _normal(name: str) -> str:
    return "/".join(step for step in name.split("/") if step not in ("", ".", ".."))


def _zip_members(file: BinaryIO) -> Iterator[tuple[str, Member | None]]:
    try:
        infos = zipfile.ZipFile(file).infolist()
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise Damage(f"it is cut off, or one of several volumes, or no zip ({error})") from None
    infos.reverse()
    while infos:  # Each is dropped as its member is made.
        info = infos.pop()
        # After a damaged length, `zipfile` takes all later entries for a part of this one.
        if _ENTRY in info.comment or _ENTRY.decode() in info.orig_filename:
            raise Damage("its list of files is damaged")
        if max(abs(info.header_offset), info.compress_size, info.file_size) >= _MAX_BYTES:
            raise Damage(f"its entry for {info.filename} is damaged")
        name = info.filename.replace("\\", "/")
        if not info.flag_bits & _UTF8_NAME:  # As `unzip` does. macOS writes UTF-8 without the flag.
            with contextlib.suppress(UnicodeError):
                name = name.encode("cp437").decode()
        method = LOCKED if info.flag_bits & _ENCRYPTED else info.compress_type
        method = LINK if stat.S_ISLNK(info.external_attr >> 16) else method
        member = Member(info.header_offset, info.compress_size, info.file_size, info.CRC, method)
        yield name, None if name.endswith("/") else member


class _Part:
    """The bytes of a tar that lies in a file, as `Members` reads them."""

    def __init__(self, file: BinaryIO, stop: int) -> None:
        self._file, self._stop, self.offset = file, stop, 0

    def seek(self, offset: int) -> None:
        self.offset = offset

    def read(self, count: int) -> bytes:
        content = os.pread(
            self._file.fileno(), max(min(count, self._stop - self.offset), 0), self.offset
        )
        self.offset += len(content)
        return content


def _tar_members(file: BinaryIO, start: int, stop: int) -> Iterator[tuple[str, Member | None]]:
    """A tar at the top of the archive is a folder, as the classes of ImageNet's are."""
    part, files, links = _Part(file, stop), {}, {}
    members = _format.Members(cast(ShardBytes, part), start)
    for name, size, irregular in members:
        name, offset = _normal(name), part.offset
        if irregular is not None:
            links[name] = _target_of(file, members.start, name)
        elif not start and name.endswith(".tar") and _format.is_header(part.read(_format.BLOCK)):
            for inner, member in _tar_members(file, offset, min(offset + size, stop)):
                yield f"{name.removesuffix('.tar')}/{inner}", member
        else:
            files[name] = Member(offset, size, size, 0, IN_TAR)
        part.seek(offset + size)
    yield from files.items()
    for name in links:
        target = name
        for _ in range(_MAX_LINKS):
            target = target if target in files else links.get(target, "")
        yield name, files.get(target) or Member(0, 0, 0, 0, LINK)
    yield from ((name, None) for name in members.folders)


def _target_of(file: BinaryIO, offset: int, name: str) -> str:
    file.seek(offset)
    with contextlib.suppress(tarfile.TarError), tarfile.open(fileobj=file, mode="r:") as archive:
        if (info := archive.next()) and info.issym():
            return posixpath.normpath(posixpath.join(posixpath.dirname(name), info.linkname))
        return _normal(info.linkname) if info else ""
    return ""
