from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringload._native.image import View
from ringload._native.rows import Call, Rng

class Change(Call):
    p: float
    def apply(self, view: View, rng: Rng) -> None: ...

class Open(Call):
    def __init__(
        self,
        mode: str | None,
        reduce: bool,
        stores: tuple[Any, ...],
        rescue: Callable[[bytes], NDArray[Any] | None],
        otherwise: Callable[[Any, Rng], Any],
    ) -> None: ...

class Rescale(Call):
    def __init__(
        self,
        affine_for: Callable[[np.dtype[Any], int], NDArray[Any]],
        dtype: np.dtype[Any],
        uniform: bool,
    ) -> None: ...

class ToPlanar(Call):
    def __init__(self, before_time: bool = False) -> None: ...

class ToUnitRange(Call): ...
class AddLastAxis(Call): ...
