"""pyarrow, which is imported by the first table. The classes can be imported without it."""

from typing import Any

from ringload._core._extras import require


class _OnFirstUse:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Tools look these up on whatever a module holds.
            raise AttributeError(name)
        module = require(self._module, "A table", "parquet")
        return vars(self).setdefault(name, getattr(module, name))


pa: Any = _OnFirstUse("pyarrow")
pq: Any = _OnFirstUse("pyarrow.parquet")

ArrowType = Any
ArrowData = Any
"""An array, a chunked array, a scalar or a table. pyarrow has no annotations."""
