from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from ringload._native.meter import Meter

KEY_TAG_SHIFT: int

def mix(*values: int) -> int: ...
def source_rows(
    key: int | None,
    size: int,
    pass_number: int,
    start: int,
    stride: int,
    length: int,
    carry_on: bool,
) -> NDArray[Any]: ...
def rows_at(
    key: int | None, size: int, passes: NDArray[Any], places: NDArray[Any]
) -> NDArray[Any]: ...

class Rng:
    def __init__(self, key: int = 0) -> None: ...
    def bits(self) -> int: ...
    def uniform(self, low: float, high: float) -> float: ...
    def chance(self, p: float) -> bool: ...
    def below(self, limit: int) -> int: ...

class Call:
    def __call__(self, value: Any, rng: Rng) -> Any: ...

class Route:
    fetch: Callable[[Any], Any]
    recall: Callable[[Any], Any] | None
    recall_step: int
    def __init__(
        self,
        fetch: Callable[[Any], Any],
        fetch_stage: int,
        steps: list[Callable[[Any, Rng], Any]],
        numbers: list[int],
        changes_count: list[bool],
    ) -> None: ...

class Steps:
    def __init__(
        self, routes: list[Route], slow: Callable[[Any, int, int], int], meter: Meter
    ) -> None: ...
    def run(
        self,
        keys: list[Any],
        first: int,
        epoch_key: int,
        position: int,
        stride: int,
        range_rows: int,
        reseed: Callable[[int], None] | None,
        cancelled: Callable[[], bool],
        sink: Callable[[int, Any], None],
        fail: Callable[[int, Any, int, Exception], None],
    ) -> None: ...
    def run_chunk(
        self,
        keys: list[int],
        chunk_key: int,
        reseed: Callable[[int], None] | None,
        sink: Callable[[int, Any], None],
        fail: Callable[[int, Any, int, Exception], None],
    ) -> None: ...
