"""Exports that are imported on first use, since a program needs only a few of them."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from ringload._core._extras import codecs_explained


def lazily(package: str, *modules: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`. The modules are tried in turn for `__all__`."""
    names = vars(sys.modules[package])

    def find(name: str) -> Any:
        for module in modules if name in names["__all__"] else ():
            with codecs_explained():
                found = getattr(importlib.import_module(module, package), name, None)
            if found is not None:
                return names.setdefault(name, found)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find, lambda: sorted({*names, *names["__all__"]})
