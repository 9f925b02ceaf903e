from typing import Any

from numpy.typing import NDArray

RUNS: int

def pack_polygons(polygons: list[list[float]]) -> bytes: ...
def draw_shape(
    numbers: NDArray[Any],
    width: int,
    height: int,
    xs: NDArray[Any],
    ys: NDArray[Any],
    out: NDArray[Any],
) -> None: ...
def pick_pixels(
    mask: NDArray[Any], xs: NDArray[Any], ys: NDArray[Any], fill: int, out: NDArray[Any]
) -> None: ...
def run_lengths(text: bytes) -> NDArray[Any]: ...
def coordinate(text: str) -> float: ...
