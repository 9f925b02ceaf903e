"""A loader's arguments, checked once and then read by every layer. `Loader` says what they mean."""

import functools
import multiprocessing
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ringload._core._combined import Mix, unwrapped
from ringload._core._graph import Graph
from ringload._core._op import AnyOp, changes_count, refuse_count_changes
from ringload._core._resources import default_workers


def at_least(low: int, name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < low:
        raise ValueError(f"{name} must be an integer of at least {low}, not {value!r}.")
    return operator.index(value)


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    """How many workers there are, and how they run. It may change while a loader lives."""

    count: int
    start_method: str
    timeout: float | None
    is_default: bool = False
    """The user has left `count` to us."""
    depth: int | None = None
    """How many batches to order ahead, if that is not left to us."""
    log_entries: int = 0
    """How many changes of stage each worker records for a trace."""

    @classmethod
    def of(
        cls, num_workers: int | None, start_method: str, timeout: float | None
    ) -> "WorkerConfig":
        if start_method not in multiprocessing.get_all_start_methods():
            raise ValueError(
                f'start_method must be "fork", "forkserver" or "spawn", not {start_method!r}.'
            )
        if timeout is not None and timeout < 0:
            raise ValueError(f"timeout must be a number of seconds or None, not {timeout!r}.")
        count = (
            default_workers() if num_workers is None else at_least(0, "num_workers", num_workers)
        )
        return cls(
            count=count, start_method=start_method, timeout=timeout, is_default=num_workers is None
        )


@dataclass(frozen=True, kw_only=True)
class Config:
    source: Any
    workers: WorkerConfig
    ops: tuple[AnyOp, ...] = ()
    batch_size: int = 1
    shuffle: bool = False
    shuffle_bytes: int = 256 << 20
    seed: int = 0
    drop_last: bool = False
    pad_value: Any = None
    sampler: Iterable[Any] | None = None
    batch_sampler: Iterable[Iterable[Any]] | None = None
    collate_fn: Callable[[list[Any]], Any] | None = None
    batch_ops: tuple[AnyOp, ...] = ()
    output: str = "numpy"
    device: Any = None
    device_ops: tuple[AnyOp, ...] = ()
    pin_memory: bool = False
    worker_init_fn: Callable[[int], None] | None = None
    rank: int | None = None
    world_size: int | None = None
    steps_per_epoch: int | None = None
    on_error: str = "raise"
    error_budget: float = 0.5

    # No argument of `Loader` sets these.
    splits_iterables: bool = True
    """False for a run whose state is from an iterable that was read as one shard."""
    tells_epochs: bool = True
    """Call the `set_epoch` of the source and the sampler. PyTorch's DataLoader does not."""
    contiguous_seed: int | None = None
    """If set, each rank takes a contiguous part of a step, and this seeds a random sampler."""

    def __post_init__(self) -> None:
        checked: dict[str, object] = {"seed": operator.index(self.seed) % 2**64}
        for name in ("batch_size", "shuffle_bytes"):
            checked[name] = at_least(1, name, getattr(self, name))
        for name, low in ("rank", 0), ("world_size", 1), ("steps_per_epoch", 1):
            if (value := getattr(self, name)) is not None:
                checked[name] = at_least(low, name, value)
        if isinstance(self.pad_value, Mapping):
            checked["pad_value"] = dict(self.pad_value)  # Not every mapping pickles.
        checked["source"], checked["ops"] = unwrapped(self.source, self.ops)
        vars(self).update(checked)

        refuse_count_changes("batch_ops", self.batch_ops)
        refuse_count_changes("device_ops", self.device_ops)
        decides_order = isinstance(self.source, Mix) or any(map(changes_count, self.ops))
        if decides_order and self.any_sampler is not None:
            raise ValueError(
                "A sampler names the samples of each batch, so it cannot go with Mix, Filter, "
                "FlatMap or Pack. Leave it out, and pass shuffle=True if the order is to be random."
            )
        if self.sampler is not None and self.shuffle:
            raise ValueError("A sampler decides the order. Leave out shuffle=True.")
        if self.batch_sampler is not None and (
            self.batch_size != 1 or self.shuffle or self.drop_last or self.sampler is not None
        ):
            raise ValueError(
                "A batch_sampler decides the batches. "
                "Leave out batch_size, shuffle, sampler and drop_last."
            )
        if self.collate_fn and self.pad_value is not None:
            raise ValueError("A collate_fn does its own padding. Leave out pad_value.")
        if self.on_error not in ("raise", "skip", "replace"):
            raise ValueError(
                f'on_error must be "raise", "skip" or "replace", not {self.on_error!r}.'
            )
        if not 0 <= self.error_budget <= 1:
            raise ValueError(f"error_budget must be between 0 and 1, not {self.error_budget!r}.")

    @functools.cached_property
    def graph(self) -> Graph:
        sampled = self.any_sampler is not None
        return Graph(self.source, self.ops, sampled, self.splits_iterables, bool(self.shuffle))

    @property
    def any_sampler(self) -> Iterable[Any] | None:
        """The sampler or the batch sampler."""
        return self.batch_sampler if self.sampler is None else self.sampler
