"""Everything that a worker needs to know. It pickles if the user's objects do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ringload._collate._padding import Padding
from ringload._core._blob_stores import MemoryBlobStore
from ringload._core._join_op import JoinOp
from ringload._core._op import AnyOp, changes_count, is_pure, name_of
from ringload._schedule._order import Order
from ringload._stats._counters import StageInfo

IN_CHUNK = -1
"""The epoch that a worker shows while it runs a chunk."""

Suspect = str | bytes
"""The name of a batch, or the identity of a sample."""


def batch_name(epoch: int, position: int) -> str:
    return f"the batch at position {position} of epoch {epoch}"


def _is_users(op: AnyOp) -> bool:
    """Whether `stats()` calls it the user's code. Nothing runs differently for that."""
    makers = (getattr(op, n) for n in ("make_step", "make_edit", "join") if hasattr(op, n))
    modules = (each.__module__ or "" for each in makers)  # `exec` leaves a function without one.
    return not is_pure(op) or any(not module.startswith("ringload.") for module in modules)


@dataclass(frozen=True, kw_only=True)
class PipelineSpec:
    """The trainer makes it, and each worker starts with a copy. A change takes new workers."""

    order: Order
    padding: Padding
    collate_fn: Callable[[list[Any]], Any] | None
    batch_ops: tuple[AnyOp, ...]
    worker_init_fn: Callable[[int], None] | None
    on_error: str
    tells_source: bool
    """Workers call the source's `set_epoch`."""
    quarantined: Mapping[Suspect, str] = field(default_factory=dict)
    """The samples and batches that kill a worker, and what to say in place of running them."""
    stores: Mapping[int, MemoryBlobStore] = field(default_factory=dict)
    """By the numbers of `Graph.store_bytes`."""
    traces_crash: bool = False
    """Nothing is read ahead or in bulk, so that a crash can be traced to its row."""

    @property
    def ops(self) -> tuple[AnyOp, ...]:
        """The loader's, and then those of the parts of a mix."""
        return self.order.graph.ops

    def stages(self) -> list[StageInfo]:
        """The stages of `LoopStage`, and then the ops, in the order of a worker's counters."""

        def of_op(op: AnyOp, kind: str, place: str = "") -> StageInfo:
            name = f"{place}: {name_of(op)}" if place else name_of(op)
            filters = changes_count(op) and not isinstance(op, JoinOp)
            return StageInfo(name, kind, _is_users(op), changes_count=filters)

        own_collate = bool(self.collate_fn)
        places = zip(self.ops, self.order.graph.op_places, strict=True)
        return [
            StageInfo("read", "source", not self.order.is_pure, reads=True),
            StageInfo("parse", "source"),
            StageInfo("write", "pass"),
            StageInfo("collate_fn" if own_collate else "collate", "batch", own_collate),
            StageInfo("idle", "idle"),
            *(of_op(op, "op", place) for op, place in places),
            *(of_op(op, "batch") for op in self.batch_ops),
        ]
