"""Telling a source the epoch if it has a `set_epoch`, and noticing when the user does."""

import contextlib
import inspect
import sys
import weakref
from collections.abc import Iterator
from typing import Any

Marks = list[tuple[str, Any]]

_told: dict[int, tuple[int, Marks]] = {}
"""By a dataset's id: what a loader in this process last told it, and its marks after that."""


def parts_with_epochs(source: Any) -> list[Any]:
    """The source or, inside torch's wrappers, the datasets that take an epoch."""
    if callable(method := getattr(source, "set_epoch", None)):
        return [source] if _takes_one_argument(method) else []
    data = sys.modules.get("torch.utils.data")
    if data and isinstance(source, data.Subset):
        return parts_with_epochs(source.dataset)
    if data and isinstance(source, data.ConcatDataset | data.ChainDataset | data.StackDataset):
        inner = source.datasets.values() if isinstance(source.datasets, dict) else source.datasets
        if not isinstance(inner, Iterator):
            found = {id(part): part for each in inner for part in parts_with_epochs(each)}
            return list(found.values())
    return []


def _takes_one_argument(method: Any) -> bool:
    try:
        inspect.signature(method).bind(0)
    except TypeError:
        return False
    return True


def _marks(part: Any, depth: int = 3) -> Marks:
    """The attributes that its `set_epoch` names, and those of the datasets that it passes on to."""
    method = inspect.unwrap(part.set_epoch)
    owner, marks = getattr(method, "__self__", part), []
    for name in getattr(getattr(method, "__code__", None), "co_names", ()):
        if isinstance(inspect.getattr_static(owner, name, property()), property):
            continue
        if not inspect.isroutine(value := getattr(owner, name, None)):
            marks.append((name, value))
        for inner in value[:64] if isinstance(value, list | tuple) else [value]:
            if depth and hasattr(type(inner), "set_epoch"):
                marks += _marks(inner, depth - 1)
    # Others, such as a counter that it resets, may change while samples are read.
    return [mark for mark in marks if "epoch" in mark[0].lower()] or marks


def _are_same(first: Marks, second: Marks) -> bool:
    return len(first) == len(second) and all(
        a is b or (isinstance(a, int | float) and type(a) is type(b) and a == b)
        for (_, a), (_, b) in zip(first, second, strict=True)
    )


def _was_told(part: Any, epoch: int | None = None) -> bool:
    """Whether it is as a loader left it, with this epoch if one is given."""
    told = _told.get(id(part))
    return bool(told and epoch in (None, told[0]) and _are_same(told[1], _marks(part)))


def untold(parts: list[Any], epoch: int) -> list[Any]:
    return [part for part in parts if not _was_told(part, epoch)]


def tell_epoch(parts: list[Any], epoch: int) -> None:
    for part in parts:
        part.set_epoch(epoch)
        if id(part) not in _told:
            with contextlib.suppress(TypeError):  # It has slots.
                weakref.finalize(part, _told.pop, id(part), None)
        _told[id(part)] = epoch, _marks(part)


def _is_shared(value: Any) -> bool:
    """Such as a `multiprocessing.Value`, which workers see change."""
    return bool(value.is_shared() if hasattr(value, "is_shared") else hasattr(value, "value"))


class UsersEpochs:
    """Whether the user sets an indexed source's epoch, so that the loader must not."""

    def __init__(self, source: Any) -> None:
        self._parts = parts_with_epochs(source)
        self._seen = [_marks(part) for part in self._parts]
        numbers = [
            (part, value)
            for part, marks in zip(self._parts, self._seen, strict=True)
            for name, value in marks
            if "epoch" in name.lower()
        ]
        self._shared = any(_is_shared(value) for _, value in numbers)
        self.in_charge = self._shared or any(
            isinstance(value, int) and value > 0 and not _was_told(part) for part, value in numbers
        )

    def give_way(self) -> None:
        """The user has set the loader's epoch. `has_changed` may yet show the source's set too."""
        self.in_charge = self._shared

    def has_changed(self) -> bool:
        """By the user's doing, since this was last asked."""
        before, self._seen = self._seen, [_marks(part) for part in self._parts]
        changed = any(
            not _was_told(part) and (id(part) in _told or not _are_same(then, now))
            for part, then, now in zip(self._parts, before, self._seen, strict=True)
        )
        for part in self._parts if changed else ():
            _told.pop(id(part), None)
        self.in_charge |= changed
        return changed
