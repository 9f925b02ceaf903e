"""What PyTorch's datasets expect of a worker, and an `IterableDataset` with a replica in each."""

import itertools
import pickle
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import worker as stock

from ringload._batch._leaves import pickled
from ringload._errors import Origin
from ringload._native.runs import mix
from ringload._seeding import reseed
from ringload._streams import Parse, Stream
from ringload.integrations._collation import Handover, avoid_dev_shm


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
        if self.worker_init_fn:
            self.worker_init_fn(number)

    def batches(self) -> Iterator[Any]:
        samples, size = iter(self.dataset), self.batch_size
        if size is None:
            yield from map(self.collate_fn, samples)
            return
        while batch := list(itertools.islice(samples, size)):
            if len(batch) == size or not self.drop_last:
                yield self.collate_fn(batch)
            if len(batch) < size:
                return


class Replicas(Stream):
    """Each worker's replica is a shard, whose records are whole batches, one to a block."""

    _runs_user_code = True
    _needs_all_workers = True

    def __init__(self, replica: Replica) -> None:
        self._replica, self._begun = replica, False

    def _shards(self) -> int:
        return self._replica.workers

    def _lanes(self, shuffle: bool) -> int:
        return self._replica.workers

    def _fingerprint(self) -> str:
        return f"an iterable on {self._replica.workers} workers"

    def _counts(self, needed: bool) -> None:
        return None

    def _read(self, shard: int, lap: int) -> Any:
        block = yield
        replica = self._replica
        if lap != replica.epoch:  # So that a persistent worker's successor repeats its draws.
            reseed(mix(replica.seed, lap - replica.epoch, shard))
        elif self._begun:  # Ctrl-C has made the trainer start over.
            replica.seed_worker(shard)
        self._begun = True
        for batch in self._replica.batches():
            block.append(pickled(batch))
            block.bounds += 0, block.used
            block = yield

    def _parser(self) -> Parse:
        return Parse(pickle.loads)

    def _origin(self, shard: int, record: int) -> Origin:
        return Origin(record, place=f"of worker {shard}", noun="batch")


class InProcess:
    """A batch sampler that reads an iterable as it goes, and so never ahead of the loop."""

    def __init__(self, replica: Replica, handover: Handover) -> None:
        self._replica, self._handover = replica, handover

    def __iter__(self) -> Iterator[list[int]]:
        for batch in self._replica.batches():
            self._handover.batch = batch
            yield [0] * (self._replica.batch_size or 1)
