"""Everything that a worker needs to know. It pickles if the user's objects do."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ringload._native.memory import Ring
from ringload._op import name_of
from ringload._order import Order, Task
from ringload._padding import Padding
from ringload._source import Reader, reader_of
from ringload.streams import BlockReader, Plan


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

    def stages(self) -> list[str]:
        """The names of a worker's stages, in the order of its counters."""
        collate = "collate_fn" if self.collate_fn else "collate"
        ops, batch_ops = map(name_of, self.ops), map(name_of, self.batch_ops)
        first, last = ("parse", ["read"]) if self.plan else ("read", [])
        return [first, *ops, "write", collate, *batch_ops, *last, "idle"]
