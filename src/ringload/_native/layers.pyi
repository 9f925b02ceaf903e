from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringload._native.image import Image

class Layer:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    def render(self) -> NDArray[Any]: ...

class Edited(Layer):
    def __init__(
        self, image: Image, edit: Callable[[NDArray[Any]], NDArray[Any]] | None
    ) -> None: ...

class Computed(Layer):
    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        part_of: Callable[[int, int, int, int], NDArray[Any]],
    ) -> None: ...

class Canvas(Layer):
    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        fill: Any,
        tiles: list[tuple[Image, int, int, str]],
    ) -> None: ...
