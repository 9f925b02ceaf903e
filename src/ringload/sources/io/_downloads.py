"""Remote shards, fetched ahead of their readers in ranges that are under way side by side.

A *lane* is the shards that one reader takes in turn. Readers advance at the same pace, so the lane
that has asked for least is served first: that is the nearest batch's data. All lanes of a process
share one `_Link`, whose lock guards them too.
"""

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ringload._core._jobs import Job, Threads
from ringload._core._sharded import Wait
from ringload.sources.io._objects import RemoteObject

_BUDGET_BYTES = 64 << 20  # Asked for and not yet read, of all lanes.
_MAX_OPEN, _MAX_REQUESTS = 128, 96
_FIRST_FLIGHT_BYTES, _LANES_PER_STRAGGLER = 8 << 20, 4
_QUEUEING = 1.5  # A request that is so many times slower than the quickest has found the link full.
_MEMORY_S = 5  # So that one quick reply, as from the cache, does not count for ever.

# Ranges grow with the offset: the first batch waits for little that it does not need, and a large
# shard takes few requests. They depend on nothing else, since they are the keys of the cache.
_MIN_RANGE_BYTES, _MAX_RANGE_BYTES, _RANGES_BEHIND = 512 << 10, 4 << 20, 16
_FIRST_RANGE = range(3 * _MIN_RANGE_BYTES)  # A block, which ends in a whole record after 1 MiB.


def _range_at(offset: int) -> range:
    power = 1 << max(offset // _RANGES_BEHIND, 1).bit_length() - 1
    nbytes = min(max(power, _MIN_RANGE_BYTES), _MAX_RANGE_BYTES)
    start = offset - offset % nbytes
    return _FIRST_RANGE if offset in _FIRST_RANGE else range(start, start + nbytes)


@dataclass(slots=True)
class _Request:
    """`nbytes` is a guess until it is done."""

    lane: "weakref.ref[Lane]"
    shard: "_Shard"
    span: range
    nbytes: int
    job: Job = field(init=False)


@dataclass(slots=True)
class _Shard:
    """Its `size` is known from the first reply. The bytes before `asked` are requested."""

    url: str
    options: Any
    remote: RemoteObject | None = None
    size: int | None = None
    asked: int = 0
    requests: deque[_Request] = field(default_factory=deque)

    @property
    def has_more(self) -> bool:
        return self.asked < (1 if self.size is None else self.size)

    @property
    def ahead_bytes(self) -> int:
        return sum(request.nbytes for request in self.requests)


class _Link:
    """It lets more bytes be under way for as long as that does not slow the requests down."""

    def __init__(self) -> None:
        self.lock, self._threads = threading.RLock(), Threads()
        self.lanes: weakref.WeakKeyDictionary[Lane, None] = weakref.WeakKeyDictionary()
        self.latest_size = _BUDGET_BYTES
        self.stragglers = 0
        """How often a reader has needed more than its `first_bytes`."""
        self._flight_bytes = self._requests = 0
        self._flight_limit = _FIRST_FLIGHT_BYTES
        self._quickest: dict[int, tuple[float, float]] = {}
        """For each size of range, the seconds of the quickest request, and when that was."""

    @property
    def is_starting(self) -> bool:
        """Only the first batch's bytes share the link, until more than a few readers need more."""
        return self.stragglers <= len(self.lanes) // _LANES_PER_STRAGGLER

    def fill(self) -> None:
        lanes = [lane for lane in self.lanes if lane.is_active]
        share = _BUDGET_BYTES // max(len(lanes), 1), max(_MAX_OPEN // max(len(lanes), 1), 2)
        while lanes and self._flight_bytes < self._flight_limit and self._requests < _MAX_REQUESTS:
            lane = min(lanes, key=lambda lane: lane.asked_bytes)
            if shard := lane.next_to_ask(*share):
                self.ask(lane, shard)
            else:
                lanes.remove(lane)

    def ask(self, lane: "Lane", shard: _Shard) -> None:
        span = _range_at(shard.asked)
        size = self.latest_size if shard.size is None else shard.size
        request = _Request(weakref.ref(lane), shard, span, min(len(span), size - span.start))
        request.job = self._threads.start(self._fetch, request)
        shard.asked = span.stop
        shard.requests.append(request)
        lane.asked_bytes += request.nbytes
        self._flight_bytes += request.nbytes
        self._requests += 1

    def _fetch(self, request: _Request) -> bytes:
        shard, span, started = request.shard, request.span, time.monotonic()
        content, size = b"", 0  # After an error, nothing more is asked for.
        try:
            remote = shard.remote = shard.remote or RemoteObject(shard.url, shard.options)
            content = remote.read(span.start, span.stop)
            assert remote.stamp
            size = remote.stamp.size
            return content
        finally:
            with self.lock:
                self._flight_bytes -= request.nbytes
                self._requests -= 1
                self._adapt(len(span), request.nbytes, time.monotonic() - started)
                if lane := request.lane():
                    lane.asked_bytes += len(content) - request.nbytes
                request.nbytes = len(content)
                shard.asked = max(shard.asked, span.start + len(content))
                shard.size = size if shard.size is None else min(size, shard.size)
                self.latest_size = size or self.latest_size
                self.fill()

    def _adapt(self, range_bytes: int, nbytes: int, seconds: float) -> None:
        quickest, when = self._quickest.get(range_bytes, (seconds, now := time.monotonic()))
        if seconds <= quickest or now > when + _MEMORY_S:
            self._quickest[range_bytes] = quickest, _ = seconds, now
        if seconds < _QUEUEING * quickest:
            self._flight_limit = min(self._flight_limit + nbytes // 2, _BUDGET_BYTES)


_links: "weakref.WeakValueDictionary[int, _Link]" = weakref.WeakValueDictionary()


class Lane:
    """The shards at `urls`. Without those, it runs only as far ahead as it has been read."""

    def __init__(
        self, options: Any, urls: Iterator[str] | None = None, first_bytes: int = 0
    ) -> None:
        self._options, self._urls, self._first_bytes = options, urls, first_bytes
        self._shards: deque[_Shard] = deque()
        self._read_bytes = 0 if urls is None else _BUDGET_BYTES
        self.asked_bytes = 0
        self._link = link = _links.get(os.getpid()) or _links.setdefault(os.getpid(), _Link())
        with link.lock:
            link.lanes[self] = None
            link.fill()

    @property
    def is_active(self) -> bool:
        return self._urls is not None or bool(self._shards)

    def next_to_ask(self, most_bytes: int, most_shards: int) -> _Shard | None:
        if self._link.is_starting and self.asked_bytes >= self._first_bytes:
            return None
        room = min(most_bytes, self._read_bytes)
        for shard in self._shards:
            room -= shard.ahead_bytes
            if shard.has_more:
                return shard if room > 0 else None
            if shard.size is None and self._link.latest_size > _MAX_RANGE_BYTES:
                return None  # It probably has much more.
        return self._next_shard() if room > 0 and len(self._shards) < most_shards else None

    def _next_shard(self) -> _Shard | None:
        if (url := next(self._urls or iter(()), None)) is None:
            self._urls = None
            return None
        self._shards.append(_Shard(url, self._options))
        return self._shards[-1]

    def open(self, url: str) -> None:
        """The next of its shards, or else any. `close` must follow."""
        with self._link.lock:
            first = self._shards[0] if self._shards else self._next_shard()
            if first is None or first.url != url:
                self._shards.appendleft(_Shard(url, self._options))

    def chunks(self, first: int, wait: Wait) -> Iterator[bytes]:
        """The open shard's bytes from `first`. That is 0, or beyond those that have been given."""
        link, shard = self._link, self._shards[0]
        while True:
            with link.lock:
                while shard.requests and shard.requests[0].span.stop <= first:
                    shard.requests.popleft()
                if not shard.requests:
                    shard.asked = max(shard.asked, _range_at(first).start)
                    if not shard.has_more:
                        return
                    link.stragglers += self.asked_bytes >= self._first_bytes
                    link.ask(self, shard)
                link.fill()
            wait((request := shard.requests[0]).job.wait)
            with link.lock:
                shard.requests.popleft()
            content = request.job.result()[first - request.span.start :]
            del request.job  # It refers to the request, and holds the bytes.
            first += len(content)
            if content:
                yield content
            self._read_bytes += len(content)

    def close(self) -> None:
        with self._link.lock:
            self._shards.popleft().requests.clear()
