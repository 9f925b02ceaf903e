"""An iterable that divides its own samples by PyTorch's `get_worker_info()`."""

import contextlib
import copy
from collections.abc import Generator, Iterator
from typing import Any

from ringload._core._config import at_least
from ringload._core._extras import require
from ringload._core._iterables import IterableSource, has_state
from ringload._core._sharded import Block, Mark
from ringload._core._source_epochs import parts_with_epochs, tell_epoch

_SHARDS_AT_ONCE = 64


class ShardedIterable(IterableSource):
    """A source that runs copies of a PyTorch `IterableDataset` on all workers and ranks.

    It is for a dataset that divides its samples by `torch.utils.data.get_worker_info()`. In copy i,
    that function gives `id=i` and `num_workers=shards`, however many workers there really are. So
    the batches do not depend on the number of workers.

    The loader divides the copies between the ranks. If the dataset divides its samples by rank
    itself, pass `world_size=1` to the loader.

    Args:
        dataset: An `IterableDataset` or a generator function. If it has a `state_dict`, each copy
            resumes by its own state. Otherwise the copies are shallow.
        shards: The number of copies. Choose at least the number of workers of all ranks together.
    """

    _has_released_order = False

    def __init__(self, dataset: Any, shards: int) -> None:
        if isinstance(dataset, Iterator) or not (hasattr(dataset, "__iter__") or callable(dataset)):
            raise TypeError(
                f"ShardedIterable cannot start a {type(dataset).__name__} several times. "
                "Pass an IterableDataset or a generator function."
            )
        require("torch.utils.data", "ShardedIterable", "torch")  # Once, and not in each worker.
        super().__init__(dataset)
        self._shards = at_least(1, "shards", shards)

    def count_shards(self) -> int:
        return self._shards

    def shards_at_once(self, shuffle: bool) -> int:
        return _SHARDS_AT_ONCE

    def _iterable_of(self, shard: int, pass_number: int, resumes: bool, seed: int) -> Any:
        dataset = (copy.deepcopy if has_state(self._iterable) else copy.copy)(self._iterable)
        tell_epoch(parts_with_epochs(dataset), pass_number)
        worker = _torch_worker()
        worker._worker_info = worker.WorkerInfo(
            id=shard, num_workers=self._shards, seed=(seed >> 2) + shard, dataset=dataset
        )
        return dataset if hasattr(dataset, "__iter__") else dataset()

    def _read_in_pass(
        self, shard: int, block: Block, number: int, mark: Mark = None
    ) -> Generator[Mark, None, None]:
        """A worker may read several copies in turn, so each puts its own `WorkerInfo` in place."""
        worker, info = _torch_worker(), None
        with contextlib.closing(super()._read_in_pass(shard, block, number, mark)) as reading:
            while True:
                outer, worker._worker_info = worker._worker_info, info
                try:
                    mark = next(reading)
                except StopIteration:
                    return
                finally:
                    info, worker._worker_info = worker._worker_info, outer
                yield mark


def _torch_worker() -> Any:
    return require("torch.utils.data._utils.worker", "ShardedIterable", "torch")
