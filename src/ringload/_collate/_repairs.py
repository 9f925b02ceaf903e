"""What `on_error` may do to a batch, and what it has done."""

from typing import Any, NamedTuple

import numpy as np

from ringload._core._errors import Failure
from ringload._native.leaves import Array


class Substitute(NamedTuple):
    """The key to read in place of a bad sample, and what `Loader.indices` then shows."""

    key: Any
    source_row: Any


class Repairs(NamedTuple):
    """The `rows` that are left of a batch, and the source rows of those that were replaced."""

    failures: list[Failure]
    rows: list[int]
    replaced: dict[int, Any]

    def indices(self, planned: Array | list[Any] | None) -> Array | list[Any] | None:
        if planned is None:
            return None
        kept = [self.replaced.get(row, planned[row]) for row in self.rows]
        return kept if isinstance(planned, list) else np.array(kept, np.int64)
