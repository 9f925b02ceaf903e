"""Raising a worker's exception with its own type, as PyTorch does."""

import contextlib
import re
from typing import Any

from ringload._core._errors import TIMED_OUT, RingloadError, WorkerError


class _Text(str):
    """`KeyError` shows the `repr` of its message."""

    def __repr__(self) -> str:
        return str(self)


def as_raised(error: RingloadError) -> BaseException:
    """An exception of the type that the user's code raised, with our message."""
    if timeout := re.match(rf"(?s){TIMED_OUT} of (\S+) s(.*)", str(error)):
        # Training scripts look for PyTorch's words.
        return WorkerError(f"DataLoader timed out after {timeout[1]} seconds{timeout[2]}")
    classes, waiting = [], [BaseException]
    while error._lineage and waiting:
        classes.append(waiting.pop())
        waiting += type.__subclasses__(classes[-1])
    # A forked worker's classes have our addresses, which tell those of one name apart.
    known: dict[Any, Any] = {(cls.__module__, cls.__qualname__): cls for cls in classes}
    known |= {(cls.__module__, cls.__qualname__, id(cls)): cls for cls in classes}
    keys = (key for full in error._lineage for key in (full, full[:2]))
    original = next((known[key] for key in keys if key in known), None)
    if original is None or issubclass(original, StopIteration):
        return error
    with contextlib.suppress(Exception):
        raised: BaseException = original(_Text(error))
        return raised
    return error.__cause__ or RuntimeError(str(error))
