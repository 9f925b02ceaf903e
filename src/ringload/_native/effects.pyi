from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from ringload._native.deferred import DeferredArray

FILTERS: dict[str, int]
MAX_BOX_SIGMA: int
NOISE_LEVELS: int

class Effect(DeferredArray): ...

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

class Adjusted(Effect):
    def __init__(self, pixels: NDArray[Any], kind: str, amount: float) -> None: ...

class Blurred(Effect):
    def __init__(self, pixels: NDArray[Any], width: int, height: int, sigma: float) -> None: ...

class BoxBlurred(Effect):
    def __init__(self, pixels: NDArray[Any], sigma: float) -> None: ...

class Mapped(Effect):
    def __init__(self, pixels: NDArray[Any], table: bytes) -> None: ...

class Patch:
    def __init__(self, left: int, top: int, height: int, values: NDArray[Any]) -> None: ...

def use_level(wanted: int) -> None: ...
def pick_noise(levels: NDArray[Any], shape: tuple[int, ...], key: int) -> NDArray[Any]: ...
def mix_with_previous(batch: NDArray[Any], type_name: str, share: float) -> None: ...
