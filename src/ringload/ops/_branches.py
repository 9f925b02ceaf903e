"""Ops that hold other ops: one of several, or several side by side."""

import bisect
import itertools
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ringload._core._field_op import Key
from ringload._core._op import (
    AnyOp,
    Compose,
    Op,
    Step,
    flat_ops,
    is_pure,
    placed,
    returned,
)
from ringload._core._upstream import Upstream
from ringload._native.rows import Rng
from ringload._native.samples import default_key, get_field, realize, set_field
from ringload.ops._arguments import as_numbers
from ringload.ops._cache import Cache


class _Branching(Op):
    _chains: tuple[tuple[AnyOp, ...], ...]

    def _adopt(self, branches: Iterable[Any]) -> None:
        """Check the branches, each of which is an op or a list of them."""
        chains = tuple(flat_ops(self._name_in_stats(), branch) for branch in branches)
        if any(isinstance(op, Cache) for chain in chains for op in chain):
            raise ValueError(f"Cache cannot be inside {self._name_in_stats()}. Put it before.")
        vars(self).update(_chains=chains)

    @property
    def pure(self) -> bool:  # type: ignore[override]
        return all(is_pure(op) for chain in self._chains for op in chain)

    def _lends_arrays(self) -> bool:
        return any(isinstance(op, Op) and op._lends_arrays() for ops in self._chains for op in ops)

    def make_step(self) -> Step:
        return self._make_loader_step(True)

    def _check_earlier_ops(
        self, earlier: Sequence[AnyOp], own_source: bool, iterable: bool
    ) -> None:
        for chain in self._chains:
            for number, op in enumerate(chain):
                if isinstance(op, Op):
                    op._check_earlier_ops((*earlier, *chain[:number]), own_source, iterable)


@dataclass(frozen=True)
class RandomChoice(_Branching):
    """Applies one op that is chosen at random from several.

    In a loader's `ops` it chooses for each sample. In `batch_ops` it chooses for each batch.

    Args:
        transforms: The choices. Each is an op or a list of ops.
        p: The relative weight of each choice. By default the weights are equal.
    """

    transforms: Sequence[Any]
    p: Sequence[float] | None = None

    _wants_upstream = True

    def __post_init__(self) -> None:
        if not isinstance(self.transforms, Sequence) or not self.transforms:
            raise TypeError("RandomChoice needs a list of ops to choose from.")
        object.__setattr__(self, "transforms", tuple(self.transforms))
        self._adopt(self.transforms)
        weights = (1.0,) * len(self._chains) if self.p is None else as_numbers(self.p)
        if len(weights) != len(self._chains) or min(weights) < 0 or not any(weights):
            raise ValueError(
                f"p must be {len(self._chains)} weights, none negative and not all 0, "
                f"not {self.p!r}."
            )
        object.__setattr__(self, "p", weights)

    def _chooser(self) -> Callable[[Rng], int]:
        *limits, total = itertools.accumulate(self.p or ())
        return lambda rng: bisect.bisect(limits, rng.uniform(0, total))

    def _make_loader_step(self, shared: bool) -> Step:
        choose = self._chooser()
        steps = [_after_deferred(ops, shared, self._upstream) for ops in self._chains]
        return lambda sample, rng: steps[choose(rng)](sample, rng)

    def _moved_by_name(self) -> tuple[Any, ...]:
        inner = (op for chain in self._chains for op in chain if isinstance(op, Op))
        return tuple(key for op in inner for key in op._moved_by_name())

    def __call__(self, sample: Any) -> Any:
        """Apply one choice to a sample or a batch, drawing from the `random` module."""
        for op in self._chains[self._chooser()(Rng(random.getrandbits(64)))]:
            sample = returned(op(sample))
        return sample


@dataclass(frozen=True)
class Views(_Branching):
    """Replaces a field with several views of it, each made by its own list of ops.

    The field is computed once, so an image is decoded once. In a dict the views become fields. In
    any other sample, a dict of the views takes the field's place.

    Args:
        views: A dict from each view's name to its ops. The ops get the field's value rather than
            the sample, and each view makes its own random draws.
        key: The field to replace. The default is the image.
    """

    views: Mapping[str, Any]
    _: KW_ONLY
    key: Key = None

    def __post_init__(self) -> None:
        if not isinstance(self.views, Mapping) or not self.views:
            raise TypeError('Views needs names with lists of ops, as in {"a": [...], "b": [...]}.')
        if not isinstance(self.key, str | int | None):
            raise TypeError(f"Views takes one key, not {self.key!r}. Use one Views for each.")
        self._adopt(self.views.values())
        object.__setattr__(self, "views", dict(zip(self.views, self._chains, strict=True)))

    def __hash__(self) -> int:
        return hash((frozenset(self.views), self.key))

    def draws_randomly(self) -> bool:
        return any(isinstance(op, Op) and op.draws_randomly() for ops in self._chains for op in ops)

    def _make_loader_step(self, shared: bool) -> Step:
        steps = {name: Compose(ops)._make_loader_step(True) for name, ops in self.views.items()}

        def step(sample: Any, rng: Rng) -> Any:
            value = realize(get_field(sample, self.key), False)
            views = {name: make(value, Rng(rng.bits())) for name, make in steps.items()}
            if not isinstance(sample, Mapping):
                return set_field(sample, self.key, views)
            consumed = default_key(sample) if self.key is None else self.key
            others = {name: field for name, field in sample.items() if name != consumed}
            if taken := others.keys() & views.keys():
                raise ValueError(f"The sample has a field {min(taken)!r} already. Rename the view.")
            return views | others

        return step


def _after_deferred(ops: Sequence[AnyOp], shared: bool, upstream: Upstream) -> Step:
    """The ops as one step, for a sample that may hold deferred arrays."""
    run = placed(Compose(ops), upstream)._make_loader_step(shared)
    if shared or not ops or isinstance(ops[0], Op):
        return run
    return lambda sample, rng: run(realize(sample, False), rng)
