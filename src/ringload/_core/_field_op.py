"""The protocol of an op that works on fields of a sample."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ringload._core._op import Op, Step, checked_function, returned
from ringload._native.rows import Rng
from ringload._native.samples import FieldStep, realize

Key = str | int | None
Keys = Key | tuple[Key, ...] | list[Any]
Edit = Callable[[Any, Rng], Any]


@dataclass(frozen=True, kw_only=True)
class FieldOp(Op):
    """The base class for an op that replaces the value of one field.

    A subclass is a frozen dataclass whose fields are its arguments, and it defines `make_edit`. If
    it has a `__post_init__`, that must call `super().__post_init__()`.

    Args:
        key: The field to read, or several fields. The default is "image" or else "video" of a dict,
            item 0 of a tuple, or a bare array.
        out: The field to write, one for each key. By default the result replaces the input.
    """

    key: Keys = None
    out: Keys = None

    def __post_init__(self) -> None:
        for name in ("key", "out"):
            if isinstance(getattr(self, name), list):
                self._set_argument(name, tuple(getattr(self, name)))
        if not as_tuple(self.key) or (
            self.out is not None and len(as_tuple(self.out)) != len(as_tuple(self.key))
        ):
            raise ValueError(
                f"{self._name_in_stats()} needs at least one key, and one out= for each."
            )

    def _set_argument(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _key_pairs(self) -> list[tuple[Key, Key]]:
        """Each key with its `out`, which is None if the result replaces the input."""
        keys = as_tuple(self.key)
        outs = (None,) * len(keys) if self.out is None else as_tuple(self.out)
        return list(zip(keys, outs, strict=True))

    def make_edit(self) -> Edit:
        """Return the function `edit(value, rng)`, which gives the field's new value.

        Called once in each worker. `rng` is an `Rng`. The function must not write to `value`, and
        it may return a `DeferredArray`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define make_edit.")

    def make_step(self) -> Step:
        edit = checked_function(self.make_edit(), f"{type(self).__name__}.make_edit")
        if self._takes_deferred:
            return self._on_fields(edit)
        return self._on_fields(lambda value, rng: returned(edit(realize(value, False), rng)))

    def _make_loader_step(self, shared: bool) -> Step:
        # Unless `make_step` is another, the fields that it leaves alone need not be computed.
        only_edits = type(self).make_step is FieldOp.make_step
        return self.make_step() if only_edits else super()._make_loader_step(shared)

    def _on_fields(self, edit: Edit) -> Step:
        steps: list[Step] = [FieldStep(edit, *field) for field in self._key_pairs()]

        def each(sample: Any, rng: Rng) -> Any:
            for step in steps:
                sample = step(sample, rng)
            return sample

        return steps[0] if len(steps) == 1 else each


def as_tuple(keys: Any) -> tuple[Any, ...]:
    return keys if isinstance(keys, tuple) else (keys,)
