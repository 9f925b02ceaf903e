"""Sources that are made of other sources."""

import math
from collections.abc import Iterable
from typing import Any

from ringload._core._op import AnyOp, flat_ops


class Pipeline:
    """The samples of `source` after `ops`: a part of a `Mix` that has steps of its own.

    The loader's ops follow these. Only a `Loader` can read it.
    """

    def __init__(self, source: Any, ops: Iterable[AnyOp] | AnyOp) -> None:
        self.source, self.ops = source, flat_ops("Pipeline", ops)


class Mix:
    """Blends sources of any kind, other mixes too. Only a `Loader` can read it.

    The parts take turns in a fixed pattern, so every stretch of the data has their weights.
    `shuffle=True` shuffles each part within itself.

    Args:
        sources: Their samples must have the same fields by the time that they are batched.
        weights: The parts' shares of the samples, in any unit. By default they are equal. A part
            with the weight 0 is left out. If all parts end in `Pack`, they are shares of tokens.
        stop: An epoch ends when the `"first"` part runs out, or when `"all"` have been seen once,
            for which the others start again. Under `steps_per_epoch` it has no effect: each part
            then carries on through its own data, and starts again when that is used up.
    """

    def __init__(
        self, sources: Iterable[Any], weights: Iterable[float] | None = None, stop: str = "first"
    ) -> None:
        if not isinstance(sources, list | tuple):
            raise TypeError(f"Mix takes a list of sources, not a {type(sources).__name__}.")
        self.sources, self.stop = list(sources), stop
        self.weights = [1.0] * len(sources) if weights is None else [*map(float, weights)]
        if len(self.weights) != len(sources):
            raise ValueError(
                f"Mix has {len(sources)} sources and {len(self.weights)} weights. Give each one."
            )
        if not (0 < sum(self.weights) < math.inf and min(self.weights) >= 0):
            raise ValueError(
                "Mix needs a source with a positive weight, and no weight may be negative or "
                f"infinite. The weights are {self.weights}."
            )
        if stop not in ("first", "all"):
            raise ValueError(f'stop must be "first" or "all", not {stop!r}.')


def unwrapped(source: Any, ops: tuple[AnyOp, ...]) -> tuple[Any, tuple[AnyOp, ...]]:
    """What lies inside any pipelines, and their ops followed by `ops`."""
    while isinstance(source, Pipeline):
        source, ops = source.source, source.ops + ops
    return source, ops
