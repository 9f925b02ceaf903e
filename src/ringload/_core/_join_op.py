"""The protocol of an op that makes rows of one length from pieces of many samples."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ringload._core._op import Op, Step
from ringload._native.leaves import Array
from ringload._native.samples import realize

GAP = -1
"""In place of a piece's sample."""


class JoinOp(Op):
    """The base class for an op that lays samples end to end and cuts them into rows, like `Pack`.

    A subclass sets `length`, and defines `fields_of` and `join`. The loader keeps the samples in
    shared memory. It also does the cutting, the shuffling of the rows, and the resuming.
    """

    length: int
    """Of a row, along the first axis of the samples' arrays."""

    changes_count = True

    def fields_of(self, sample: Any) -> Mapping[str, Array]:
        """Return the numeric arrays to keep of `sample`, as a dict.

        Their first axes must all have the same length, which is the sample's *size*. Called in any
        worker. An exception makes it a bad sample.
        """
        raise NotImplementedError(f"{type(self).__name__} must define fields_of.")

    def join(self, pieces: list[dict[str, Array]]) -> Any:
        """Return the sample for one row. It may hold a `DeferredArray`. Called in any worker.

        Args:
            pieces: For each piece of the row, slices of the arrays from `fields_of`. The slices are
                read-only, and valid until the batch is made. Their sizes add up to `length`, less
                any gap.
        """
        raise NotImplementedError(f"{type(self).__name__} must define join.")

    def arrange(self, sizes: Array) -> Array:
        """Choose the order in which samples are laid out. By default each sample is one piece.

        Called in the training process, so it must be quick. It must depend on `sizes` alone.

        Args:
            sizes: The size of each sample. No size is 0.

        Returns:
            An int64 array with a row `(sample, start, stop)` for each piece. The sample -1 makes a
            gap, which fills up a row.
        """
        return np.stack([np.arange(len(sizes)), np.zeros_like(sizes), sizes], axis=1)

    def rows_at_once(self) -> int:
        """Return how many rows' worth of samples `arrange` should get in one call, if possible."""
        return 0

    def __call__(self, sample: Any) -> Any:
        raise TypeError(
            f"{self._name_in_stats()} joins many samples. Put it in the list of ops of a Loader or "
            "a Pipeline."
        )

    def _make_count_step(self, deferred: bool, shared: bool) -> Step:
        fields_of = self.fields_of
        return lambda sample, _: (fields_of(realize(sample, False) if deferred else sample),)

    def _name_in_stats(self) -> str:
        """Saved states depend on it."""
        return f"{type(self).__name__}({self.length})"
