from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from ringload._native.meter import Meter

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

class Rng:
    def __init__(self, key: int = 0) -> None: ...
    def bits(self) -> int: ...
    def uniform(self, low: float, high: float) -> float: ...
    def chance(self, p: float) -> bool: ...
    def below(self, limit: int) -> int: ...

class Steps:
    recall: Callable[[Any], Any] | None
    recall_step: int
    def __init__(
        self,
        fetch: Callable[[Any], Any],
        fetch_stage: int,
        steps: list[Callable[[Any, Rng], Any]],
        fail: Callable[[int, Any, int, Exception], None],
        slow: Callable[[Any, int, int], int],
        meter: Meter,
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
    ) -> None: ...
