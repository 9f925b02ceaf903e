"""Positions in a run, the batches to make from there, and the queue that holds them."""

from collections import deque
from typing import Any, NamedTuple

from ringload._core._errors import Failure
from ringload._shards._block_pool import BlockPool

Bookmark = dict[str, Any]
"""What a schedule needs, beside the position, to find its place again. It is JSON."""

_MAX_RANGE_ROWS = 8


class Position(NamedTuple):
    """A point in a run. `taken` counts the samples that all ranks have taken in `epoch`.

    `origin` counts those of earlier epochs, where epochs carry on through the data; else it is 0.
    A sampler's items are counted in place of samples, and of a stream only this rank's records.
    """

    epoch: int
    origin: int
    taken: int

    @property
    def total(self) -> int:
        return self.origin + self.taken


class Task(NamedTuple):
    """One batch to make, from `position` samples taken to `end`.

    The workers get the fields up to `keys`, which is a pickle of what to read unless they can work
    that out. `bookmark` is the sampler's place at `end`, or a stream's at both ends.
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
    def start(self) -> Position:
        return Position(self.epoch, self.origin, self.position)

    @property
    def after(self) -> Position:
        return tuple.__new__(Position, (self.epoch, self.origin, self.end))  # One call less.


def range_rows(rows: int, whole: bool) -> int:
    """The length of the row ranges that workers claim.

    User code is reseeded for each range, so this depends on nothing else.
    """
    return rows if whole else max(1, min(_MAX_RANGE_ROWS, rows // _MAX_RANGE_ROWS))


class TaskQueue:
    """The batches from some position on. It lives in the trainer, until the position jumps.

    `ahead` holds the tasks that are worked out but not yet delivered. The worker pool orders them,
    and the executor pops the first when it delivers it.
    """

    prefetches = True
    """Whether `extend` may be called after a delivery that has left `ahead` empty."""
    record_bytes = 0
    """How much of the ring a task's records take until it is delivered, on average."""

    def __init__(self) -> None:
        self.ahead: deque[Task] = deque()
        self.failure: Failure | None = None
        """Why nothing follows the tasks ahead."""

    def extend(self) -> bool:
        """Add to `ahead`, if there is another task."""
        raise NotImplementedError

    def head(self) -> Position:
        """Where the next batch starts, if work is done for batches that are not yet planned."""
        return Position(0, 0, 0)

    def may_go_on(self, epoch: int) -> bool:
        """Asked when `ahead` is empty, before workers are started for nothing."""
        return self.extend()

    def attach(self, blocks: BlockPool) -> None:
        """Called by a worker pool that starts, or starts again, on this queue."""

    def pump(self) -> None:
        """Keep up whatever `extend` depends on. The worker pool calls it often."""

    def expects(self, epoch: int) -> bool:
        """Whether `extend` may yet find a task of this epoch, although it has none now."""
        return False

    def has_failed(self) -> bool:
        """Whether nothing is left but an error."""
        return bool(self.failure) and not self.ahead

    def continues(self, position: Position) -> bool:
        """Whether an iterator from `position` may take this queue over, with what it prefetched."""
        return False
