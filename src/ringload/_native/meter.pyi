from enum import IntEnum
from typing import Any, cast

from numpy.typing import NDArray

class Stage(IntEnum):
    OFF = -1
    READ = 0
    INFLATE = 1
    PARSE = 2
    DECODE = 3
    RESIZE = 4
    WRITE = 5
    COLLATE = 6
    IDLE = 7
    OPS = 8

class Event(IntEnum):
    SAMPLES = cast(int, ...)
    RECORDS = cast(int, ...)
    PILLOW = cast(int, ...)
    CACHE_HITS = cast(int, ...)
    CACHE_STORED = cast(int, ...)
    CACHE_FULL = cast(int, ...)
    INDEX_UNUSED = cast(int, ...)
    INDEX_HITS = cast(int, ...)
    INDEX_BUILT = cast(int, ...)
    INDEX_FULL = cast(int, ...)
    EVENTS = cast(int, ...)

class Now(IntEnum):
    STAGE = 0
    SINCE = 1
    EPOCH = 2
    POSITION = 3
    KEY = 4
    LOGGED = 5
    NOW_WORDS = 6

class Column(IntEnum):
    WALL = 0
    CALLS = 1
    BLOCKED = 2
    PREEMPTED = 3
    COLUMNS = 4

class Meter:
    def __init__(
        self, now: NDArray[Any], events: NDArray[Any], times: NDArray[Any], log: NDArray[Any]
    ) -> None: ...
    def start(self) -> None: ...
    def stop(self) -> None: ...
    def mark(self, code: int) -> None: ...

def enter(stage: int, calls: int = 1) -> int: ...
def count(event: int, number: int = 1) -> None: ...
