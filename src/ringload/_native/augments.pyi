from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringload._native.edits import Change
from ringload._native.image import Image, View

Bounds = tuple[float, float]

def adjust(view: View, kind: str, amount: float) -> None: ...

class Augment(Change):
    check: Callable[[Image], None]

class Jitter(Augment):
    def __init__(self, adjustments: list[tuple[str, float, float]]) -> None: ...

class Grey(Augment): ...

class Solarize(Augment):
    def __init__(self, threshold: float) -> None: ...

class Distort(Augment):
    def __init__(self, bounds: dict[str, Bounds], chance: float) -> None: ...

class Blur(Augment):
    def __init__(self, kernel_size: tuple[int, int], sigma: Bounds) -> None: ...

class Erase(Augment):
    def __init__(
        self,
        scale: Bounds,
        ratio: Bounds,
        paint: Callable[[int, np.dtype[Any]], NDArray[Any]],
        noise: str,
    ) -> None: ...

class Policy(Augment):
    def __init__(
        self, limits: Sequence[float], count: int, magnitude: int, bins: int, filter: str, fill: Any
    ) -> None: ...
