"""The loader's own order of an indexed source: a pure function of the position."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ringload._collate._repairs import Substitute
from ringload._core._config import Config
from ringload._core._seeding import SeedUse
from ringload._native.claims import Claim
from ringload._native.leaves import Array
from ringload._native.memory import Ring
from ringload._native.rows import mix, source_rows
from ringload._schedule._by_key import KeyedOrder, LeafRows, setup_of
from ringload._schedule._order import (
    MAX_SUBSTITUTES,
    Draws,
    RowPositions,
    RowSource,
    shuffled_range,
)
from ringload._schedule._protocol import Schedule, Sharing
from ringload._schedule._ranks import Ranks
from ringload._schedule._tasks import Position, Task, TaskQueue, range_rows

# After a training step the caches are cold, and of several tasks only the first is slow.
_TASKS_AT_ONCE = 16


def shuffle_key(seed: int, leaf: int) -> int:
    return mix(seed, SeedUse.SHUFFLE, leaf) if leaf else mix(seed, SeedUse.SHUFFLE)


@dataclass(frozen=True, kw_only=True)
class IndexedOrder(KeyedOrder):
    """The ranks take turns at the positions or, with `contiguous_rows`, take that many in a row."""

    size: int
    shuffle: bool
    carries_on: bool
    contiguous_rows: int

    def check_source(self) -> None:
        self._check_length(self.source, self.size)

    @staticmethod
    def _check_length(source: Any, size: int) -> None:
        if len(source) != size:
            raise ValueError(
                f"The source now has {len(source):,} samples, and had {size:,} "
                "when the loader was made. Make a new loader after each change of length."
            )

    def connect(self, ring: Ring, tells_epochs: bool) -> RowSource:
        return _IndexedRows(self, tells_epochs)

    def positions(self, position: int) -> RowPositions:
        ranks, rows = self.ranks, self.contiguous_rows
        if not rows:
            return position + ranks.rank, ranks.world_size
        if not self.carries_on:
            rows = min(rows, max(0, -((position - self.size) // ranks.world_size)))
        return position + ranks.rank * rows, 1

    def draw_key(self, epoch: int) -> int:
        return self._draw_key(epoch, 0)  # No two ranks have the same position.

    def reading_seed(self) -> int:
        return self._seed_of(self.ranks.rank)

    @cached_property
    def _shuffle_key(self) -> int | None:
        return shuffle_key(self.draws.seed, 0) if self.shuffle else None

    def rows(self, batch: Task | Claim, first: int, count: int) -> Array:
        """The source's rows for some rows of a batch."""
        start, stride = self.positions(batch.origin + batch.position)
        key, pass_number = self._shuffle_key, 0 if self.carries_on else batch.epoch
        return source_rows(
            key, self.size, pass_number, start + first * stride, stride, count, self.carries_on
        )

    def keys(self, task: Task) -> list[Any]:
        return list(self.rows(task, 0, task.rows).tolist())

    def indices(self, task: Task) -> Array:
        rows = self.rows(task, 0, task.rows)
        if not self.carries_on:
            start, stride = self.positions(task.position)
            rows[start + stride * np.arange(task.rows) >= self.size] = -1
        return rows

    def substitutes(self, task: Task, row: int) -> Iterator[Substitute]:
        key = self._substitution_key(task, row)
        for index in shuffled_range(key, self.size, MAX_SUBSTITUTES).tolist():
            yield Substitute(index, index)


class _IndexedRows(LeafRows):
    _order: IndexedOrder

    def keys(self, claim: Claim) -> Array:
        return self._order.rows(claim, claim.first, claim.count)


class IndexedSchedule(Schedule):
    kind = "own"
    order: IndexedOrder

    def __init__(self, config: Config, ranks: Ranks, draws: Draws, sizes: tuple[int, ...]) -> None:
        """`sizes` has the length of each leaf."""
        order = self._order_for(config, ranks, draws, sizes)
        self.sizes = sizes
        if order.carries_on and not order.size:
            raise ValueError("The source is empty, so steps_per_epoch cannot be met.")
        super().__init__(order, config)

    def _order_for(
        self, config: Config, ranks: Ranks, draws: Draws, sizes: tuple[int, ...]
    ) -> IndexedOrder:
        return IndexedOrder(**self._order_fields(config, ranks, draws), size=sizes[0])

    @staticmethod
    def _order_fields(config: Config, ranks: Ranks, draws: Draws) -> dict[str, Any]:
        return {
            "graph": config.graph,
            "ranks": ranks,
            "draws": draws,
            "shuffle": config.shuffle,
            "carries_on": bool(config.steps_per_epoch),
            "contiguous_rows": 0 if config.contiguous_seed is None else config.batch_size,
        }

    def queue(self, position: Position) -> TaskQueue:
        return _IndexedQueue(self, position)

    def _items(self) -> int:
        return self.order.size

    def task_at(self, start: Position) -> Task | None:
        if self.is_over(start):
            return None
        rows, ranks = self.batch_size, self.order.ranks.world_size
        if not self.steps:
            rows = min(rows, -((start.taken - self.order.size) // ranks))
        ranges, end = range_rows(rows, self.whole_ranges), start.taken + rows * ranks
        return Task(start.epoch, start.origin, start.taken, rows, ranges, None, end)

    def run_from(self, first: Task) -> list[Task]:
        """That task, with the next ones if they are all like it."""
        epoch, origin, position, rows, ranges, _, end, _ = first
        step = end - position
        starts = range(position, position + _TASKS_AT_ONCE * step, step)
        last = self.task_at(Position(epoch, origin, starts[-1]))
        if last is None or last.rows != rows:
            return [first]
        new = tuple.__new__  # Task's own constructor would be a Python call for each.
        return [
            new(Task, (epoch, origin, at, rows, ranges, None, at + step, None)) for at in starts
        ]

    def may_lose_steps(self) -> bool:
        return False  # Substitutes come from all the data, so a lack of them is no accident.

    def last_step_rows(self, last: Task | None) -> int | None:
        return (self.order.size - last.position) % self.step_items if last else None

    def setup(self) -> dict[str, Any]:
        return setup_of(self.order.source)

    def sharing(self) -> Sharing:
        return Sharing(self.order.ranks.world_size, is_global=True)


class _IndexedQueue(TaskQueue):
    """Runs on into the following epochs, so that the workers do not idle at an epoch's end."""

    def __init__(self, schedule: IndexedSchedule, position: Position) -> None:
        super().__init__()
        self._schedule = schedule
        self._next = schedule.task_at(position)

    def extend(self) -> bool:
        schedule, task = self._schedule, self._next
        tasks: list[Task] = []
        while task and len(tasks) < _TASKS_AT_ONCE:
            tasks += schedule.run_from(task)
            after = tasks[-1].after
            task = schedule.task_at(after) or schedule.task_at(schedule.following(after, True))
        # Python checks for signals after calls, so Ctrl-C cannot come between these two.
        self._next = task
        self.ahead.extend(tasks)
        return bool(tasks)

    def continues(self, position: Position) -> bool:
        return bool(self.ahead) and self.ahead[0].start == position
