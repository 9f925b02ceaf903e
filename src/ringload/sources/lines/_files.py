"""Files of lines as shards: which files, the byte ranges of large ones, and a line's number."""

import bisect
import codecs
import contextlib
import itertools
import os
import re
import sys
from typing import Any, NamedTuple

from ringload._core._errors import FormatError, Origin
from ringload._core._sharded import Block, Mark
from ringload.sources._shard_files import Filler, ShardFiles
from ringload.sources.io import _remote
from ringload.sources.io._bytes import ShardBytes
from ringload.sources.io._compression import STEP, Damage
from ringload.sources.io._locations import Listing
from ringload.sources.io._side_files import is_leftover
from ringload.sources.lines import _scan

COMPRESSED = r"\.(?:gz|bz2|xz|zstd?)"

# Saved states depend on these. Little data is cut into a few ranges, and much into many.
_FEW_RANGES, _MANY_RANGES = 64, 4096
_MIN_RANGE_BYTES, _RANGE_BYTES, _MAX_RANGE_BYTES = 32 << 10, 4 << 20, 1 << 30

_is_compressed = re.compile(rf"(?i){COMPRESSED}$").search
_is_about_the_data = re.compile(
    r"(?i)^(?:(?:readme|licen[cs]e)(?:\.md|\.rst|\.txt)?|dataset_infos?\.json|.*\.(?:crc|md5|sha\d*))$"
).search


class _Range(NamedTuple):
    file: int
    start: int
    stop: int


def _ranges_for(size: int, files: int) -> int:
    wanted = min(max(_FEW_RANGES // files, size // _RANGE_BYTES), _MANY_RANGES // files)
    return max(min(wanted, size // _MIN_RANGE_BYTES), size // _MAX_RANGE_BYTES, 1)


class LineFiles(ShardFiles):
    """A shard is a byte range of a plain local file, or else a whole file.

    A subclass defines `open_parser`, and `_name_patterns`: in a folder or glob, the files that
    match the first of them that any does are the data.
    """

    _name_patterns: tuple[str, ...] = ()

    def __init__(
        self,
        paths: Any,
        interleave: int | None,
        storage_options: _remote.Storage,
        skip_damaged: bool,
    ) -> None:
        super().__init__(paths, interleave, storage_options, skip_damaged)
        self._sizes = [
            0 if _remote.is_url(path) or _is_compressed(path) else self._size_of(path)
            for path in self.paths
        ]
        ranges = (_ranges_for(size, len(self.paths)) for size in self._sizes)
        self._firsts = list(itertools.accumulate(ranges, initial=0))
        """Each file's first shard."""
        self._lines_before: dict[int, int] = {}

    def _only_shards(self, listing: Listing) -> tuple[Listing, list[str]]:
        if listing.kind == "file":
            return listing, []
        names = {path: os.path.basename(_remote.shown(path)) for path in listing.files}
        files = [path for path, name in names.items() if not _is_about_the_data(name)]
        for pattern in (*self._name_patterns, ""):
            named = [path for path in files if re.search(pattern, names[path], re.IGNORECASE)]
            if shards := [path for path in named if not is_leftover(names[path])]:
                return listing._replace(files=shards), sorted(set(files) - set(shards))
        raise FormatError(f"There are no shards at {_remote.shown(listing.name)}. Check the path.")

    def _is_plain(self, head: bytes) -> bool:
        # Checked first, since text may start like a compressed file.
        with contextlib.suppress(UnicodeDecodeError):
            return "\0" not in codecs.getincrementaldecoder("utf-8")().decode(head[:512])
        return False

    def count_shards(self) -> int:
        return self._firsts[-1]

    def _range_of(self, shard: int) -> _Range:
        file = bisect.bisect_right(self._firsts, shard) - 1
        number, count = shard - self._firsts[file], self._firsts[file + 1] - self._firsts[file]
        if count == 1:
            return _Range(file, 0, sys.maxsize)
        start, stop = (self._sizes[file] * edge // count for edge in (number, number + 1))
        return _Range(file, start, stop if number + 1 < count else sys.maxsize)

    def _path_of(self, shard: int) -> str:
        return self.paths[self._range_of(shard).file]

    def _version_of(self, shard: int) -> list[Any]:
        return [*super()._version_of(shard), *self._range_of(shard)[1:]]

    def _fill(self, content: ShardBytes, block: Block, shard: int | None, mark: Mark) -> Filler:
        file, start, stop = _Range(0, 0, sys.maxsize) if shard is None else self._range_of(shard)
        is_cut = start > 0 or stop < sys.maxsize
        if is_cut and os.path.getsize(content.path) < self._sizes[file]:
            raise Damage("it has become shorter since the source was made", "Restore the file.")
        if content.compressed:  # Against its name. Its first range then has all of it.
            if start:
                return
            stop = sys.maxsize
        yield from _scan.fill(content, block, start, stop, mark)

    def _damaged_place(self, shard: int, record: int) -> str:
        path, start = _remote.shown(self._path_of(shard)), self._range_of(shard).start
        if start:
            return f"{path} from byte {start:,}"
        return f"{path} after {record:,} of its samples" if record else path

    def record_origin(self, shard: int, record: int) -> Origin:
        start = self._range_of(shard).start
        place = f"counted from byte {start:,}" if start else None
        return Origin(record, _remote.shown(self._path_of(shard)), place)

    def _labelled_origin(self, shard: int, record: int, label: int, exact: bool) -> Origin:
        path, start = _remote.shown(self._path_of(shard)), self._range_of(shard).start
        if start and not exact:
            return Origin(label + 1, path, f"counted from byte {start:,}", "line")
        return Origin(self._lines_before_range(shard) + label + 1, path, noun="line")

    def _lines_before_range(self, shard: int) -> int:
        """Only an error needs it, so only then is the file read up to there, once."""
        file, start, _ = self._range_of(shard)
        if not start or shard in self._lines_before:
            return self._lines_before.get(shard, 0)
        known = max((n for n in self._lines_before if self._firsts[file] < n < shard), default=None)
        count = 1 if known is None else self._lines_before[known]  # Each other follows a newline.
        with open(self.paths[file], "rb", buffering=0) as content:
            offset = content.seek(0 if known is None else self._range_of(known).start - 1)
            for later in range((known or self._firsts[file]) + 1, shard + 1):
                end = self._range_of(later).start - 1
                while offset < end and (chunk := content.read(min(end - offset, STEP))):
                    count, offset = count + chunk.count(b"\n"), offset + len(chunk)
                self._lines_before[later] = count
        return count
