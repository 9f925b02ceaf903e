from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

class Effect:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    def render(self) -> NDArray[Any]: ...

class Warp(Effect):
    def __init__(
        self,
        pixels: NDArray[Any],
        matrix: Sequence[float],
        width: int,
        height: int,
        filter: str,
        border: str,
        fill: Any,
    ) -> None: ...

class UnitRange(Effect):
    def __init__(self, values: NDArray[Any]) -> None: ...
