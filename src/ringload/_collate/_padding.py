"""The `pad_value` argument: which fields are padded, and how."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ringload._core._columns import dotted
from ringload._native.leaves import RAW_BFLOAT16, Array, extra_type_name

Path = tuple[Any, ...]


@dataclass(frozen=True)
class Pad:
    """Says how arrays of different shapes are padded into a batch.

    Pass it as a loader's `pad_value`, either for all fields or in a dict by field name::

        Loader(source, batch_size=8, pad_value={"tokens": Pad(0, multiple=8, lengths="length")})

    Args:
        value: The number that fills the padding.
        multiple: Round the padded size of a sample's first axis up to a multiple of this. A tuple
            has a number for each leading axis.
        lengths: The name of a new field for each sample's length before padding: int64 of shape
            (batch,).
        shapes: The name of a new field for each sample's shape before padding: int64 of shape
            (batch, ndim).
    """

    value: float = 0
    _: KW_ONLY
    multiple: int | tuple[int, ...] = 1
    lengths: str | int | None = None
    shapes: str | int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.value, int | float | np.number | np.bool_):
            raise TypeError(f"A pad value must be a number, not {self.value!r}.")
        if not all(isinstance(step, int) and step > 0 for step in self._multiples):
            raise ValueError(f"multiple must be one or more positive integers: {self.multiple!r}.")

    @property
    def _multiples(self) -> Sequence[int]:
        return self.multiple if isinstance(self.multiple, Sequence) else (self.multiple,)

    def _only_fills(self) -> bool:
        """Whether it leaves rows of one shape as they are, and adds no field."""
        return self.multiple == 1 and self.lengths is None and self.shapes is None

    def _shape(self, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
        sizes = [max(axis) for axis in zip(*shapes, strict=True)]
        for axis, step in enumerate(self._multiples[: len(sizes)]):
            sizes[axis] = -(-sizes[axis] // step) * step
        return tuple(sizes)

    def _filler(self, dtype: np.dtype[Any], field: str) -> Array:
        if dtype == RAW_BFLOAT16:
            return (np.array([self.value], np.float32).view(np.uint32) >> 16).astype(dtype)
        if dtype.names and extra_type_name(dtype) and self.value:
            raise ValueError(
                f"Field {field} is {dtype.names[0]}, which can only be padded with 0. "
                "Give each field its own value in a dict, or convert the field in an op."
            )
        if dtype.kind in "biu":
            limits = np.iinfo(dtype) if dtype.kind != "b" else None
            low, high = (limits.min, limits.max) if limits else (0, 1)
            if not (low <= self.value <= high and self.value == math.floor(self.value)):
                raise ValueError(
                    f"Field {field} is {dtype}, which cannot hold the pad value {self.value}. "
                    "Give each field its own in a dict, or convert the field in an op."
                )
        return np.array(self.value, dtype)


class Padding:
    """Looks up the rule for a field. A name also covers the fields nested below it."""

    def __init__(self, pad_value: Any, defaults: Mapping[str, Any], numeric: Sequence[str]) -> None:
        """`defaults` hold where `pad_value` says nothing, as `Op._batch_defaults` gives them.

        The `numeric` fields must not become lists because their rows happen to be None.
        """
        self._numeric = frozenset(numeric)
        named = pad_value if isinstance(pad_value, Mapping) else {}
        self._named = {
            str(name): None if rule is None else _as_pad(rule) for name, rule in named.items()
        }
        self._all = None if pad_value is None or named is pad_value else _as_pad(pad_value)
        self._declared = set(self._named)
        if self._all is None:
            given = {name: None if how is None else Pad(**how) for name, how in defaults.items()}
            self._named = given | self._named
        rules = [self._all, *self._named.values()]
        self.always_acts = any(rule and not rule._only_fills() for rule in rules)

    def _name(self, path: Path) -> str | None:
        if not self._named:
            return None
        names = (dotted(path[:end]) for end in range(len(path), -1, -1))
        return next((name for name in names if name in self._named), None)

    def lists(self, path: Path) -> bool:
        name = self._name(path)
        return name is not None and self._named[name] is None

    def is_numeric(self, path: Path) -> bool:
        """Unless the user has asked for its values as a list."""
        if not self._numeric or dotted(path) not in self._numeric:
            return False
        return not (self.lists(path) and self._name(path) in self._declared)

    def rule(self, path: Path) -> Pad | None:
        name = self._name(path)
        return self._all if name is None else self._named[name]

    def check(self, paths: Sequence[Path]) -> None:
        if not self._declared:
            return
        known = {dotted(path[:end]) for path in paths for end in range(1, len(path) + 1)}
        for name in self._declared - known:
            fields = ", ".join(map(field_name, paths))
            raise LookupError(
                f"pad_value names the field {name!r}, but the sample has only {fields}. "
                "Use one of these, or one value for all fields."
            )


def _as_pad(rule: Any) -> Pad:
    return rule if isinstance(rule, Pad) else Pad(rule)


def field_name(path: Path) -> str:
    return repr(path[0] if len(path) == 1 else dotted(path)) if path else "(the whole sample)"
