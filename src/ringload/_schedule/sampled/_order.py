"""The order of a sampler, whose keys travel to the workers with each task."""

import contextlib
import operator
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringload._collate._repairs import Substitute
from ringload._schedule._by_key import KeyedOrder
from ringload._schedule._order import MAX_SUBSTITUTES, Keys, RowPositions
from ringload._schedule._tasks import Task

_BATCH_BITS = 24  # A batch sampler's position counts batches. This leaves room for their rows.


class SamplerKeys(list[Any]):
    """A batch's keys, where a plain list will not do. The last `repeats` even out the ranks."""

    repeats: int
    spares: list[Any]


def plain_keys(keys: list[Any]) -> list[Any]:
    """With NumPy's and torch's integers as Python's."""

    def plain(key: Any) -> Any:
        with contextlib.suppress(TypeError):
            return key if getattr(key, "ndim", 0) else operator.index(key)
        return key

    return keys if set(map(type, keys)) == {int} else [plain(key) for key in keys]


def _all_keys(task: Task) -> list[Any]:
    assert task.keys is not None
    keys: list[Any] = pickle.loads(task.keys)
    return keys


@dataclass(frozen=True, kw_only=True)
class SampledOrder(KeyedOrder):
    batched: bool

    def positions(self, position: int) -> RowPositions:
        return position << _BATCH_BITS if self.batched else position, 1

    def keys(self, task: Task) -> list[Any]:
        return _all_keys(task)

    def indices(self, task: Task) -> Keys:
        keys = _all_keys(task)
        repeats = getattr(keys, "repeats", 0)
        keys = plain_keys(keys[: len(keys) - repeats]) + [-1] * repeats
        return np.array(keys, np.int64) if all(type(key) is int for key in keys) else keys

    def substitutes(self, task: Task, row: int) -> Iterator[Substitute]:
        """A sampler may stand for a split of the data, so only its own keys will do."""
        keys = _all_keys(task)
        for key in [*keys[row + 1 :], *keys[:row]][:MAX_SUBSTITUTES] + getattr(keys, "spares", []):
            yield Substitute(key, key)
