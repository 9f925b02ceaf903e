"""The `classes=` argument."""

from collections.abc import Iterable, Mapping
from typing import Any

from ringload.sources.io._unicode_forms import form_of, look_alike


def class_names(classes: Iterable[Any] | None) -> list[str]:
    names = [] if classes is None else [str(name) for name in classes]
    if isinstance(classes, str | set | frozenset | Mapping) or len(set(names)) < len(names):
        raise ValueError("classes= takes a list of distinct names, in the order of the labels.")
    return names


def unicode_remedy(name: str, classes: Iterable[str]) -> str | None:
    """For a name that is not among the classes, if it only seems to be."""
    if not any(look_alike(name, other) for other in classes):
        return None
    problem = "One of them differs from it only in its Unicode form (NFC or NFD)."
    if (form := form_of(name)) is None:
        return f"{problem} Write it as {name!a} there."
    return f'{problem} Pass classes=[unicodedata.normalize("{form}", name) for name in classes].'
