"""What sources made of shard files have in common: names, counts and plain iteration."""

import contextlib
import copy
import hashlib
import json
import logging
import os
import re
import warnings
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from ringload._core._disk_cache import cache_folder, write_whole
from ringload._core._errors import FormatError, Origin, printable
from ringload._core._fingerprints import digest_of, spread
from ringload._core._resources import default_workers
from ringload._core._sharded import Block, ShardedSource
from ringload.sources.io import _remote
from ringload.sources.io._bytes import Damage, ShardBytes
from ringload.sources.io._locations import Listing, listings
from ringload.sources.io._side_files import sort_out, tally

_COUNTS_VERSION = 1
_OTHER_VERSION_KEYS = ("CRC", "Last-Modified", "created", "last_modified", "modify")
_SLOW_SHARDS_AT_ONCE = 16

Filler = Generator[None, None, None]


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

    def __init__(self, paths: Any, interleave: int | None, storage_options: Any) -> None:
        if interleave is not None and interleave < 1:
            raise ValueError(f"interleave must be at least 1, not {interleave}.")
        self._interleave, self._options = interleave, storage_options
        found = [self._only_shards(listing) for listing in listings(paths, storage_options)]
        self.paths = [path for listing, _ in found for path in listing.files]
        if not self.paths:
            raise FormatError("The list of shards is empty. Name at least one file.")
        with contextlib.closing(self._open(self.paths[0])) as content:
            self._slow_to_read = content.compressed or _remote.is_url(self.paths[0])
            first = self._first_record(content)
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
            with contextlib.closing(self._fill(content, block)) as filler:
                next(filler, None)
        except Damage:
            if not block._bounds:
                return _First("damaged", None)  # The loader says where.
        return _First(digest_of([next(block._records())]) if block._bounds else "", block._warning)

    def _first_of(self, paths: list[str], name: str) -> _First:
        warning = None
        for path in paths:
            with contextlib.closing(self._open(path)) as content:
                if (first := self._first_record(content)).digest:
                    return first
            warning = warning or first.warning
        raise FormatError(
            f"There are no samples in {_remote.shown(name)}. {warning or 'Check the path.'}"
        )

    def _is_plain(self, head: bytes) -> bool:
        raise NotImplementedError

    def _fill(self, content: ShardBytes, block: Block) -> Filler:
        """As `read_shard`, from the shard's bytes. Raises Damage."""
        raise NotImplementedError

    def _open(self, path: str) -> ShardBytes:
        return ShardBytes(path, self._options, self._is_plain)

    def count_shards(self) -> int:
        return len(self.paths)

    def _state_summary(self) -> str:
        sizes = [None if _remote.is_url(path) else os.path.getsize(path) for path in self.paths]
        names = [os.path.basename(_remote.shown(path)) for path in self.paths]
        return (
            f"{len(names):,} shards with the digest {digest_of([ascii([names, sizes]).encode()])}"
        )

    def data_fingerprint(self) -> str:
        # A state must not depend on the network, so of remote shards there is only the first.
        digests = [self._first]
        for path in (self.paths[shard] for shard in spread(len(self.paths))):
            if not _remote.is_url(path):
                with contextlib.closing(self._open(path)) as content:
                    digests.append(self._first_record(content).digest)
        return digest_of([" ".join(digests).encode()])

    def _only(self, shard: int) -> "ShardFiles":
        part = copy.copy(self)
        part.paths, part._known_counts = [self.paths[shard]], None
        return part

    def shards_at_once(self, shuffle: bool) -> int:
        slow = self._slow_to_read and not shuffle
        return self._interleave or (
            _SLOW_SHARDS_AT_ONCE if slow else super().shards_at_once(shuffle)
        )

    def record_origin(self, shard: int, record: int) -> Origin:
        return Origin(record, _remote.shown(self.paths[shard]), noun="record")

    def read_shard(self, shard: int, block: Block) -> Filler:
        before = 0
        try:
            with contextlib.closing(self._open(self.paths[shard])) as content:
                for _ in self._fill(content, block):
                    before += len(block._bounds) // 2
                    yield
        except Damage as damage:
            raise FormatError(
                f"Cannot read record {before + len(block._bounds) // 2:,} of "
                f"{_remote.shown(self.paths[shard])}: {damage}. {damage.remedy}"
            ) from None

    def count(self) -> int:
        """The number of samples. Finding it takes one pass over the data, and is cached on disk.

        From then on a loader has a `len()`, and notices a shard that loses records.
        """
        return sum(self._count_all())

    def known_record_counts(self) -> list[int] | None:
        # Looking up a remote shard's count would take a request for each.
        if self._known_counts is None and not _remote.is_url(self.paths[0]):
            counts = [_load_count(self._count_file(path)) for path in self.paths]
            if None not in counts:
                self._known_counts = [count or 0 for count in counts]
        return self._known_counts

    def _count_all(self) -> list[int]:
        if self._known_counts is None:
            with ThreadPoolExecutor(max(4, default_workers())) as pool:
                entries = list(pool.map(self._count_file, self.paths))
                counts = {shard: _load_count(entry) for shard, entry in enumerate(entries)}
                if missing := [shard for shard, count in counts.items() if count is None]:
                    logging.getLogger("ringload").warning(
                        "Counting the records of %d shards, once; the counts are kept in %s.",
                        len(missing),
                        printable(str(entries[0].parent)),
                    )
                    found = pool.map(self._count_and_keep, missing, [entries[n] for n in missing])
                    counts.update(zip(missing, found, strict=True))
            self._known_counts = [count or 0 for count in counts.values()]
        return self._known_counts

    def _count_file(self, path: str) -> Path:
        """Named after the shard's identity, so that a changed shard is counted again."""
        if _remote.is_url(path):
            info = _remote.info(path, self._options)
            version = [info.get(key) for key in ("size", "ETag", "etag", "mtime", "LastModified")]
            if not any(version[1:]):  # Nothing says which server has it, or that it is unchanged.
                version += [info[key] for key in _OTHER_VERSION_KEYS if key in info]
                version += [sorted(self._options.items())] if self._options else []
        else:
            status = os.stat(path)
            version = [status.st_size, status.st_mtime_ns]
        identity = json.dumps([type(self).__name__, _remote.unsigned(path), *map(str, version)])
        return (
            cache_folder() / "counts" / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.json"
        )

    def _forget_count(self, shard: int) -> None:
        with contextlib.suppress(OSError):
            self._count_file(self.paths[shard]).unlink()

    def _count_and_keep(self, shard: int, entry: Path) -> int:
        count = self._count_by_reading(shard)
        try:
            write_whole(entry, json.dumps({"version": _COUNTS_VERSION, "records": count}).encode())
        except OSError as error:
            warnings.warn(
                f"Cannot keep the counts ({error.strerror}), so the next run counts again. "
                "Set RINGLOAD_CACHE to a folder that can be written.",
                stacklevel=1,
            )
        return count


def _load_count(entry: Path) -> int | None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads(entry.read_bytes())
        if stored["version"] == _COUNTS_VERSION and stored["records"] >= 0:
            return int(stored["records"])
    return None
