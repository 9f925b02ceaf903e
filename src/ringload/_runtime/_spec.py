"""Everything that a worker needs to know. It pickles if the user's objects do."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ringload._collate._padding import Padding
from ringload._core._blob_stores import MemoryBlobStore
from ringload._core._indexed import Reader, reader_of
from ringload._core._op import name_of, runs_user_code
from ringload._native.memory import Ring
from ringload._schedule._tasks import MAX_SUBSTITUTES, Order, Task
from ringload._shards import BlockReader, Plan


def batch_name(epoch: int, position: int) -> str:
    return f"the batch at position {position} of epoch {epoch}"


class StageName(NamedTuple):
    name: str
    kind: str
    python: bool = False


@dataclass(frozen=True)
class Job:
    source: Any
    ops: tuple[Any, ...]
    order: Order
    padding: Padding
    collate_fn: Callable[[list[Any]], Any] | None
    batch_ops: tuple[Callable[[Any], Any], ...]
    worker_init_fn: Callable[[int], None] | None
    plan: Plan | None = None
    """Set if the source is a stream."""
    on_error: str = "raise"
    may_lose_steps: bool = False
    """A batch of nothing but bad samples, with no substitute at hand, is dropped."""
    condemned: Mapping[str | bytes, str] = field(default_factory=dict)
    """The samples and batches that kill a worker, by identity or name, and what to say instead."""
    stores: Mapping[int, MemoryBlobStore] = field(default_factory=dict)
    """By the place of the op that asked for one."""
    careful: bool = False
    """Rows are filled one by one, so that a crash can be traced to its own."""
    tells_source: bool = False
    """Workers call the source's `set_epoch`."""

    def reading_seed(self) -> int:
        return self.plan.reading_seed() if self.plan else self.order.rank_seed()

    def check_size(self) -> None:
        """After `set_epoch`, which may have changed it."""
        if not self.order.sampled and len(self.source) != self.order.size:
            raise ValueError(
                f"The source now has {len(self.source):,} samples, and had {self.order.size:,} "
                "when the loader was made. Make a new loader after each change of length."
            )

    def reader(self, ring: Ring) -> Reader:
        return BlockReader(self.plan, ring).reader() if self.plan else reader_of(self.source)

    def keys(self, task: Task) -> list[Any]:
        """What the reader is asked for in each row."""
        if task.keys is None:
            keys = self.order.rows(task.epoch, task.origin, task.position, 0, task.rows)
        else:
            keys = pickle.loads(task.keys)[0 : task.rows]
        return keys if isinstance(keys, list) else list(keys.tolist())

    def indices(self, task: Task) -> Any:
        if self.plan and task.keys:
            return pickle.loads(task.keys).indices(self.plan)
        return self.order.indices(task)

    def substitutes(self, task: Task, row: int) -> Iterator[tuple[Any, Any]]:
        """The keys to try in place of a bad row, with their source rows."""
        if self.plan and task.keys:
            key = self.order.substitution_key(task, row)
            others = pickle.loads(task.keys).others(key, MAX_SUBSTITUTES)
            keys, indices = others[0:MAX_SUBSTITUTES].tolist(), others.indices(self.plan)
            yield from zip(keys, keys if indices is None else indices.tolist(), strict=True)
        else:
            yield from ((key, key) for key in self.order.substitutes(task, row))

    def stages(self) -> list[StageName]:
        """A worker's stages, in the order of its counters."""
        plan = self.plan
        own_source = plan.stream._runs_user_code if plan else reader_of(self.source).runs_user_code
        return [
            StageName("read", "source", own_source),
            StageName("inflate", "source"),
            StageName("parse", "source"),
            StageName("decode", "pass"),
            StageName("resize", "pass"),
            StageName("write", "pass"),
            StageName(
                "collate_fn" if self.collate_fn else "collate", "batch", bool(self.collate_fn)
            ),
            StageName("idle", "idle"),
            *(StageName(name_of(op), "op", runs_user_code(op)) for op in self.ops),
            *(StageName(name_of(op), "batch", runs_user_code(op)) for op in self.batch_ops),
        ]
