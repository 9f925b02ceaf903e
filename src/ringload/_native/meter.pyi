from enum import IntEnum
from typing import Any, cast

from numpy.typing import NDArray

class LoopStage(IntEnum):
    OFF = -1
    READ = 0
    PARSE = 1
    WRITE = 2
    COLLATE = 3
    IDLE = 4
    OPS = 5

class Event(IntEnum):
    SAMPLES = cast(int, ...)
    RECORDS = cast(int, ...)
    BULK_FAILED = cast(int, ...)
    PILLOW = cast(int, ...)
    CACHE_HITS = cast(int, ...)
    CACHE_STORED = cast(int, ...)
    CACHE_FULL = cast(int, ...)
    INDEX_UNUSED = cast(int, ...)
    INDEX_HITS = cast(int, ...)
    INDEX_BUILT = cast(int, ...)
    INDEX_FULL = cast(int, ...)
    READS_AHEAD = cast(int, ...)
    REQUESTS = cast(int, ...)
    RETRIES = cast(int, ...)
    FETCHED_BYTES = cast(int, ...)
    CACHED_BYTES = cast(int, ...)
    KEPT_BYTES = cast(int, ...)
    UNCACHED_BYTES = cast(int, ...)
    THREADS_NS = cast(int, ...)
    LACKING_NS = cast(int, ...)
    EVENTS = cast(int, ...)

class Now(IntEnum):
    STAGE = 0
    OUTER = 1
    SINCE = 2
    EPOCH = 3
    POSITION = 4
    KEY = 5
    LOGGED = 6
    READS_AT_ONCE = 7
    NOW_WORDS = 8

class Column(IntEnum):
    WALL = 0
    CALLS = 1
    BLOCKED = 2
    PREEMPTED = 3
    KEPT = 4
    COLUMNS = 5

class Meter:
    def __init__(
        self,
        now: NDArray[Any],
        events: NDArray[Any],
        times: NDArray[Any],
        names: NDArray[Any],
        log: NDArray[Any],
    ) -> None: ...
    def start(self) -> None: ...
    def stop(self) -> None: ...
    def mark(self, code: int) -> None: ...

class Stage:
    def __init__(self, name: str) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, kind: object, error: object, traceback: object, /) -> None: ...

def enter(stage: int, calls: int = 1) -> int: ...
def count(event: int, number: int = 1) -> None: ...
