"""Turns the columns that a source has read at once into the batch that its samples would give."""

import contextlib
from typing import Any

import numpy as np

from ringload._collate._batch import Extras, Misfit, add_extra, field_of, with_extras
from ringload._collate._padding import Padding, Path, field_name
from ringload._core._columns import Ragged, Texts, listed
from ringload._native.claims import Claim
from ringload._native.leaves import as_column_value
from ringload._native.samples import flatten

_USUAL = frozenset(map(np.dtype, "?bBhilfd"))


class _NeedsRows(Exception):
    """A list holds containers, whose own fields are collated."""


class WholeBatch:
    """With `for_ops`, lists are made here. Otherwise the trainer makes them, as it must anyway."""

    def __init__(self, claim: Claim, padding: Padding, for_ops: bool) -> None:
        self._claim, self._padding, self._for_ops = claim, padding, for_ops
        self._paths: list[Path] = []
        self._extras: Extras = {}

    def of(self, columns: Any) -> Any:
        """None if it takes the samples one by one, as it does to say what is wrong with them."""
        with contextlib.suppress(_NeedsRows, Misfit, LookupError, ValueError):
            batch = self._node(columns, ())
            self._padding.check(self._paths)
            return with_extras(batch, self._extras, self._paths)
        return None

    def _node(self, node: Any, path: Path) -> Any:
        if type(node) is dict:
            return {key: self._node(value, (*path, key)) for key, value in node.items()}
        is_column = getattr(node, "ndim", 0) or isinstance(node, list | Ragged | Texts)
        if not is_column or len(node) != self._claim.rows:
            raise TypeError(
                f"Field {field_name(path)} must be an array, a list or a Ragged with "
                f"{self._claim.rows:,} rows."
            )
        self._paths.append(path)
        if type(node) is np.ndarray and (node.dtype in _USUAL or as_column_value(node) is node):
            rule = self._padding.rule(path) if node.ndim > 1 else None
            if not self._padding.lists(path) and (rule is None or rule._only_fills()):
                return node
        elif isinstance(node, Ragged) and not self._padding.lists(path):
            return self._stacked(node, path)
        elif isinstance(node, Ragged | Texts):
            return listed(node) if self._for_ops else node
        return field_of(self._claim, [*map(_as_leaf, node)], path, self._padding, self._extras)

    def _stacked(self, column: Ragged, path: Path) -> Any:
        values, lengths = column.values, np.diff(column.ends, prepend=0)
        rule, shape = self._padding.rule(path), (int(lengths.max()), *values.shape[1:])
        if rule is None and len(values) == len(lengths) * shape[0] > 0:
            return values.reshape(len(lengths), *shape)
        if rule is None or rule.shapes is not None or rule._shape([shape])[1:] != shape[1:]:
            return field_of(self._claim, listed(column), path, self._padding, self._extras)
        padded = self._claim.allocate((len(lengths), *rule._shape([shape])), values.dtype)
        padded[...] = rule._filler(values.dtype, field_name(path))
        padded[np.arange(padded.shape[1]) < lengths[:, None]] = values
        if rule.lengths is not None:
            add_extra(self._extras, rule.lengths, lengths)
        return padded


def _as_leaf(value: Any) -> Any:
    """As it would come out of the slot."""
    signature: list[Any] = []
    leaves: list[Any] = []
    flatten(value, signature, leaves)
    if signature != [None]:
        raise _NeedsRows
    return leaves[0] if (array := as_column_value(leaves[0])) is None else array
