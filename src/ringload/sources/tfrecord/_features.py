"""The features of an Example: as the user declares them, or as the first records suggest."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ringload._native import records


@dataclass(frozen=True, repr=False, eq=False)
class Feature:
    """Describes one feature of a TFRecord example, for the `features` of `TFRecords`.

    Args:
        shape: The shape of the field in a sample. The first size may be None, for any length from 0
            up. With `sequence`, `(None, None)` allows steps of different lengths.
        dtype: An integer type or bool for an int64 list, a float type for a float list, and `bytes`
            or `str` for a bytes list. A value that does not fit is an error.
        default: The value of a missing feature. It does not replace an empty list.
        name: The feature's name in the file, if that differs from the field's name.
        raw: The feature is a bytes list that holds the array's little-endian bytes.
        sequence: The feature is a feature list of a SequenceExample. Its steps are the first axis.
    """

    shape: Any = ()
    dtype: Any = "float32"
    default: Any = None
    _: KW_ONLY
    name: str | None = None
    raw: bool = False
    sequence: bool = False

    def __post_init__(self) -> None:
        given = self.shape if isinstance(self.shape, tuple | list) else (self.shape,)
        shape: tuple[Any, ...] = tuple(
            None if size is None or size == -1 else int(size) for size in given
        )
        fixed = shape[2 if self.sequence and shape == (None, None) else shape[:1] == (None,) :]
        if not all(size and size > 0 for size in fixed) or (self.sequence and not shape):
            raise ValueError(f"Only the first size of a shape may be None, and none 0: {given}.")
        strings = {"bytes": bytes, "string": bytes, "str": str, bytes: bytes, str: str}
        name = getattr(self.dtype, "name", self.dtype)
        dtype = strings.get(name) or np.dtype(name)
        if getattr(dtype, "kind", "b") not in "biuf" or (self.raw and dtype in (bytes, str)):
            raise ValueError(f"dtype must be a number type, bytes or str, not {self.dtype!r}.")
        default = self.default
        if default is not None and shape == (None, None):
            raise ValueError(
                "With the shape (None, None), a missing feature is empty. Drop default=."
            )
        if default is not None and isinstance(dtype, np.dtype):
            default = np.array(default, dtype)
            if None in shape:
                default = default.reshape(-1, *shape[1:])
            else:
                default = (
                    np.full(shape, default) if default.size == 1 and shape else default
                ).reshape(shape)
        for field, value in (("shape", shape), ("dtype", dtype), ("default", default)):
            object.__setattr__(self, field, value)

    def __repr__(self) -> str:
        dtype = self.dtype.__name__ if isinstance(self.dtype, type) else f'"{self.dtype}"'
        options = {"name": self.name, "raw": self.raw or None, "sequence": self.sequence or None}
        parts = [str(self.shape), dtype]
        parts += (f"{key}={value!r}" for key, value in options.items() if value is not None)
        if self.default is not None:
            parts.append(f"default={np.asarray(self.default, object).tolist()!r}")
        return f"Feature({', '.join(parts)})"

    def _field(self, key: str) -> records.Field:
        name = key if self.name is None else self.name
        return records.Field(name, self.shape, self.dtype, self.default, self.raw, self.sequence)


class Survey:
    """The kinds and lengths that the features of some records have."""

    def __init__(self) -> None:
        self.records = 0
        self._kinds: dict[tuple[str, bool], str] = {}
        self._lengths: dict[tuple[str, bool], set[int]] = {}
        self._seen: dict[tuple[str, bool], int] = {}

    def add(self, record: bytes | memoryview) -> None:
        self.records += 1
        for key, steps in records.survey(record).items():
            self._seen[key] = self._seen.get(key, 0) + 1
            self._lengths.setdefault(key, set()).update(count for _, count in steps)
            for kind, _ in steps:
                if kind:
                    self._kinds[key] = kind

    def features(self) -> dict[str, Feature]:
        found = {}
        # Feature lists come last, so that it is they that yield a name.
        for (name, sequence), lengths in sorted(self._lengths.items(), key=lambda i: i[0][::-1]):
            constant = len(lengths) == 1 and 0 not in lengths
            constant &= sequence or self._seen[name, sequence] == self.records
            shape = (None,) if not constant else () if lengths == {1} else tuple(lengths)
            key = name
            while key in found:
                key += "_sequence"
            found[key] = Feature(
                (None, *shape) if sequence else shape,
                self._kinds.get((name, sequence), "float32"),
                name=None if key == name else name,
                sequence=sequence,
            )
        return dict(sorted(found.items()))
