"""One version of a remote object, read in ranges through the cache."""

from typing import Any

from ringload._core import _traffic
from ringload._core._errors import FormatError, MissingUrl, StorageError
from ringload._native.meter import Event
from ringload.sources.io import _remote
from ringload.sources.io._file_cache import FileCache
from ringload.sources.io._retries import ask
from ringload.sources.io._services import IsFolder, Reply, Stamp, getter_for, is_http


class RemoteObject:
    """Its first read settles the version. From then on, any thread may read."""

    def __init__(self, url: str, options: Any, located: tuple[Any, str] | None = None) -> None:
        """`located` is what `locate` would give."""
        self._url, self._storage = url, _remote.Storage.of(options)
        self._system, self._path = located or _remote.locate(url, options)
        self._get = getter_for(self._system)
        self.stamp: Stamp | None = None

    def read(self, start: int = 0, end: int | None = None) -> bytes:
        """The bytes up to `end` or the object's, or more if the server ignores ranges."""
        if (cache := self._storage.cache) is None:
            return self._fetch(start, end)
        key = f"{self._storage.identity} {_remote.object_name(self._url)} {start} {end}"
        if (content := self._cached(cache, key)) is not None:
            return content
        with cache._fetching(key):
            if (content := self._cached(cache, key)) is not None:
                return content
            content = self._fetch(start, end)
            assert self.stamp
            is_kept = cache._keep(key, self.stamp, content)
            _traffic.note(Event.KEPT_BYTES if is_kept else Event.UNCACHED_BYTES, len(content))
        return content

    def _cached(self, cache: FileCache, key: str) -> bytes | None:
        if (entry := cache._load(key)) is None:
            return None
        self.stamp = self.stamp or (entry.stamp if entry.is_checked else self._ask(0, 1).stamp)
        if entry.stamp != self.stamp:
            return None
        if not entry.is_checked:
            cache._mark_checked(key)
        _traffic.note(Event.CACHED_BYTES, len(entry.content))
        return entry.content

    def size(self) -> int:
        """From a read of one byte, since a URL that is signed for reading allows nothing else."""
        self.read(0, 1)
        assert self.stamp
        return self.stamp.size

    def _fetch(self, start: int, end: int | None) -> bytes:
        content, stamp = self._ask(start, end)
        while (reached := start + len(content)) < min(end or 0, stamp.size):
            content += self._ask(reached, end).content  # A server may give less than is asked.
        return content

    def _ask(self, start: int, end: int | None) -> Reply:
        system, path, shown = self._system, self._path, _remote.shown(self._url)
        place = f" from byte {start:,}" * bool(start)
        try:
            reply = ask(
                shown, system, lambda: self._get(system, path, start, end, self.stamp), place
            )
        except (IsFolder, MissingUrl) as error:
            may_be_folder = end and not is_http(system)
            if isinstance(error, IsFolder) or (may_be_folder and system.isdir(path)):
                message = f"{shown} is a folder. To read the shards in it, end it with a /."
                raise FormatError(message) from None
            if self.stamp is None:
                raise
            raise self._changed() from None
        _traffic.note(Event.FETCHED_BYTES, len(reply.content))
        self.stamp = self.stamp or reply.stamp
        if reply.stamp != self.stamp:
            raise self._changed()
        return reply

    def _changed(self) -> StorageError:
        return StorageError(
            f"{_remote.shown(self._url)} has changed while it was being read. Give new data a new "
            "name. If it was on purpose, make a new source and loader."
        )
