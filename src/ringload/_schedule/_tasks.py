"""Which rows make up each batch, when no sampler decides: a pure function of the position."""

import contextlib
import operator
import pickle
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ringload._core._errors import Failure
from ringload._native.leaves import Array
from ringload._native.rows import mix, source_rows

# Separate the uses of one seed.
_SHUFFLE, _DRAWS, _SUBSTITUTES, _RANKS = 1, 2, 5, 6

MAX_SUBSTITUTES = 64


class Place(NamedTuple):
    """A point in a run. `position` counts the samples that all ranks have taken in `epoch`.

    `origin` counts those of earlier epochs, where epochs carry on through the data; else it is 0.
    A sampler's items are counted in place of samples, and of a stream only this rank's records.
    """

    epoch: int
    origin: int
    position: int


class Task(NamedTuple):
    """One batch to make. The workers get the fields up to `keys`, a sampler's pickled list.

    `end` is the position of the next, and `bookmark` the sampler's place there.
    """

    epoch: int
    origin: int
    position: int
    rows: int
    range_rows: int
    keys: bytes | None
    end: int = 0
    bookmark: Any = None

    @property
    def after(self) -> Place:
        return Place(self.epoch, self.origin, self.end)


class Keys(list[Any]):
    """A sampler's keys, of which the last `repeats` even out the ranks."""

    repeats: int
    spares: list[Any]


def plain_keys(keys: list[Any]) -> list[Any]:
    """With NumPy's and torch's integers as Python's."""

    def plain(key: Any) -> Any:
        with contextlib.suppress(TypeError):
            return key if getattr(key, "ndim", 0) else operator.index(key)
        return key

    return keys if set(map(type, keys)) == {int} else [plain(key) for key in keys]


def range_rows(rows: int, whole: bool) -> int:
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
    batched: bool = False
    draw_rank: int = 0
    """Where positions are not global, this keeps the ranks' draws apart."""
    first_epoch: int = 0
    """Draws count their epochs from here."""
    reseeds: bool = True
    """Whether the global generators are seeded for user code."""
    own_draws: bool = True
    """False for a run whose state does not say so: its iterable must repeat the draws it made."""

    def draw_key(self, epoch: int) -> int:
        return mix(
            self.seed,
            _DRAWS,
            (epoch - self.first_epoch) % 2**64,
            self.draw_rank if self.sampled else 0,
        )

    def rank_seed(self) -> int:
        """A seed that no other rank has, unless they all load the same batches."""
        rank = self.draw_rank if self.sampled else self.rank
        return mix(self.seed, _RANKS, rank) if rank and self.own_draws else self.seed

    def positions(self, position: int) -> tuple[int, int]:
        """The position of this rank's first row in a batch, and the step to its next."""
        if self.sampled:
            return position << 24 * self.batched, 1
        return position + self.rank, self.world_size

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
            repeats = getattr(keys, "repeats", 0)
            keys = plain_keys(keys[: len(keys) - repeats]) + [-1] * repeats
            return np.array(keys, np.int64) if all(type(key) is int for key in keys) else keys
        rows = self.rows(task.epoch, task.origin, task.position, 0, task.rows)
        if not self.carry_on:
            start, stride = self.positions(task.position)
            rows[start + stride * np.arange(task.rows) >= self.size] = -1
        return rows

    def substitution_key(self, task: Task, row: int) -> int:
        start, stride = self.positions(task.position)
        return mix(self.draw_key(task.epoch), _SUBSTITUTES, start + row * stride)

    def substitutes(self, task: Task, row: int) -> list[Any]:
        """Keys to try in place of a bad row. A sampler may stand for a split, so only its own."""
        if task.keys is not None:
            keys = pickle.loads(task.keys)
            return [*keys[row + 1 :], *keys[:row]][:MAX_SUBSTITUTES] + getattr(keys, "spares", [])
        key, count = self.substitution_key(task, row), min(self.size, MAX_SUBSTITUTES)
        return list(source_rows(key, self.size, 0, 0, 1, count, False).tolist())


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

    def has_failed(self) -> bool:
        """Whether nothing is left but an error."""
        return bool(self.failure) and not self.ahead

    def continues(self, place: Place) -> bool:
        """Whether a traversal from `place` may take this course over, with what it prefetched."""
        return False


class Cutting:
    """Cuts an order into batches and epochs. With `steps`, epochs carry on through the data."""

    def __init__(
        self, order: Order, batch_size: int, drop_last: bool, whole_ranges: bool, steps: int | None
    ) -> None:
        self.order, self.batch_size, self.drop_last = order, batch_size, drop_last
        self.whole_ranges, self.steps = whole_ranges, steps
        self.step_items = batch_size * order.world_size
        """How far a full batch moves the position."""

    def _items(self) -> int:
        """The positions of one pass over the data. Raises TypeError if that is not known."""
        raise NotImplementedError

    def course(self, place: Place) -> Course:
        raise NotImplementedError

    def __len__(self) -> int:
        step = self.step_items
        return self.steps or (self._items() + (0 if self.drop_last else step - 1)) // step

    def start_of(self, epoch: int) -> Place:
        return Place(epoch, epoch * (self.steps or 0) * self.step_items, 0)

    def following(self, place: Place, ended: bool) -> Place:
        """The start of the epoch after that of `place`, which has perhaps `ended` there."""
        if not self.steps:
            return Place(place.epoch + 1, 0, 0)
        left = 0 if ended else max(0, self.steps - place.position // self.step_items)
        return Place(place.epoch + 1, place.origin + place.position + left * self.step_items, 0)

    def is_over(self, place: Place) -> bool:
        """Whether the epoch is known to have no further batch."""
        if self.steps:
            return place.position >= self.steps * self.step_items
        return place.position + (self.step_items if self.drop_last else 1) > self._items()

    def bookmark(self, place: Place, last: Task | None, over: bool) -> Any:
        """What `restore` needs beside the place, as JSON."""

    def restore(self, place: Place, bookmark: Any) -> None:
        """Prepare for a course from a saved place."""

    def can_change_ranks(self, place: Place, bookmark: Any) -> bool:
        """Whether another number of ranks can go on from there, which is between two epochs."""
        return True

    def chosen_by_user(self) -> bool:
        """Whether the user has asked for the restored epoch behind the loader's back."""
        return False

    def epoch_was_set(self) -> None:
        """Told of the loader's `set_epoch`."""


class Batching(Cutting):
    """Our own order."""

    def _items(self) -> int:
        return self.order.size

    def task(self, epoch: int, origin: int, position: int) -> Task | None:
        if self.is_over(Place(epoch, origin, position)):
            return None
        rows, ranks = self.batch_size, self.order.world_size
        if not self.steps:
            rows = min(rows, -((position - self.order.size) // ranks))
        runs = range_rows(rows, self.whole_ranges)
        return Task(epoch, origin, position, rows, runs, None, position + rows * ranks)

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
            task = batching.task(*task.after) or batching.task(
                *batching.following(task.after, True)
            )
        # Python checks for signals after calls, so Ctrl-C cannot come between these two.
        self._next = task
        self.ahead.extend(tasks)
        return bool(tasks)

    def continues(self, place: Place) -> bool:
        return bool(self.ahead) and self.ahead[0][:3] == place
