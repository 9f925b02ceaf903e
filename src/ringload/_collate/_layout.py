"""A slot's predicted layout: the structure of a sample, and a column for each stackable leaf."""

import functools
import math
import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np

from ringload._collate._description import Field, describe_fields
from ringload._collate._padding import Padding, Path
from ringload._native.leaves import Array, is_number_type

ALIGN = 64

# Padded rows below this size are not worth a prediction: few would meet it.
_SMALL_ROW_BYTES = 16 << 10

Spec = tuple[np.dtype[Any], tuple[int, ...]] | None


def leaf_paths(signature: list[Any]) -> list[Path]:
    """The keys and positions that lead to each leaf."""

    def walk(nodes: Iterator[Any], path: Path) -> Iterator[Path]:
        cls = next(nodes)
        if cls is None:
            yield path
            return
        size = next(nodes)
        for step in size if cls is dict else getattr(cls, "_fields", range(size)):
            yield from walk(nodes, (*path, step))

    return list(walk(iter(signature), ()))


class Layout:
    def __init__(self, proposal: bytes, rows: int) -> None:
        self.signature, specs = pickle.loads(proposal)
        self.paths = leaf_paths(self.signature)
        self.fields: list[Field | None] = []
        self.nbytes = 0
        for spec in specs:
            if spec is None:
                self.fields.append(None)
                continue
            # Unpickling copies a dtype, and writers compare the usual ones by identity.
            dtype = np.dtype(spec[0].str) if is_number_type(spec[0]) else spec[0]
            self.fields.append(((rows, *spec[1]), dtype, self.nbytes))
            self.nbytes += -(-rows * math.prod(spec[1]) * dtype.itemsize // ALIGN) * ALIGN

    def columns(self, memory: Any) -> list[Array | None]:
        return [field and np.ndarray(field[0], field[1], memory, field[2]) for field in self.fields]

    @functools.cached_property
    def description(self) -> bytes:
        """Describes a batch in which every row met the prediction."""
        return describe_fields(self.signature, [field for field in self.fields if field])


class Layouts:
    """One worker's proposals and parsed layouts. Both are cached, since they seldom change."""

    def __init__(self, padding: Padding) -> None:
        self._padding = padding
        self.propose = functools.lru_cache(64)(self._encode)
        self.parse = functools.lru_cache(64)(Layout)

    def _encode(self, signature: tuple[Any, ...], specs: tuple[Spec, ...]) -> bytes:
        paths = leaf_paths(list(signature))
        kept = [self._keep(path, spec) for path, spec in zip(paths, specs, strict=True)]
        return pickle.dumps((list(signature), kept))

    def _keep(self, path: Path, spec: Spec) -> Spec:
        if spec is None or self._padding.lists(path):
            return None
        dtype, shape = spec
        small = shape and dtype.itemsize * math.prod(shape) < _SMALL_ROW_BYTES
        return None if small and self._padding.rule(path) else spec
