"""A Hugging Face `IterableDataset`, read shard by shard where that gives the same samples."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from ringload._core._iterables import IterableSource

_SHARDS_AT_ONCE = 16

# The steps of `datasets` under which the shards, one by one, have just the samples of the whole.
# `take`, `skip` and `interleave_datasets` are not among them.
_SHARDWISE = {
    f"{name}Iterable"
    for name in (
        "Examples",
        "ArrowExamples",
        "RebatchedArrowExamples",
        "SelectColumns",
        "MappedExamples",
        "FilteredExamples",
        "FormattedExamples",
        "VerticallyConcatenatedMultiSourcesExamples",
        "InterleavedShardsExamples",
        "BufferShuffledExamples",
    )
}
_LOSES_SAMPLES = "BufferShuffledExamplesIterable"  # Its state leaves out what is in its buffer.


def _steps(step: Any) -> Iterator[Any]:
    yield step
    for inner in getattr(step, "ex_iterables", None) or [getattr(step, "ex_iterable", None)]:
        if inner is not None:
            yield from _steps(inner)


class HubStream(IterableSource):
    """Unshuffled, the shards are delivered one after another, while the next ones are read."""

    _keeps_order = True

    def __init__(self, dataset: Any, splits: bool, shuffle: bool) -> None:
        super().__init__(dataset)
        steps = list(_steps(getattr(dataset, "_ex_iterable", None)))
        kinds = {type(step).__name__ for step in steps}
        # These would give other numbers, or drop other samples.
        sees_neighbours = any(
            getattr(step, "with_indices", False) or getattr(step, "drop_last_batch", False)
            for step in steps
        )
        is_as_made = type(dataset) is sys.modules["datasets"].IterableDataset and not any(
            getattr(dataset, name, True) for name in ("_distributed", "_starting_state_dict")
        )
        splits = splits and is_as_made and kinds <= _SHARDWISE and not sees_neighbours
        # Its own shuffle mixes the shards. One by one, only the loader's shuffle does.
        splits &= shuffle or _LOSES_SAMPLES not in kinds
        self._own_ranks = getattr(getattr(dataset, "_distributed", None), "world_size", 1)
        self._shards = max(dataset.num_shards, 1) if splits else 1
        self._has_released_order = self._shards == 1
        self._trusts_states = _LOSES_SAMPLES not in kinds

    def count_shards(self) -> int:
        return self._shards

    def shards_at_once(self, shuffle: bool) -> int:
        return _SHARDS_AT_ONCE

    def _iterable_of(self, shard: int, pass_number: int, resumes: bool, seed: int) -> Any:
        # A loaded state would stay with the user's own, whose attributes `copy.copy` shares.
        dataset = object.__new__(type(self._iterable))
        vars(dataset).update(vars(self._iterable))
        if self._shards == 1:
            return dataset
        if pass_number:  # As the whole does, once it has been told its epoch.
            generator = np.random.default_rng(pass_number)
            dataset._ex_iterable = dataset._ex_iterable.shuffle_data_sources(generator)
        part = dataset.shard(self._shards, shard)
        part.set_epoch(pass_number)
        return part
