from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

MAX_FILE_BYTES: int

def memory_file(name: bytes) -> int: ...
def read_file(path: bytes) -> bytes: ...

class PathTable:
    def __init__(
        self, root: bytes, names: bytes, starts: NDArray[Any], stops: NDArray[Any]
    ) -> None: ...
    def __call__(self, index: int) -> bytes: ...

class FileSamples:
    def __init__(
        self,
        tables: dict[str, PathTable],
        label_of: Callable[[int], Any] | None,
        read: Callable[[bytes, int], bytes] | None,
        why_missing: Callable[[str], str | None] | None = None,
    ) -> None: ...
    def __call__(self, index: int) -> dict[str, Any]: ...
