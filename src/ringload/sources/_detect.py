"""The source for a path on the command line."""

import contextlib
import inspect
import itertools
import os
import re
import warnings
from typing import Any

from ringload._core._errors import FormatError, MissingUrl
from ringload.sources._archives import is_visible
from ringload.sources._folder import ClassFolders, ImageFolder, NoFiles
from ringload.sources._media_folders import AudioFolder, VideoFolder
from ringload.sources.detection._commands import open_detection
from ringload.sources.io import _remote
from ringload.sources.io._locations import listings, local_path
from ringload.sources.io._remote_files import RemoteFolder
from ringload.sources.listfile._source import ListFile
from ringload.sources.tables._arrow import Arrow
from ringload.sources.tables._commands import open_table
from ringload.sources.tables._listing import ARROW, PARQUET
from ringload.sources.tables.parquet._source import Parquet
from ringload.sources.tar._source import TarShards
from ringload.sources.tfrecord._features import Feature
from ringload.sources.tfrecord._source import TFRecords

_LIST_ENDINGS = (".txt", ".csv", ".tsv", ".lst")
_RECORD_MARKS = (".tar", ".tgz", ".tfrec", ".record")
_SHARD_MARKS = (*_RECORD_MARKS, ".parquet", ".arrow", "part-", "-of-")
_is_packed_folder = re.compile(r"(?i)\.zip$|\.(?:zip|tar)/[^*{.]*$").search
_FOLDERS: tuple[type[ClassFolders], ...] = (ImageFolder, VideoFolder, AudioFolder)
_FILES_JUDGED = 200
_IMAGE_STARTS = (b"\xff\xd8\xff", b"\x89PNG")


def open_path(path: str) -> tuple[Any, bool]:
    """The source, and whether its samples have encoded bytes under "image"."""
    source, medium = open_medium(path, {})
    return source, medium == "image"


def open_medium(path: str, options: dict[str, Any]) -> tuple[Any, str | None]:
    """The source, and the field that its samples have for a decoder: "image", "video" or "audio".

    Shards keep only that field, and an image's label if there is an obvious one. A table keeps
    all columns. `options` are for a folder of files or a list, and so settle that it is one.
    """
    if path.startswith("file://") and os.path.isdir(local := local_path(path, "")):
        path = local
    if detection := open_detection(path, options):
        return detection, "image"
    name = _remote.shown(path)
    is_list = not os.path.isdir(path) and name.lower().endswith(_LIST_ENDINGS)
    is_packed = "::" not in name and not os.path.isdir(path) and _is_packed_folder(name)
    if options or is_list or is_packed:
        is_folder = os.path.isdir(path) or is_packed or name.lower().endswith(".tar")
        cls = ImageFolder if is_folder or (_remote.is_url(path) and not is_list) else ListFile
        if unknown := options.keys() - inspect.signature(cls).parameters.keys():
            flag = min(unknown).replace("_", "-")
            raise ValueError(f"--{flag} is no option of {cls.__name__}. Leave it out.")
        return _folder(path, options) if cls is ImageFolder else _listed(path, options)
    if not os.path.isdir(path):
        if _remote.is_url(path) and (found := _remote_folder_class(path)):
            return found(path), found._field
        return _shards(path)
    with os.scandir(path) as entries:
        kinds = [_kind_of(entry) for entry in entries]
    # A folder of shards may have a preview, and one of images the archive that they came in.
    if kinds.count("shard") > max(kinds.count("sample"), kinds.count("folder")):
        return _shards(path)
    try:
        return _folder(path, {})
    except FormatError:
        with contextlib.suppress(FormatError):
            return _shards(path)
        if "shard" not in kinds:
            raise
    return _shards(path)


def _listed(path: str, options: dict[str, Any]) -> tuple[ListFile, str]:
    source = ListFile(path, **options)
    return source, max(_FOLDERS, key=lambda cls: _count_of(cls, source.paths[:1]))._field


def _folder(path: str, options: dict[str, Any]) -> tuple[ClassFolders, str]:
    """Of the kind that the first files suggest, or else of the first kind that it has at all."""
    endings = options.get("extensions")
    if endings:
        names = [f".{ending}" for ending in endings]
    else:
        files = (name for _, _, each in os.walk(path) for name in each)
        names = [*itertools.islice(filter(is_visible, files), _FILES_JUDGED)]
    errors = []
    for cls in sorted(_FOLDERS, key=lambda cls: -_count_of(cls, names)):
        try:
            return cls(path, **options), cls._field
        except NoFiles as error:
            errors.append(error)
    raise errors[0]


def _count_of(cls: type[ClassFolders], names: list[str]) -> int:
    return sum(name.lower().endswith(cls._extensions) for name in names)


def _remote_folder_class(url: str) -> type[ClassFolders] | None:
    """Judged by the first entries on the way down. A folder of shards may have a preview."""
    name = _remote.shown(url).lower()
    if re.search(r"[*[{]|\.[a-z]\w*$", name) or _is_shard(os.path.basename(name)):
        return None
    folder, below = RemoteFolder(url, None), ""
    with contextlib.suppress(MissingUrl):  # It may be a file.
        while True:
            folders, files = ([*filter(is_visible, names)] for names in folder.entries(below))
            if len(files) > len(folders) or not folders:
                best = max(_FOLDERS, key=lambda cls: _count_of(cls, files))
                return best if 2 * _count_of(best, files) > len(files) else None
            below = os.path.join(below, min(folders))
    return None


def _is_shard(name: str) -> bool:
    return any(mark in name.lower() for mark in _SHARD_MARKS)


def _kind_of(entry: os.DirEntry[str]) -> str:
    if entry.is_dir():
        return "folder"
    if any(entry.name.lower().endswith(cls._extensions) for cls in _FOLDERS):
        return "sample"
    return "shard" if _is_shard(entry.name) else "other"


def _table_class(path: str) -> type[Arrow] | type[Parquet] | None:
    """Beside tar or TFRecord shards, a table only describes them."""
    files = (file for listing in listings(path, None) for file in listing.files)
    names = [os.path.basename(_remote.shown(file)).lower() for file in files]
    endings = {name.rpartition(".")[2] for name in names}
    others = (name for name in names if not name.endswith(PARQUET.endings + ARROW.endings))
    if any(mark in name for name in others for mark in _RECORD_MARKS):
        return None
    return (
        Parquet if endings & {*PARQUET.endings} else Arrow if endings & {*ARROW.endings} else None
    )


def _shards(path: str) -> tuple[Any, str | None]:
    if cls := _table_class(path):
        return open_table(cls, path, _image_field)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They may be no tar shards.
            first: dict[str, Any] = next(iter(TarShards(path)), {})
    except FormatError as error:
        if re.search(r"\.(?:tar|tgz)\b(?!/)", str(error)):
            raise
        first = {}
    if "tar" in first and os.path.isfile(path):  # A tar of tars.
        return _folder(path, {})
    return _tar_shards(path, first) if first else _records(path)


def _tar_shards(path: str, first: dict[str, Any]) -> tuple[TarShards, str | None]:
    if image := _image_field(first):
        label = {"label": "cls"} if "cls" in first else {}
        return TarShards(path, {"image": f"{image};jpg;jpeg;png;webp", **label}), "image"
    for cls in (VideoFolder, AudioFolder):
        if found := [name for name in first if _count_of(cls, [f".{name}"])]:
            endings = ";".join([found[0], *(ending[1:] for ending in cls._extensions)])
            return TarShards(path, {cls._field: endings}), cls._field
    return TarShards(path), None


def _records(path: str) -> tuple[TFRecords, str | None]:
    records = TFRecords(path)
    if not (image := _image_field(next(iter(records)))):
        return records, None
    features = {"image": Feature((), bytes, name=image)}
    for name, feature in records.features.items():
        if name.endswith("label") and feature.shape == ():
            features.setdefault("label", Feature((), feature.dtype, name=name))
    return TFRecords(path, features), "image"


def _image_field(sample: dict[str, Any]) -> str | None:
    for name, value in sample.items():
        if isinstance(value, bytes) and (value.startswith(_IMAGE_STARTS) or value[8:12] == b"WEBP"):
            return name
    return None
