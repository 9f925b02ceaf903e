"""A batch sampler that groups samples of similar length."""

import operator
from collections.abc import Iterator, Sequence

import numpy as np

from ringload._native.leaves import Array
from ringload._native.rows import mix, source_rows

# Sorting more batches at a time would save little more padding, and repeat batches more often.
_POOL_BATCHES = 50


class LengthBuckets:
    """A `batch_sampler` that puts samples of similar length together, to save padding.

    Every sample comes once in an epoch. The samples are shuffled and then sorted by length within
    pools of 50 batches. The batches are then shuffled too.

    Args:
        lengths: The length of each sample of the source, in any unit.
        batch_size: The number of samples in a batch.
        shuffle: With False, all samples are sorted by length, shortest first.
        seed: Decides the order, together with the epoch.
        drop_last: Leave out the samples that do not fill a batch.
    """

    def __init__(
        self,
        lengths: Sequence[int] | Array,
        batch_size: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self._lengths = np.asarray(lengths)
        if self._lengths.ndim != 1 or batch_size < 1:
            raise ValueError("LengthBuckets needs a length for each sample, and a batch_size.")
        self._batch_size, self._shuffle, self._drop_last = batch_size, shuffle, drop_last
        self._seed = operator.index(seed) % 2**64
        self.epoch = 0  # A loader looks here to see whether the user has already set it.

    def set_epoch(self, epoch: int) -> None:
        """Use the order of `epoch` from the next iteration on. A `Loader` calls this for you."""
        self.epoch = epoch

    def __len__(self) -> int:
        spare = 0 if self._drop_last else self._batch_size - 1
        return (len(self._lengths) + spare) // self._batch_size

    def _order(self, count: int, use: int) -> Array:
        key = mix(self._seed, use) if self._shuffle else None
        return source_rows(key, count, self.epoch, 0, 1, count, False)

    def __iter__(self) -> Iterator[list[int]]:
        size = self._batch_size
        rows = self._order(len(self._lengths), 0)[: len(self) * size]
        pools = np.arange(len(rows)) // (_POOL_BATCHES * size) * self._shuffle
        rows = rows[np.lexsort((self._lengths[rows], pools))]
        for batch in self._order(len(self), 1):
            yield rows[batch * size : (batch + 1) * size].tolist()
