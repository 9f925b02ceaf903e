import enum
from collections.abc import Callable, Container
from typing import Any

class Step(enum.IntEnum):
    VALUES = 0
    BITS = 1
    BINARY = 2
    LIST = 3
    FIXED_LIST = 4
    DICTIONARY = 5

class Chunks:
    rows: int
    def __init__(
        self,
        table: Any,
        routes: list[list[tuple[Step, int]]],
        odd_nulls: Container[int],
        fetch: Callable[[int, int], Any],
    ) -> None: ...
