"""The protocol of an op, and how plain functions are adapted to it."""

import copy
import functools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ringload._core._targets import Declaration
from ringload._core._upstream import Upstream
from ringload._native.blobs import BlobStore
from ringload._native.rows import Rng
from ringload._native.samples import realize

Step = Callable[[Any, Rng], Any]
AnyOp = Callable[[Any], Any]
"""An `Op`, or a function from a sample to a sample."""


class Op:
    """The base class for an op on a whole sample, which runs without a copy of its arrays.

    A subclass defines `make_step`. The step must not write to an array that it is given. The op's
    row in `stats()` has the name of its class.
    """

    pure = False
    """Set it to promise that the op draws only from its `Rng`, uses no library with a thread pool,
    and returns no array that it keeps. The loader then saves seeding, limiting and copying."""

    changes_count = False
    """Set it if the step returns an iterable of samples, which may be empty, in place of one."""

    _only_drops = False
    """It changes the count, and returns its sample or nothing."""
    _takes_deferred = False
    """It knows what to do with an array that is not computed yet, and changes no container."""
    _keeps_samples = False
    """It stores what it returns under the key of the source's sample."""
    _recall_sample: Callable[[Any], Any] | None = None
    """If set, it may give for a source's key what this op would return, and otherwise None."""

    _wants_upstream = False
    """If set, its step is made by a copy of it that has `_upstream`."""
    _upstream = Upstream()

    def _declaration(self) -> Declaration | None:
        """Which fields follow the image from here on, if it says so."""
        return None

    def _moved_by_name(self) -> tuple[Any, ...]:
        """The fields that it moves because its arguments name them."""
        return ()

    def _batch_defaults(self) -> dict[str, Any]:
        """How fields are batched that `pad_value` does not cover, with "" for all.

        A value is None for a list, or else the options of a `Pad`.
        """
        return {}

    def _holds_sample(self, key: Any) -> bool:
        """Whether `_recall_sample` would give one."""
        return False

    def make_step(self) -> Step:
        """Return the function `step(sample, rng)`, which gives the new sample.

        `rng` is an `Rng`, and the new sample may hold a `DeferredArray`. A loader calls this method
        once in each worker. Calling the op directly calls it for every sample.
        """
        raise NotImplementedError(f"{type(self).__name__} must define make_step.")

    def draws_randomly(self) -> bool:
        """Return False if a sample always gives the same result, so that `Cache` may follow."""
        return True

    def __call__(self, sample: Any) -> Any:
        """Apply the op to one sample, drawing from the `random` module if it is random.

        An op that changes the count returns a list.
        """
        rng = Rng(random.getrandbits(64))
        if self.changes_count:
            return [realize(each, False) for each in self._make_count_step(True, True)(sample, rng)]
        return realize(self._make_loader_step(True)(sample, rng), False)

    def _make_count_step(self, deferred: bool, shared: bool) -> Step:
        """In place of the next, if it changes the count. `deferred` arrays may be among them."""
        return self._make_loader_step(shared)

    def _make_loader_step(self, shared: bool) -> Step:
        """The step as the loader runs it. With `shared`, the arrays may belong to the source."""
        step = checked_function(self.make_step(), f"{type(self).__name__}.make_step")
        if self._takes_deferred:
            return step
        return lambda sample, rng: returned(step(realize(sample, False), rng))

    def _lends_arrays(self) -> bool:
        """Whether its result may hold arrays that it goes on using."""
        return not self.pure

    def _decoded_fields(self) -> tuple[Any, ...]:
        """The fields of a dict in which it needs encoded bytes."""
        return ()

    def _check_earlier_ops(
        self, earlier: Sequence[AnyOp], own_source: bool, iterable: bool
    ) -> None:
        """Raise if the op cannot follow these, on a source that is user code or an iterable."""

    def _blob_store_bytes(self) -> int:
        """Called once in the trainer. Returns the bytes of blob store that it wants, or 0."""
        return 0

    def _bound_to_worker(self, store: BlobStore | None, identify: Callable[[Any], bytes]) -> "Op":
        """The op that a worker runs. `identify` tells a source's samples apart by their keys."""
        return self

    def _make_device_step(self) -> Callable[[Any], Any]:
        """The op as a function on a delivered batch, in any framework."""
        raise TypeError(
            f"{self._name_in_stats()} cannot be a device op. Move it to the list of ops."
        )

    def _name_in_stats(self) -> str:
        return type(self).__name__


@dataclass(frozen=True)
class Compose(Op):
    """Joins several ops into one op.

    Call it on a sample to run the ops without a loader. They are fused just as in a loader.

    Args:
        ops: The ops to apply, in order.
    """

    ops: Sequence[AnyOp]

    _wants_upstream = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "ops", flat_ops("Compose", self.ops))

    def make_step(self) -> Step:
        return self._make_loader_step(True)

    def _make_loader_step(self, shared: bool) -> Step:
        steps = compile_ops(self.ops, shared, self._upstream)

        def run(sample: Any, rng: Rng) -> Any:
            for step in steps:
                sample = step(sample, Rng(rng.bits()))
            return sample

        return run


def flat_ops(argument: str, given: Any) -> tuple[AnyOp, ...]:
    """Check a list of ops, or a single one, and replace each Compose with its parts."""
    flat: list[AnyOp] = []
    for op in (given,) if callable(given) else given:
        if isinstance(op, type) and issubclass(op, Op):
            raise TypeError(f"{argument} has the class {op.__name__}. Add () to make an op.")
        if not callable(op):
            raise TypeError(f"{argument} must hold functions, and {op!r} is not one.")
        flat += op.ops if isinstance(op, Compose) else [op]
    return tuple(flat)


def name_of(function: object) -> str:
    if isinstance(function, Op):
        return function._name_in_stats()
    if isinstance(function, functools.partial):
        return name_of(function.func)
    return str(getattr(function, "__name__", type(function).__name__))


def is_pure(op: AnyOp) -> bool:
    return isinstance(op, Op) and op.pure


def changes_count(op: AnyOp) -> bool:
    return isinstance(op, Op) and op.changes_count


def refuse_count_changes(where: str, ops: Sequence[AnyOp]) -> None:
    for op in filter(changes_count, ops):
        raise TypeError(
            f"{name_of(op)} changes the number of samples, so it cannot be in {where}. "
            "Put it in the list of ops of a Loader or a Pipeline."
        )


def checked_function(function: Step, maker: str) -> Step:
    if not callable(function):
        raise TypeError(f"{maker} must return a function, and has returned {function!r}.")
    return function


def returned(result: Any) -> Any:
    if result is None:
        raise TypeError("It returned None. Return the value, also after changing it in place.")
    return result


def placed(op: Op, upstream: Upstream) -> Op:
    """The op that makes the step for this place."""
    if op._wants_upstream:
        op = copy.copy(op)
        vars(op)["_upstream"] = upstream
    return op


def compile_ops(ops: Sequence[AnyOp], shared: bool, upstream: Upstream) -> list[Step]:
    """The steps of ops inside another op."""
    refuse_count_changes("another op", ops)
    return compile_route(ops, False, shared, {}, upstream)


def compile_route(
    ops: Sequence[AnyOp],
    deferred: bool,
    shared: bool,
    made: dict[tuple[int, int, bool], Step],
    upstream: Upstream,
) -> list[Step]:
    """One step for each op. User code gets computed arrays that it is free to change.

    Routes that end in the same ops share their steps through `made`.
    """
    steps: list[Step] = []
    named = upstream.named.union(*(op._moved_by_name() for op in ops if isinstance(op, Op)))
    upstream = upstream._replace(named=named)
    for number, op in enumerate(ops):
        targets, others, _ = upstream
        if not isinstance(op, Op):
            steps.append(_adapt(op, deferred, shared))
            deferred = shared = False
            upstream = Upstream(targets, others and others.after(steps[-1], None), named)
            continue
        if op.changes_count:
            steps.append(op._make_count_step(deferred, shared))
        else:
            if (key := (id(op), len(ops) - number, shared)) not in made or op._wants_upstream:
                made[key] = placed(op, upstream)._make_loader_step(shared)
            steps.append(made[key])
        deferred, shared = deferred or not op._only_drops, shared or op._lends_arrays()
        others = None if op.changes_count else others and others.after(steps[-1], op._recall_sample)
        upstream = Upstream(op._declaration() or targets, others, named)
    return steps


def _adapt(function: AnyOp, deferred: bool, shared: bool) -> Step:
    if deferred or shared:
        return lambda sample, _: returned(function(realize(sample, shared)))
    return lambda sample, _: returned(function(sample))
