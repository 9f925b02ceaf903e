"""Lets pickles from earlier releases load, although they name modules that have since moved."""

import importlib
import sys
import types
from typing import Any

# Where a release kept a loader's arguments and errors, and where those classes are now.
_MOVED = {
    "_batch._padding": "_collate._padding",
    "_errors": "_core._errors",
    "_op": "_core._op",
    "_order._buckets": "_schedule._buckets",
    "sources._features": "sources.tfrecord._features",
    "sources._list": "sources.listfile._source",
    "sources._list_table": "sources.listfile._table",
    "sources._paths": "sources.io._paths",
    "sources._tar": "sources.tar._source",
    "sources._tfrecords": "sources.tfrecord._source",
}


class _Forwarder(types.ModuleType):
    """Stands in for a module that has moved. The new one is imported only when a pickle asks."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Tools that walk `sys.modules` look for `__file__` and the like.
            raise AttributeError(name)
        moved = _MOVED[self.__name__.removeprefix("ringload.")]
        return getattr(importlib.import_module(f"ringload.{moved}"), name)


def forward_moved_modules() -> None:
    for old in _MOVED:
        sys.modules[f"ringload.{old}"] = _Forwarder(f"ringload.{old}")
