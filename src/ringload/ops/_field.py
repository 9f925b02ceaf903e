"""What the ops that work on fields of a sample have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ringload._core._op import Op, Step
from ringload._native.rows import Rng
from ringload._native.samples import FieldStep

Key = str | int | None
Keys = Key | tuple[Key, ...] | list[Any]
Edit = Callable[[Any, Rng], Any]


@dataclass(frozen=True, kw_only=True)
class FieldOp(Op):
    key: Keys = None
    out: Keys = None

    def __post_init__(self) -> None:
        for name in ("key", "out"):
            if isinstance(getattr(self, name), list):
                self._set(name, tuple(getattr(self, name)))
        if not as_tuple(self.key) or (
            self.out is not None and len(as_tuple(self.out)) != len(as_tuple(self.key))
        ):
            raise ValueError(f"{self._name()} needs at least one key, and one out= for each.")

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _fields(self) -> list[tuple[Key, Key]]:
        """Each key with its `out`, which is None if the result replaces the input."""
        keys = as_tuple(self.key)
        outs = (None,) * len(keys) if self.out is None else as_tuple(self.out)
        return list(zip(keys, outs, strict=True))

    def _editor(self, shared: bool) -> Edit:
        """The function from a field's value to its new one."""
        raise NotImplementedError

    def _step(self, shared: bool) -> Step:
        return self._on_fields(self._editor(shared))

    def _on_fields(self, edit: Edit) -> Step:
        steps: list[Step] = [FieldStep(edit, *field) for field in self._fields()]

        def each(sample: Any, rng: Rng) -> Any:
            for step in steps:
                sample = step(sample, rng)
            return sample

        return steps[0] if len(steps) == 1 else each


def as_tuple(keys: Any) -> tuple[Any, ...]:
    return keys if isinstance(keys, tuple) else (keys,)
