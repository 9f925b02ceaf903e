"""What `native=True` makes of a dataset."""

from typing import Any, NamedTuple


class Native(NamedTuple):
    source: Any
    steps: list[Any] | None
    """The ops that give the dataset's samples. None if the source is the dataset itself."""
    collates: bool = False
    """The loader's own collation gives what the `collate_fn` would."""
    warning: str = ""
    """What stays slow."""
