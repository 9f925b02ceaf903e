"""PyTorch's own collation, stacking into the slot."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset, default_collate
from torch.utils.data._utils import collate as stock

from ringload._collate._description import VerbatimCollate
from ringload._core._columns import Allocate
from ringload._native.claims import stack_rows
from ringload._native.leaves import is_number_type
from ringload._native.meter import LoopStage, enter

_LARGE_ROW_BYTES = 4 << 10


def _stack(tensors: Any, *, collate_fn_map: Any = None) -> Any:
    """In a worker, the stock function would stack into a new file in /dev/shm."""
    if tensors[0].is_nested or tensors[0].layout is not torch.strided:
        return stock.collate_tensor_fn(tensors, collate_fn_map=collate_fn_map)
    return torch.stack(tensors)


def avoid_dev_shm() -> None:
    if stock.default_collate_fn_map[torch.Tensor] is stock.collate_tensor_fn:
        stock.default_collate_fn_map[torch.Tensor] = _stack


def _as_array(row: Any) -> Any:
    try:
        return row.numpy() if type(row) is torch.Tensor else row
    except (TypeError, RuntimeError):  # It needs gradients, or NumPy lacks its type.
        return None


def _stack_in_slot(allocate: Allocate, fallback: Any, rows: Any, *, collate_fn_map: Any) -> Any:
    first = _as_array(rows[0])
    if type(first) is np.ndarray and is_number_type(first.dtype) and first.dtype.isnative:
        alike = type(rows[0]) is np.ndarray or first.nbytes >= _LARGE_ROW_BYTES
        arrays = [*map(_as_array, rows)] if alike else [None]
        wanted = np.ndarray, first.shape, first.dtype
        if all(row is not None and (type(row), row.shape, row.dtype) == wanted for row in arrays):
            return torch.from_numpy(
                stack_rows(arrays, allocate((len(rows), *first.shape), first.dtype))
            )
    return fallback(rows, collate_fn_map=collate_fn_map)


def fetches_batches(dataset: Any) -> bool:
    """Whether its `__getitems__` is more than a loop."""
    while getattr(type(dataset), "__getitems__", None) is Subset.__getitems__:
        dataset = dataset.dataset
    return bool(getattr(dataset, "__getitems__", None))


class Collation(VerbatimCollate):
    """Without `batched` there is one sample. With `fetch`, the samples are still keys."""

    def __init__(
        self, collate_fn: Callable[[Any], Any], batched: bool, fetch: Callable[[Any], Any] | None
    ) -> None:
        self._collate_fn, self._batched, self._fetch = collate_fn, batched, fetch

    def __call__(self, samples: list[Any], allocate: Allocate | None = None) -> Any:
        if self._fetch:
            caller = enter(LoopStage.READ, 0)
            samples = self._fetch(samples)
            enter(caller, 0)
        if self._collate_fn is not default_collate or not self._batched or allocate is None:
            return self._collate_fn(samples if self._batched else samples[0])
        functions = dict(stock.default_collate_fn_map)
        for cls, own in (torch.Tensor, _stack), (np.ndarray, stock.collate_numpy_array_fn):
            if functions.get(cls) is own:
                functions[cls] = functools.partial(_stack_in_slot, allocate, own)
        return stock.collate(samples, collate_fn_map=functions)


class InProcessBatch(VerbatimCollate):
    """Without workers a batch need not fit a ring: it may be on a GPU, or unable to pickle."""

    def __init__(self, collation: Collation | None) -> None:
        self._collation = collation
        self.batch: Any = None

    def __call__(self, samples: list[Any], allocate: Allocate | None = None) -> None:
        if self._collation:
            self.batch = self._collation(samples)
