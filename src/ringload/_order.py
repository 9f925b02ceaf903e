"""Which rows make up each batch, when no sampler decides: a pure function of the position."""

import pickle
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ringload._errors import Failure
from ringload._leaves import Array
from ringload._native.runs import mix, source_rows

# Separate the uses of one seed.
_SHUFFLE, _DRAWS = 1, 2


class Place(NamedTuple):
    """A point in a run. `position` counts the samples that all ranks have taken in `epoch`.

    `origin` counts those of earlier epochs, where epochs carry on through the data; else it is 0.
    Under a sampler, `position` counts this rank's samples and `origin` its batches.
    """

    epoch: int
    origin: int
    position: int


class Task(NamedTuple):
    """One batch to make. `keys` is the pickled list that a sampler gave."""

    epoch: int
    origin: int
    position: int
    rows: int
    run_rows: int
    keys: bytes | None = None


def run_rows(rows: int, whole: bool) -> int:
    """The length of a run. User code is reseeded for each, so it depends on nothing else."""
    return rows if whole else max(1, min(8, rows // 8))


@dataclass(frozen=True)
class Order:
    size: int
    seed: int
    shuffle: bool
    sampled: bool = False
    carry_on: bool = False
    rank: int = 0
    world_size: int = 1

    def draw_key(self, epoch: int) -> int:
        return mix(self.seed, _DRAWS, epoch, self.rank if self.sampled else 0)

    def positions(self, position: int) -> tuple[int, int]:
        """The position of this rank's first row in a batch, and the step to its next."""
        return (position, 1) if self.sampled else (position + self.rank, self.world_size)

    def rows(self, epoch: int, origin: int, position: int, first: int, count: int) -> Array:
        start, stride = self.positions(origin + position)
        key = mix(self.seed, _SHUFFLE) if self.shuffle else None
        lap = 0 if self.carry_on else epoch
        return source_rows(
            key, self.size, lap, start + first * stride, stride, count, self.carry_on
        )

    def indices(self, task: Task) -> Any:
        if task.keys is not None:
            keys = pickle.loads(task.keys)
            return np.array(keys, np.int64) if all(type(key) is int for key in keys) else keys
        rows = self.rows(task.epoch, task.origin, task.position, 0, task.rows)
        if not self.carry_on:
            start, stride = self.positions(task.position)
            rows[start + stride * np.arange(task.rows) >= self.size] = -1
        return rows


class Course:
    """The batches from some place on. `ahead` holds those worked out but not yet delivered."""

    def __init__(self) -> None:
        self.ahead: deque[Task] = deque()
        self.failure: Failure | None = None
        """Why nothing follows the tasks ahead."""

    def attach(self, post: Any) -> None:
        """Start, or start again, on a ring."""

    def pump(self) -> None:
        """Keep up whatever `extend` depends on."""

    def expects(self, epoch: int) -> bool:
        """Whether `extend` may yet find a task of this epoch, although it has none now."""
        return False

    def extend(self) -> bool:
        """Add to `ahead`, if there is another task."""
        raise NotImplementedError

    def continues(self, place: Place) -> bool:
        """Whether a traversal from `place` may take this course over, with what it prefetched."""
        return False


@dataclass(frozen=True)
class Batching:
    """Cuts our own order into batches."""

    order: Order
    batch_size: int
    drop_last: bool
    whole_runs: bool
    steps: int | None = None

    def __len__(self) -> int:
        step = self.batch_size * self.order.world_size
        return self.steps or (self.order.size + (0 if self.drop_last else step - 1)) // step

    def start_of(self, epoch: int) -> Place:
        return Place(epoch, epoch * (self.steps or 0) * self.batch_size * self.order.world_size, 0)

    def task(self, epoch: int, origin: int, position: int) -> Task | None:
        size, ranks = self.batch_size, self.order.world_size
        if self.steps:
            rows = size if position < self.steps * size * ranks else 0
        elif self.drop_last:
            rows = size if position + size * ranks <= self.order.size else 0
        else:
            rows = min(size, -((position - self.order.size) // ranks))
        if rows <= 0:
            return None
        return Task(epoch, origin, position, rows, run_rows(rows, self.whole_runs))

    def course(self, place: Place) -> Course:
        return _OwnCourse(self, place)


class _OwnCourse(Course):
    """Runs on into the following epochs, so that the workers do not idle at an epoch's end."""

    def __init__(self, batching: Batching, place: Place) -> None:
        super().__init__()
        self._batching = batching
        self._next = batching.task(*place)

    def extend(self) -> bool:
        # Several at once: after a training step the caches are cold, and only the first is slow.
        batching, task = self._batching, self._next
        tasks: list[Task] = []
        while task and len(tasks) < 16:
            tasks.append(task)
            end = task.position + task.rows * batching.order.world_size
            task = batching.task(task.epoch, task.origin, end) or batching.task(
                task.epoch + 1, task.origin + end if batching.steps else 0, 0
            )
        # Python checks for signals after calls, so Ctrl-C cannot come between these two.
        self._next = task
        self.ahead.extend(tasks)
        return bool(tasks)

    def continues(self, place: Place) -> bool:
        return bool(self.ahead) and self.ahead[0][:3] == place
