"""Telling a source the epoch, if it has a `set_epoch`."""

import inspect
import sys
from collections.abc import Iterator
from typing import Any

from ringload._order._user_sampler import EpochWatch, watch_of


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
    if isinstance(method, EpochWatch):
        method = method.original or type(method.target).set_epoch.__get__(method.target)
    try:
        inspect.signature(method).bind(0)
    except TypeError:
        return False
    return True


def tell_epoch(parts: list[Any], epoch: int) -> None:
    for part in parts:
        method = part.set_epoch
        (method.tell if isinstance(method, EpochWatch) else method)(epoch)


class UsersEpochs:
    """Notices when the user calls a source's `set_epoch`, which its workers would never see."""

    def __init__(self, source: Any) -> None:
        self._watches = [watch for part in parts_with_epochs(source) if (watch := watch_of(part))]
        self._seen = self._calls()
        self.in_charge = False
        """The user sets the source's epoch, so the loader must not."""

    def _calls(self) -> int:
        return sum(watch.calls for watch in self._watches)

    def has_called(self) -> bool:
        """Since this was last asked."""
        before, self._seen = self._seen, self._calls()
        self.in_charge |= self._seen != before
        return self._seen != before
