from collections.abc import Callable
from typing import Any

from ringload._native.edits import Change
from ringload._native.rows import Call, Rng

Size = tuple[int, int]
Bounds = tuple[float, float]

def rotation(degrees: float, x: float, y: float, to_x: float, to_y: float) -> tuple[float, ...]: ...

class Flip(Change):
    def __init__(self, horizontal: bool) -> None: ...

class Resize(Change):
    def __init__(self, size: Size, filter: str) -> None: ...

class ResizeShortSide(Change):
    def __init__(self, size: float, max_size: float, filter: str) -> None: ...

class CenterCrop(Change):
    def __init__(self, size: Size, fill: Any) -> None: ...

class RandomCrop(Change):
    def __init__(
        self, size: Size, padding: tuple[int, ...], pad_if_needed: bool, fill: Any, mode: str
    ) -> None: ...

class RandomResizedCrop(Change):
    def __init__(self, size: Size, scale: Bounds, ratio: Bounds, filter: str) -> None: ...

class RandomRotation(Change):
    def __init__(
        self,
        degrees: Bounds,
        filter: str,
        expand: bool,
        center: Bounds | None,
        fill: Any,
        border: str,
    ) -> None: ...

class RandomAffine(Change):
    def __init__(
        self,
        degrees: Bounds,
        translate: Bounds,
        scale: Bounds,
        shear: tuple[float, ...],
        filter: str,
        fill: Any,
        center: Bounds | None,
    ) -> None: ...

class ScaleJitter(Change):
    def __init__(self, target_size: Size, scale_range: Bounds, filter: str) -> None: ...

class RandomShortestSize(Change):
    def __init__(self, sizes: tuple[int, ...], max_size: float, filter: str) -> None: ...

class Letterbox(Change):
    def __init__(self, size: Size, most: float, filter: str, fill: Any) -> None: ...

class RandomZoomOut(Change):
    def __init__(self, side_range: Bounds, fill: Any) -> None: ...

class RandomIoUCrop(Change):
    def __init__(
        self, scale: Bounds, ratio: Bounds, overlaps: tuple[float, ...], trials: int
    ) -> None: ...

class WithTargets(Call):
    def __init__(self, plain: Call, moving: Callable[[Any, Rng], Any]) -> None: ...
