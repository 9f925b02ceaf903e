"""What sources made of shard files have in common: names, counts and plain iteration."""

import contextlib
import copy
import hashlib
import json
import logging
import os
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ringload._disk_cache import cache_folder, write_whole
from ringload._errors import FormatError, Origin
from ringload._resources import default_workers
from ringload._source import digest_of
from ringload._streams import Block, Stream
from ringload.sources import _remote
from ringload.sources._bytes import Damage, ShardBytes
from ringload.sources._shard_names import find_shards

_COUNTS_VERSION = 1
_SHUFFLED_LANES, _COMPRESSED_LANES = 64, 16

Filler = Generator[None, Block, None]


class Shards(Stream):
    _endings: tuple[str, ...] | None = None

    def __init__(self, paths: Any, interleave: int | None, storage_options: Any) -> None:
        if interleave is not None and interleave < 1:
            raise ValueError(f"interleave must be at least 1, not {interleave}.")
        self.paths = find_shards(paths, storage_options, self._endings)
        self._interleave, self._options = interleave, storage_options
        self._known_counts: list[int] | None = None
        with contextlib.closing(self._open(0)) as first:
            self._slow_to_read = first.compressed or _remote.is_url(self.paths[0])

    def _is_plain(self, head: bytes) -> bool:
        raise NotImplementedError

    def _fill(self, content: ShardBytes, block: Block) -> Filler:
        """Fill `block`, then each that a bare `yield` brings. Raises Damage."""
        raise NotImplementedError

    def _open(self, shard: int) -> ShardBytes:
        return ShardBytes(self.paths[shard], self._options, self._is_plain)

    def _shards(self) -> int:
        return len(self.paths)

    def _fingerprint(self) -> str:
        sizes = [None if _remote.is_url(path) else os.path.getsize(path) for path in self.paths]
        names = [os.path.basename(_remote.shown(path)) for path in self.paths]
        return (
            f"{len(names):,} shards with the digest {digest_of([ascii([names, sizes]).encode()])}"
        )

    def _only(self, shard: int) -> "Shards":
        part = copy.copy(self)
        part.paths, part._known_counts = [self.paths[shard]], None
        return part

    def _lanes(self, shuffle: bool) -> int:
        unshuffled = _COMPRESSED_LANES if self._slow_to_read else 1
        return self._interleave or (_SHUFFLED_LANES if shuffle else unshuffled)

    def _origin(self, shard: int, record: int) -> Origin:
        return Origin(record, _remote.shown(self.paths[shard]), noun="record")

    def _read(self, shard: int, lap: int) -> Filler:
        block, before = (yield), 0
        try:
            with contextlib.closing(self._open(shard)) as content:
                filler = self._fill(content, block)
                with contextlib.suppress(StopIteration):
                    next(filler)
                    while True:
                        before += len(block.bounds) // 2
                        block = yield
                        filler.send(block)
        except Damage as damage:
            raise FormatError(
                f"Cannot read record {before + len(block.bounds) // 2:,} of "
                f"{_remote.shown(self.paths[shard])}: {damage}. Fetch or write the file again, "
                "or leave it out."
            ) from None

    def _records(self, shard: int) -> Iterator[memoryview]:
        with contextlib.closing(self._read(shard, 0)) as reader:
            next(reader)
            while True:
                block = Block(256 << 10)
                try:
                    reader.send(block)
                except (StopIteration, FormatError) as end:
                    yield from block.records()
                    if isinstance(end, FormatError):
                        raise
                    return
                yield from block.records()

    def __iter__(self) -> Iterator[Any]:
        """The samples in the order of the files, read by this process."""
        parse = self._parser().sample
        return (
            parse(record) for shard in range(len(self.paths)) for record in self._records(shard)
        )

    def count(self) -> int:
        """The number of samples. Finding it takes one pass over the data, and is cached on disk.

        From then on a loader has a `len()`, and notices a shard that loses records.
        """
        return sum(self._counts(True) or [])

    def _counts(self, needed: bool) -> list[int] | None:
        if self._known_counts is None and (needed or not _remote.is_url(self.paths[0])):
            entries = [self._count_file(path) for path in self.paths] if not needed else None
            with ThreadPoolExecutor(max(4, default_workers())) as pool:
                entries = entries or list(pool.map(self._count_file, self.paths))
                counts = {shard: _load_count(entry) for shard, entry in enumerate(entries)}
                missing = [shard for shard, count in counts.items() if count is None]
                if missing and needed:
                    logging.getLogger("ringload").warning(
                        "Counting the records of %d shards, once; the counts are kept in %s.",
                        len(missing),
                        entries[0].parent,
                    )
                    found = pool.map(self._count, missing, [entries[shard] for shard in missing])
                    counts.update(zip(missing, found, strict=True))
            if needed or not missing:
                self._known_counts = [count or 0 for count in counts.values()]
        return self._known_counts

    def _count_file(self, path: str) -> Path:
        """Named after the shard's identity, so that a changed shard is counted again."""
        if _remote.is_url(path):
            info = _remote.info(path, self._options)
            version = [info.get(key) for key in ("size", "ETag", "etag", "mtime", "LastModified")]
        else:
            status = os.stat(path)
            version = [status.st_size, status.st_mtime_ns]
        identity = json.dumps([type(self).__name__, _remote.shown(path), *map(str, version)])
        return (
            cache_folder() / "counts" / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.json"
        )

    def _count(self, shard: int, entry: Path) -> int:
        count = sum(1 for _ in self._records(shard))
        with contextlib.suppress(OSError):  # Without a cache it is merely counted again.
            write_whole(entry, json.dumps({"version": _COUNTS_VERSION, "records": count}).encode())
        return count


def _load_count(entry: Path) -> int | None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads(entry.read_bytes())
        if stored["version"] == _COUNTS_VERSION and stored["records"] >= 0:
            return int(stored["records"])
    return None
