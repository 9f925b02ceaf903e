"""The part of a schedule that stays in the trainer: batches, epochs and saved positions."""

from typing import Any, NamedTuple

from ringload._core._config import Config
from ringload._schedule._order import Order
from ringload._schedule._tasks import Bookmark, Position, Task, TaskQueue

START_OVER = 'To go on from the start of that epoch instead, call set_epoch(state["epoch"]).'


class Sharing(NamedTuple):
    """How the ranks share the data, as a saved state records it."""

    world_size: int
    is_global: bool
    """All ranks take from one order, so another number of them can go on from anywhere."""
    deals_sampler: bool = False
    processes: int = 1
    """Over which an iterable may have sharded itself."""
    hands_over: bool = False
    """`resume` finds this rank's share of what another number of ranks have left."""


class Saved(NamedTuple):
    """The states that a loader was given: one rank's, or several from the same step."""

    version: int
    position: Position
    ended: bool
    world_size: int
    bookmarks: list[Bookmark | None]
    """The first is this process's own, if that can be told from their order."""


class Schedule:
    """Cuts an order into batches and epochs. With `steps`, epochs carry on through the data.

    A loader has one at a time. It makes another if the ranks change before its workers start.
    """

    kind: str
    """Its name in a saved state."""
    state_version = 1

    def __init__(self, order: Order, config: Config) -> None:
        self.order = order
        self.batch_size, self.drop_last = config.batch_size, config.drop_last
        self.steps = config.steps_per_epoch
        self.whole_ranges = config.collate_fn is not None
        """One worker makes all rows of a batch."""
        self.step_items = config.batch_size * order.ranks.world_size
        """How far a full batch moves the position."""

    def queue(self, position: Position) -> TaskQueue:
        raise NotImplementedError

    def _items(self) -> int:
        """The positions of one pass over the data. Raises TypeError if that is not known."""
        raise NotImplementedError

    def __len__(self) -> int:
        step = self.step_items
        return self.steps or (self._items() + (0 if self.drop_last else step - 1)) // step

    def start_of(self, epoch: int) -> Position:
        return Position(epoch, epoch * (self.steps or 0) * self.step_items, 0)

    def following(self, position: Position, ended: bool) -> Position:
        """The start of the epoch after that of `position`, which has perhaps `ended` there."""
        if not self.steps:
            return Position(position.epoch + 1, 0, 0)
        left = 0 if ended else max(0, self.steps - position.taken // self.step_items)
        return Position(position.epoch + 1, position.total + left * self.step_items, 0)

    def is_over(self, position: Position) -> bool:
        """Whether the epoch is known to have no further batch."""
        if self.steps:
            return position.taken >= self.steps * self.step_items
        return position.taken + (self.step_items if self.drop_last else 1) > self._items()

    def may_lose_steps(self) -> bool:
        """Whether a batch of nothing but bad samples, with no substitute at hand, is dropped."""
        return self.order.ranks.processes == 1 and not self.steps

    def last_step_rows(self, last: Task | None) -> int | None:
        """The real rows of all ranks in an epoch's last step: 0 if it is full, None if unknown."""
        return None

    def sampler_seed(self) -> int | None:
        """The seed of the sampler's own generator, if there is one."""
        return None

    def setup(self) -> dict[str, Any]:
        """What a saved state must agree on, beside the loader's arguments. It is JSON."""
        raise NotImplementedError

    def sharing(self) -> Sharing:
        raise NotImplementedError

    def bookmark(self, position: Position, last: Task | None, over: bool) -> Bookmark | None:
        """What `restore` needs beside the position. `last` is the latest batch delivered."""
        return None

    def restore(self, position: Position, bookmark: Bookmark) -> None:
        """Prepare for a queue from a saved position."""

    def resume(self, saved: Saved) -> Position:
        """The same, for a schedule that may need all ranks' bookmarks. Returns where to go on."""
        self.restore(saved.position, saved.bookmarks[0] or {})
        return saved.position

    def can_change_ranks(self, position: Position) -> bool:
        """Whether another number of ranks can go on from there, which is between two epochs."""
        return not (self.steps and position.total)

    def chosen_by_user(self) -> bool:
        """Whether the user has asked for the restored epoch behind the loader's back."""
        return False

    def epoch_was_set(self) -> None:
        """Told of the loader's `set_epoch`."""
