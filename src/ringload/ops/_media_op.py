"""What the ops for video and audio have in common."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ringload._core._field_op import Edit, FieldOp, Key
from ringload._core._op import Step
from ringload._native.leaves import Array
from ringload._native.rows import Rng
from ringload._native.samples import get_field, set_field


@dataclass(frozen=True)
class MediaOp(FieldOp):
    """In a dict, its default is the first of `_fields` that the sample has.

    "image" is among them because a `ListFile` gives any file that name.
    """

    pure = _takes_deferred = True
    _fields: ClassVar[tuple[str, ...]] = ("audio", "video", "image")

    def _key_in(self, sample: Any, key: Key) -> Key:
        if key is not None or not isinstance(sample, Mapping):
            return key
        return next((name for name in self._fields if name in sample), self._fields[0])

    def _on_fields(self, edit: Edit) -> Step:
        pairs = self._key_pairs()

        def step(sample: Any, rng: Rng) -> Any:
            for given, out in pairs:
                key = self._key_in(sample, given)
                value = edit(get_field(sample, key), rng)
                sample = set_field(sample, key if out is None else out, value)
            return sample

        return step


@dataclass(frozen=True)
class MediaDecoder(MediaOp):
    """It reads one file, and may read and write further fields."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self._key_pairs()) > 1:
            raise ValueError(f"{self._name_in_stats()} takes one key. Use one op for each file.")

    def _decoded_fields(self) -> tuple[Any, ...]:
        key = self._key_pairs()[0][0]
        return self._fields if key is None else (key,)

    def _decode(self, sample: Any, key: Key, out: Key, rng: Rng) -> Any:
        """Returns the sample with the decoded file in field `out`."""
        raise NotImplementedError

    def make_step(self) -> Step:
        ((given, out),) = self._key_pairs()

        def step(sample: Any, rng: Rng) -> Any:
            key = self._key_in(sample, given)
            return self._decode(sample, key, key if out is None else out, rng)

        return step


def times_in(sample: Any, key: Key) -> Array:
    """The seconds in a field."""
    given = get_field(sample, key)
    times = np.asarray(given)
    if (
        times.dtype.kind not in "iuf"
        or not (times.size and np.isfinite(times).all())
        or times.min() < 0
    ):
        raise ValueError(
            f"Field {key!r} must hold seconds from the start of the file, and it has {given!r:.80}."
        )
    return times.astype(np.float64)
