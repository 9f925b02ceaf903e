"""What the core needs from an op, and how plain callables are adapted to that."""

import functools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ringload._native.blobs import BlobStore
from ringload._native.rows import Rng
from ringload._native.samples import realize

Step = Callable[[Any, Rng], Any]


class Op:
    """A built-in op. It may leave deferred arrays in a sample, and never writes to its input."""

    _runs_user_code = False
    _recall: Callable[[Any], Any] | None = None
    """If set, it may give for a source's key what this op would return, and otherwise None."""

    def _is_random(self) -> bool:
        return hasattr(self, "p")

    def _check_place(self, earlier: Sequence[Any], own_source: bool, stream: bool) -> None:
        """Raise if the op cannot follow these in a loader."""

    def _prepare(self) -> int:
        """Called once in the trainer. Returns the bytes of blob store that it wants, or 0."""
        return 0

    def _in_worker(self, store: BlobStore | None, identify: Callable[[Any], bytes]) -> "Op":
        """The op that a worker runs. `identify` tells a source's samples apart by their keys."""
        return self

    def _step(self, shared: bool) -> Step:
        """The op as a function. With `shared`, the sample's arrays may belong to the source."""
        raise NotImplementedError

    def _on_batch(self) -> Callable[[Any], Any]:
        """The op as a function on a delivered batch, in any framework."""
        raise TypeError(f"{self._name()} cannot be a device op. Move it to the list of ops.")

    def _name(self) -> str:
        return type(self).__name__

    def __call__(self, sample: Any) -> Any:
        """Apply the op to one sample, drawing from the `random` module if it is random."""
        return realize(self._step(True)(sample, Rng(random.getrandbits(64))), False)


@dataclass(frozen=True)
class Compose(Op):
    """Several ops as one. Call it to run a single sample through them, fused as in a loader."""

    ops: Sequence[Callable[[Any], Any]]

    def __post_init__(self) -> None:
        object.__setattr__(self, "ops", flat_ops("Compose", self.ops))

    def _step(self, shared: bool) -> Step:
        steps = compile_ops(self.ops, shared)

        def run(sample: Any, rng: Rng) -> Any:
            for step in steps:
                sample = step(sample, Rng(rng.bits()))
            return sample

        return run


def flat_ops(argument: str, given: Any) -> tuple[Any, ...]:
    """Check a list of ops, or a single one, and replace each Compose with its parts."""
    flat: list[Any] = []
    for op in (given,) if callable(given) else given:
        if isinstance(op, type) and issubclass(op, Op):
            raise TypeError(f"{argument} has the class {op.__name__}. Add () to make an op.")
        if not callable(op):
            raise TypeError(f"{argument} must hold functions, and {op!r} is not one.")
        flat += op.ops if isinstance(op, Compose) else [op]
    return tuple(flat)


def name_of(function: Any) -> str:
    if isinstance(function, Op):
        return function._name()
    if isinstance(function, functools.partial):
        return name_of(function.func)
    return str(getattr(function, "__name__", type(function).__name__))


def runs_user_code(op: Any) -> bool:
    return not isinstance(op, Op) or op._runs_user_code


def returned(result: Any) -> Any:
    if result is None:
        raise TypeError("It returned None. Return the value, also after changing it in place.")
    return result


def compile_ops(ops: Sequence[Any], shared: bool) -> list[Step]:
    """One step for each op. User code gets computed arrays that it is free to change."""
    steps: list[Step] = []
    deferred = False
    for op in ops:
        if isinstance(op, Op):
            steps.append(op._step(shared))
            deferred = True
        else:
            steps.append(_adapt(op, deferred, shared))
            deferred = shared = False
    return steps


def _adapt(function: Callable[[Any], Any], deferred: bool, shared: bool) -> Step:
    if deferred or shared:
        return lambda sample, _: returned(function(realize(sample, shared)))
    return lambda sample, _: returned(function(sample))
