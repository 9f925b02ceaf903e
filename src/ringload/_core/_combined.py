"""Sources that are made of other sources."""

import math
from collections.abc import Iterable
from typing import Any

from ringload._core._op import AnyOp, flat_ops


class Pipeline:
    """A source with ops of its own, for use as a part of a `Mix`.

    Only a `Loader` can read it.

    Args:
        source: Any source that a `Loader` takes.
        ops: The ops for this source's samples. They run before the loader's ops.
    """

    def __init__(self, source: Any, ops: Iterable[AnyOp] | AnyOp) -> None:
        self.source, self.ops = source, flat_ops("Pipeline", ops)


class Mix:
    """A source that blends several sources in fixed proportions.

    The parts take turns in a fixed pattern, so every stretch of the data has their weights. The
    loader's `shuffle=True` shuffles each part within itself. Only a `Loader` can read a mix.

    Args:
        sources: A list of sources of any kind, other mixes too. Their samples must have the same
            fields by the time they are batched.
        weights: Each part's share of the samples, in any unit. By default the shares are equal. A
            part with the weight 0 is left out. If all parts end in `Pack`, these are shares of the
            tokens.
        stop: With "first", an epoch ends when the first part runs out. With "all", it ends when
            every part has been seen once, and parts that run out earlier start again. Under the
            loader's `steps_per_epoch` it has no effect: each part starts again when it runs out.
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
