"""Exports that are imported on first use, since a program needs only a few of them."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from ringload._core._extras import codecs_explained


def lazily(package: str, **modules: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, from the module that has each name."""
    names = vars(sys.modules[package])

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with codecs_explained():
            found = getattr(importlib.import_module(modules[name], package), name)
        return names.setdefault(name, found)

    return find, lambda: sorted({*names, *modules})
