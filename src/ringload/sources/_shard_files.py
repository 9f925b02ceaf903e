"""What sources made of shard files have in common: names, counts and plain iteration."""

import contextlib
import copy
import itertools
import logging
import os
import re
import warnings
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from ringload._core._errors import FormatError, Origin, printable
from ringload._core._fingerprints import digest_of, spread
from ringload._core._resources import default_workers
from ringload._core._sharded import Block, Mark, ShardedSource
from ringload.sources._stored_counts import count_file, load_count, store_count
from ringload.sources.io import _remote
from ringload.sources.io._bytes import ShardBytes
from ringload.sources.io._compression import Damage
from ringload.sources.io._downloads import Lane
from ringload.sources.io._locations import Listing, listings
from ringload.sources.io._side_files import sort_out, tally

_OTHER_VERSION_KEYS = ("CRC", "Last-Modified", "created", "last_modified", "modify")
_SLOW_SHARDS_AT_ONCE = 16
_WINDOWS_BYTES = 256 << 20  # Of all zstd shards that are open at once.

Filler = Generator[Mark, None, None]


class _First(NamedTuple):
    """A shard's first record: its digest, or "" if there is none, and what was left out before."""

    digest: str
    warning: str | None


class ShardFiles(ShardedSource):
    """A subclass defines `_name_pattern`, `_is_plain`, `_fill` and `open_parser`."""

    pure = True

    _name_pattern = ""
    """Matches the names that mark a file as a shard."""
    _only_named_in_folders = False
    _first = ""
    _slow_to_read = False
    _window_bytes = 0

    def __init__(
        self,
        paths: Any,
        interleave: int | None,
        storage_options: _remote.Storage,
        skip_damaged: bool,
    ) -> None:
        if interleave is not None and interleave < 1:
            raise ValueError(f"interleave must be at least 1, not {interleave}.")
        self._interleave, self._options = interleave, storage_options
        self.skip_damaged = bool(skip_damaged)
        found = [*map(self._only_shards, listings(paths, storage_options, self.skip_damaged))]
        self.paths = [path for listing, _ in found for path in listing.files]
        if not self.paths:
            raise FormatError("The list of shards is empty. Name at least one file.")
        for path in self.paths:  # The first that is there stands for all.
            with self._unless_skipped(), contextlib.closing(self._open(path)) as content:
                self._slow_to_read = content.compressed or _remote.is_url(path)
                self._window_bytes, first = content.window_bytes, self._first_record(content)
                break
        else:
            raise FormatError(f"None of the shards is there, such as {_remote.shown(path)}.")
        # An empty file among others is no mistake: Spark writes one for each empty partition.
        self._first = first.digest or self._first_of(self.paths, found[0][0].name).digest
        for listing, _ in found if len(found) > 1 else ():
            if listing.kind != "file":
                self._first_of(listing.files, listing.name)
        if unknown := [_remote.shown(path) for _, paths in found for path in paths]:
            warnings.warn(
                f"{type(self).__name__} has left out {tally(unknown)}. "
                "To read such a file as a shard, pass its path too.",
                stacklevel=3,
            )

    @contextlib.contextmanager
    def _unless_skipped(self) -> Iterator[None]:
        """For a look at a shard that may be missing. The loader says so when it gets there."""
        try:
            yield
        except Exception as error:
            if not self._skips(error):
                raise

    def _only_shards(self, listing: Listing) -> tuple[Listing, list[str]]:
        """Also the files that are neither shards nor known side files."""
        if listing.kind == "file":
            return listing, []
        only_named = self._only_named_in_folders and listing.kind == "folder"
        is_named = re.compile(self._name_pattern, re.IGNORECASE).search
        shards, unknown = sort_out(listing.files, is_named, self._starts_well, only_named)
        if not shards:
            others = f", only {tally(map(_remote.shown, listing.files))}" if listing.files else ""
            raise FormatError(
                f"There are no shards at {_remote.shown(listing.name)}{others}. Check the path."
            )
        return listing._replace(files=shards), unknown

    def _starts_well(self, path: str) -> bool | None:
        """None for an empty file."""
        try:
            with contextlib.closing(self._open(path)) as content:
                return self._is_plain(head) if (head := content.read(512)) else None
        except (Damage, FileNotFoundError, PermissionError):
            return False

    def _first_record(self, content: ShardBytes) -> _First:
        block = Block(1)
        try:
            with contextlib.closing(self._fill(content, block, None, None)) as filler:
                for _ in filler:
                    if block._bounds:
                        break
                    block._restart(None)
        except Damage:
            if not block._bounds:
                return _First("damaged", None)  # The loader says where.
        return _First(digest_of([next(block._records())]) if block._bounds else "", block._warning)

    def _first_of(self, paths: list[str], name: str) -> _First:
        warning = None
        for path in paths:
            with self._unless_skipped(), contextlib.closing(self._open(path)) as content:
                if (first := self._first_record(content)).digest:
                    return first
                warning = warning or first.warning
        raise FormatError(
            f"There are no samples in {_remote.shown(name)}. {warning or 'Check the path.'}"
        )

    def _is_plain(self, head: bytes) -> bool:
        raise NotImplementedError

    def _fill(self, content: ShardBytes, block: Block, shard: int | None, mark: Mark) -> Filler:
        """As `read_shard` or `seek_shard`. No shard is the whole file. Raises Damage."""
        raise NotImplementedError

    def _open(self, path: str, block: Block | None = None) -> ShardBytes:
        return ShardBytes(path, self._options, self._is_plain, block)

    @property
    def _is_remote(self) -> bool:  # type: ignore[override]
        return _remote.is_url(self.paths[0])

    def read_ahead(self, shards: Iterator[int], first_bytes: int) -> Lane | None:
        urls = filter(_remote.is_url, map(self._path_of, shards))
        return Lane(self._options, urls, first_bytes) if self._is_remote else None

    def count_shards(self) -> int:
        return len(self.paths)

    def _path_of(self, shard: int) -> str:
        return self.paths[shard]

    def _state_summary(self) -> str:
        sizes = [None if _remote.is_url(path) else self._size_of(path) for path in self.paths]
        names = [os.path.basename(_remote.shown(path)) for path in self.paths]
        return (
            f"{len(names):,} shards with the digest {digest_of([ascii([names, sizes]).encode()])}"
        )

    def _names_summary(self) -> str:
        names = [os.path.basename(_remote.shown(path)) for path in self.paths]
        digest = digest_of([ascii([names, self.count_shards()]).encode()])
        return f"{len(names):,} files whose names and parts have the digest {digest}"

    def _size_of(self, path: str) -> int:
        with self._unless_skipped():
            return os.path.getsize(path)
        return 0

    def data_fingerprint(self) -> str:
        # A state must not depend on the network, so of remote shards there is only the first.
        digests = [self._first]
        for path in (self.paths[shard] for shard in spread(len(self.paths))):
            if not _remote.is_url(path):
                with self._unless_skipped(), contextlib.closing(self._open(path)) as content:
                    digests.append(self._first_record(content).digest)
        return digest_of([" ".join(digests).encode()])

    def _only(self, shard: int) -> "ShardFiles":
        part = copy.copy(self)
        part.paths, part._known_counts = [self.paths[shard]], None
        return part

    def shards_at_once(self, shuffle: bool) -> int:
        slow = self._slow_to_read and not shuffle
        usual = _SLOW_SHARDS_AT_ONCE if slow else super().shards_at_once(shuffle)
        return self._interleave or min(usual, max(_WINDOWS_BYTES // (self._window_bytes or 1), 1))

    def record_origin(self, shard: int, record: int) -> Origin:
        return Origin(record, _remote.shown(self._path_of(shard)), noun="record")

    def read_shard(self, shard: int, block: Block) -> Filler:
        return self.seek_shard(shard, block, [0, None])

    def seek_shard(self, shard: int, block: Block, mark: Mark) -> Filler:
        """A mark has the records so far, and what `_fill` has yielded."""
        before, place = mark
        try:
            with contextlib.closing(self._open(self._path_of(shard), block)) as content:
                for place in self._fill(content, block, shard, place):  # noqa: B020
                    before += len(block._bounds) // 2
                    yield [before, place]
        except Damage as damage:
            where = self._damaged_place(shard, before + len(block._bounds) // 2)
            raise FormatError(f"Cannot read {where}: {damage}. {damage.remedy}") from None

    def _damaged_place(self, shard: int, record: int) -> str:
        return f"record {record:,} of {_remote.shown(self._path_of(shard))}"

    def count(self) -> int:
        """Return the number of samples. That takes one pass over the data, and is cached on disk.

        From then on a loader has a `len()`, and notices a shard that loses records.
        """
        return sum(self._count_all())

    def known_record_counts(self) -> list[int] | None:
        # Looking up a remote shard's count would take a request for each.
        if self._known_counts is None and not self._is_remote:
            entries = map(self._count_file, range(self.count_shards()))
            found = itertools.takewhile(lambda count: count is not None, map(load_count, entries))
            if len(counts := [count or 0 for count in found]) == self.count_shards():
                self._known_counts = counts
        return self._known_counts

    def _count_all(self) -> list[int]:
        if self._known_counts is None:
            with ThreadPoolExecutor(max(4, default_workers())) as pool:
                entries = list(pool.map(self._count_file, range(self.count_shards())))
                counts = {shard: load_count(entry) for shard, entry in enumerate(entries)}
                if missing := [shard for shard, count in counts.items() if count is None]:
                    logging.getLogger("ringload").warning(
                        "Counting the records of %s, once; the counts are kept in %s.",
                        tally({_remote.shown(self._path_of(n)): None for n in missing}),
                        printable(str(entries[0].parent)),
                    )
                    found = pool.map(self._count_and_keep, missing, [entries[n] for n in missing])
                    counts.update(zip(missing, found, strict=True))
            self._known_counts = [count or 0 for count in counts.values()]
        return self._known_counts

    def _count_file(self, shard: int) -> Path:
        """Named after the shard's identity, so that a changed shard is counted again."""
        path, version = self._path_of(shard), ["missing"]
        with self._unless_skipped():
            version = self._version_of(shard)
        return count_file([type(self).__name__, _remote.unsigned(path), *map(str, version)])

    def _version_of(self, shard: int) -> list[Any]:
        path = self._path_of(shard)
        if _remote.is_url(path):
            info = _remote.info(path, self._options)
            version = [info.get(key) for key in ("size", "ETag", "etag", "mtime", "LastModified")]
            if not any(version[1:]):  # Nothing says which server has it, or that it is unchanged.
                version += [info[key] for key in _OTHER_VERSION_KEYS if key in info]
                version += [sorted(self._options.items())] if self._options else []
        else:
            status = os.stat(path)
            version = [status.st_size, status.st_mtime_ns]
        return version

    def _forget_count(self, shard: int) -> None:
        with contextlib.suppress(OSError):
            self._count_file(shard).unlink()

    def _count_and_keep(self, shard: int, entry: Path) -> int:
        count = self._count_by_reading(shard)
        if shard in self._damage_in_counting:  # A source that does not skip it must fail.
            return count
        store_count(entry, count)
        return count
