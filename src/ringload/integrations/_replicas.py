"""What PyTorch's datasets expect of a worker, and an `IterableDataset` with a replica in each."""

import itertools
import pickle
import random
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterDataPipe, MapDataPipe
from torch.utils.data._utils import worker as stock
from torch.utils.data.graph_settings import apply_random_seed, apply_sharding

from ringload._core._errors import Failure, Origin
from ringload._core._seeding import reseed
from ringload._core._sharded import Block, Mark, Parser, ShardedSource
from ringload._native.leaves import pickled
from ringload._native.meter import Event, count
from ringload._native.rows import mix
from ringload.integrations._collation import InProcessBatch, avoid_dev_shm

Fetched = tuple[int, Any]
"""A batch's rows, and the batch. It is pickled twice, and a named tuple would be slower."""


@dataclass
class Replica:
    """A dataset with the settings of its workers. `seed` is PyTorch's base seed for `epoch`."""

    dataset: Any
    workers: int
    worker_init_fn: Callable[[int], None] | None
    collate_fn: Callable[[Any], Any]
    batch_size: int | None
    drop_last: bool
    seed: int = 0
    epoch: int = 0
    pipe_seed: int | None = None
    """All replicas of an `IterDataPipe` shuffle with it, so that they can then share the items."""
    rank: int = 0
    world_size: int = 1

    def shard_pipe(self, number: int) -> None:
        if isinstance(self.dataset, IterDataPipe | MapDataPipe):
            readers = max(self.workers, 1) * self.world_size
            apply_sharding(self.dataset, readers, number * self.world_size + self.rank)

    def seed_worker(self, number: int) -> None:
        """As PyTorch does."""
        seed = self.seed + number
        random.seed(seed)
        torch.default_generator.manual_seed(seed)
        np.random.seed(stock._generate_state(self.seed, number))

    def __call__(self, number: int) -> None:
        """Start a worker."""
        self.seed_worker(number)
        stock._worker_info = stock.WorkerInfo(
            id=number, num_workers=self.workers, seed=self.seed + number, dataset=self.dataset
        )
        avoid_dev_shm()
        self.shard_pipe(number)
        if self.worker_init_fn:
            self.worker_init_fn(number)

    def batches(self) -> Iterator[Fetched | Exception]:
        """As in PyTorch, an exception costs its batch, and the dataset is asked for more."""
        if self.pipe_seed is not None:
            apply_random_seed(self.dataset, torch.Generator().manual_seed(self.pipe_seed))
        samples, size = iter(self.dataset), self.batch_size
        rows = full = size or 1
        while rows == full:
            result: Fetched | Exception
            try:
                batch = list(itertools.islice(samples, full))
                if not (rows := len(batch)) or (rows < full and self.drop_last):
                    return
                result = rows, self.collate_fn(batch if size else batch[0])
            except Exception as error:
                result = error
            yield result


class Replicas(ShardedSource):
    """Each worker's replica is a shard, whose records are whole batches, one to a block."""

    _is_iterable = True
    _needs_all_workers = True

    def __init__(self, replica: Replica) -> None:
        self._replica, self._begun = replica, False

    def count_shards(self) -> int:
        return self._replica.workers

    def shards_at_once(self, shuffle: bool) -> int:
        return self._replica.workers

    def _state_summary(self) -> str:
        return f"an iterable on {self._replica.workers} workers"

    def _read_in_pass(
        self, shard: int, block: Block, number: int, mark: Mark = None
    ) -> Generator[None, None, None]:
        replica = self._replica
        if number != replica.epoch:  # So that a persistent worker's successor repeats its draws.
            reseed(mix(replica.seed, number - replica.epoch, shard))
        elif self._begun:  # Ctrl-C has made the trainer start over.
            replica.seed_worker(shard)
        self._begun = True
        for record, fetched in enumerate(replica.batches()):
            if isinstance(fetched, Exception):
                subject = str(self.record_origin(shard, record))
                block.add(pickled(Failure.of(fetched, subject, "read")))
            else:
                block.add(pickled(fetched))
                for event in (Event.RECORDS, Event.SAMPLES):  # The loader counts the record too.
                    count(event, fetched[0] - 1)
            yield

    def open_parser(self) -> Parser:
        return Parser(pickle.loads)

    def record_origin(self, shard: int, record: int) -> Origin:
        return Origin(record, place=f"of worker {shard}", noun="batch")


class InProcessSampler:
    """A batch sampler that reads an iterable as it goes, and so never ahead of the loop."""

    def __init__(self, replica: Replica, kept: InProcessBatch) -> None:
        self._replica, self._kept = replica, kept

    def __iter__(self) -> Iterator[list[int]]:
        for fetched in self._replica.batches():
            self._kept.batch = fetched
            yield [0] * (self._replica.batch_size or 1)
