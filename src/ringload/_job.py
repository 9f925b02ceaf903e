"""Everything that a worker needs to know. It pickles if the user's objects do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ringload._op import name_of
from ringload._order import Order
from ringload._padding import Padding


@dataclass(frozen=True)
class Job:
    source: Any
    ops: tuple[Any, ...]
    order: Order
    padding: Padding
    collate_fn: Callable[[list[Any]], Any] | None
    batch_ops: tuple[Callable[[Any], Any], ...]
    worker_init_fn: Callable[[int], None] | None

    def stages(self) -> list[str]:
        """The names of a worker's stages, in the order of its counters."""
        collate = "collate_fn" if self.collate_fn else "collate"
        ops, batch_ops = map(name_of, self.ops), map(name_of, self.batch_ops)
        return ["read", *ops, "write", collate, *batch_ops, "idle"]
