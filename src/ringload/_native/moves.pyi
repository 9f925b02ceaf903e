from typing import Any

from ringload._native.edits import Change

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
