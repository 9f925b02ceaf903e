"""The part of a schedule that workers get: from a task to its samples and their random draws."""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ringload._collate._repairs import Substitute
from ringload._core._errors import SAME_FIELDS, Failure, Origin
from ringload._core._graph import Graph
from ringload._core._indexed import Reader
from ringload._core._seeding import SeedUse
from ringload._core._sharded import Wait
from ringload._core._source_epochs import UsersEpochs
from ringload._native.blobs import BlobStore
from ringload._native.claims import Claim
from ringload._native.leaves import Array, pickled
from ringload._native.memory import Ring
from ringload._native.rows import mix, source_rows
from ringload._schedule._ranks import Ranks
from ringload._schedule._tasks import Task
from ringload._shards._outputs import Outputs

MAX_SUBSTITUTES = 64

Keys = Array | list[Any]
"""What a reader is asked for in some rows: indices, a sampler's keys, or a stream's."""

ChunkRunner = Callable[[list[int], int, Outputs], Failure | None]
"""Runs the ops on a chunk's keys, with a key for its draws. Returns why it cannot."""

RowPositions = tuple[int, int]
"""(start, stride): row i of this rank's batch draws its random numbers for `start + i * stride`."""


@dataclass(frozen=True)
class Draws:
    """What random draws depend on. Only the DataLoader changes it while a loader lives."""

    seed: int
    first_epoch: int = 0
    """Draws count their epochs from here."""
    reseeds: bool = True
    """Whether the global generators are seeded for user code."""
    by_rank: bool = True
    """False for a run whose state does not say so: its iterable must repeat the draws it made."""


def shuffled_range(key: int, size: int, limit: int | None = None) -> Array:
    """`range(size)` in the order that `key` gives it, or the first `limit` numbers of that."""
    return source_rows(key, size, 0, 0, 1, size if limit is None else min(size, limit), False)


class RowSource:
    """Where one worker gets its rows from. The trainer makes one only to name a sample."""

    tells_epochs = False
    """Some source has a `set_epoch` that is to be called."""
    is_pytorch_style = False
    fields_remedy = SAME_FIELDS

    def __init__(self) -> None:
        self._ticket = -1
        self._keys: Any = None

    def open_reader(self, producer: int, store: BlobStore | None) -> Reader:
        """It reads the producer's keys, without their tag."""
        raise NotImplementedError

    def keys(self, claim: Claim) -> Keys:
        """Of the claimed rows."""
        if self._ticket != claim.ticket:
            self._ticket, self._keys = claim.ticket, pickle.loads(claim.keys())
        keys: Keys = self._keys[claim.first : claim.first + claim.count]
        return keys

    def leaves(self, keys: Array) -> Array:
        """Where a mix's samples came from."""
        raise NotImplementedError

    def serve(self, block: int, run_chunk: ChunkRunner, wait: Wait) -> None:
        """Called for each request, if the task queue sends any."""
        raise NotImplementedError

    def set_epoch(self, claim: Claim) -> None:
        """Called before each claim, if `tells_epochs`."""

    def identity(self, key: Any) -> bytes:
        """Bytes that belong to a key's sample alone, for as long as the loader lives."""
        return b"%d" % key if type(key) is int else pickled(key)

    def _origin(self, key: Any, exact: bool) -> Origin:
        raise NotImplementedError

    def origin(self, key: Any, exact: bool = True) -> Origin:
        """To be `exact`, it may have to read the file up to there."""
        try:
            return replace(self._origin(key, exact), identity=self.identity(key))
        except Exception:  # The key itself may be what is wrong.
            return Origin(key, identity=RowSource.identity(self, key))


@dataclass(frozen=True, kw_only=True)
class Order:
    """Every method is a pure function, so any worker gets the same answer. It pickles."""

    graph: Graph
    ranks: Ranks
    draws: Draws

    @property
    def source(self) -> Any:
        """The only one, or None for a mix."""
        return self.graph.leaves[0].source if len(self.graph.leaves) == 1 else None

    @property
    def is_pure(self) -> bool:
        """Whether every source has promised that, or is a plain container."""
        return all(leaf.is_pure for leaf in self.graph.leaves)

    @property
    def is_iterable(self) -> bool:
        """Whether a source is an iterable, whose own code decides which sample comes where."""
        return any(leaf.is_iterable for leaf in self.graph.leaves)

    @property
    def replays(self) -> bool:
        """Whether new workers can read the source again."""
        return True

    @property
    def needs_all_workers(self) -> bool:
        """Whether fewer workers would give other batches."""
        return False

    def parallel_readers(self) -> int | None:
        """How many workers can read at once, if there is a limit."""
        return None

    def users_epochs(self) -> UsersEpochs | None:
        """A watch on the source's `set_epoch`, if the user may take that over."""
        return None

    def check_source(self) -> None:
        """Raise if the source no longer fits the order, as after its `set_epoch`."""

    def connect(self, ring: Ring, tells_epochs: bool) -> RowSource:
        """Called in each worker. With `tells_epochs`, datasets have their epoch set."""
        raise NotImplementedError

    def keys(self, task: Task) -> list[Any]:
        """Of all rows."""
        raise NotImplementedError

    def indices(self, task: Task) -> Keys | None:
        """For `Loader.indices`."""
        raise NotImplementedError

    def substitutes(self, task: Task, row: int) -> Iterator[Substitute]:
        """What to try in place of a bad row."""
        raise NotImplementedError

    def positions(self, position: int) -> RowPositions:
        """Of the batch at a task's `position`."""
        return position, 1

    def draw_key(self, epoch: int) -> int:
        """Where all ranks have the same positions, their own number keeps their draws apart."""
        return self._draw_key(epoch, self.ranks.process)

    def reading_seed(self) -> int:
        """For `worker_init_fn` and iterables. No other rank has it, unless all load the same."""
        return self._seed_of(self.ranks.process)

    def _draw_key(self, epoch: int, rank: int) -> int:
        draws = self.draws
        return mix(draws.seed, SeedUse.DRAWS, (epoch - draws.first_epoch) % 2**64, rank)

    def _seed_of(self, rank: int) -> int:
        seed = self.draws.seed
        return mix(seed, SeedUse.RANKS, rank) if rank and self.draws.by_rank else seed

    def _substitution_key(self, task: Task, row: int) -> int:
        start, stride = self.positions(task.position)
        return mix(self.draw_key(task.epoch), SeedUse.SUBSTITUTES, start + row * stride)
