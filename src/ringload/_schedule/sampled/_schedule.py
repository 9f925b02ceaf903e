"""Batches from a user's sampler or batch sampler."""

import itertools
import pickle
from time import monotonic_ns
from typing import Any, NamedTuple

from ringload._core._config import Config
from ringload._schedule._by_key import setup_of
from ringload._schedule._order import Draws
from ringload._schedule._protocol import Schedule, Sharing
from ringload._schedule._ranks import Ranks
from ringload._schedule._tasks import Bookmark, Position, Task, TaskQueue, range_rows
from ringload._schedule.sampled._order import SampledOrder, SamplerKeys
from ringload._schedule.sampled._passes import Passes, known_length
from ringload._schedule.sampled._user_sampler import Sampler
from ringload._stats._clock import Clock

_MAX_SPARES = 16


class _Paused(NamedTuple):
    """Passes that an epoch has left after `total` items, for the next to go on with."""

    total: int
    passes: Passes


class _Marked(NamedTuple):
    position: Position
    bookmark: Bookmark


class _Opened(NamedTuple):
    """Where a pass was opened, and the sampler's state before it was read ahead."""

    position: Position
    state: Any


class SampledSchedule(Schedule):
    """Positions count the sampler's items, which for a batch sampler are whole batches.

    Several ranks all read the same items, and take turns. With `steps`, passes over the sampler
    follow each other without end, and it is told the number of the pass in place of the epoch.
    """

    def __init__(self, config: Config, ranks: Ranks, draws: Draws, clock: Clock) -> None:
        batched = config.batch_sampler is not None
        order = SampledOrder(graph=config.graph, ranks=ranks, draws=draws, batched=batched)
        super().__init__(order, config)
        self.kind = "batch_sampler" if batched else "sampler"
        self.clock = clock
        self.sampler = Sampler(
            config.any_sampler, batched, config.on_error != "raise", config.tells_epochs
        )
        self._paused: _Paused | None = None
        self._restored: _Marked | None = None
        self._opened: _Opened | None = None
        self._finished: int | None = None
        """The epoch that the user had given the sampler, if a restored state is from its end."""
        self._len_holds = True
        """False once the sampler has gone on past its `len`."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_paused": None}

    def queue(self, position: Position) -> TaskQueue:
        return _SampledQueue(self, position)

    def _items(self) -> int:
        return len(self.sampler.given)

    def is_over(self, position: Position) -> bool:
        sized = self.steps or (self._len_holds and known_length(self.sampler.given) is not None)
        return bool(sized and super().is_over(position))

    def sampler_seed(self) -> int | None:
        return self.sampler.own_seed()

    def setup(self) -> dict[str, Any]:
        return setup_of(self.order.source)

    def sharing(self) -> Sharing:
        ranks = self.order.ranks
        if ranks.world_size > 1:
            return Sharing(ranks.world_size, is_global=True, deals_sampler=True)
        return Sharing(ranks.processes, is_global=False)

    def _is_at(self, marked: Position, position: Position) -> bool:
        return marked.total == position.total if self.steps else marked == position

    def bookmark(self, position: Position, last: Task | None, over: bool) -> Bookmark:
        latest = _Marked(last.after, last.bookmark) if last and last.bookmark else None
        for mark in (latest, self._restored):
            if mark and self._is_at(mark.position, position) and (self.steps or not over):
                return {**mark.bookmark, "rank": self.order.ranks.process}
        epoch = self.sampler.users_epoch() if last else self._finished
        upcoming, opened = self.following(position, True) if over else position, self._opened
        state = opened.state if opened and opened.position == upcoming else self.sampler.state()
        return {"between": state, "finished": epoch if over else None}

    def restore(self, position: Position, bookmark: Bookmark) -> None:
        self._paused = self._restored = self._opened = None
        self._finished = bookmark.get("finished")
        if "between" in bookmark:
            self.sampler.load(bookmark["between"])
        else:
            self._len_holds &= not self.is_over(position)
            ranks = self.order.ranks
            alike = ranks.world_size > 1 or bookmark["rank"] == ranks.process
            self._restored = _Marked(position, bookmark if alike else {**bookmark, "digest": None})

    def chosen_by_user(self) -> bool:
        return self._finished is not None and self.sampler.users_epoch() == self._finished

    def epoch_was_set(self) -> None:
        self._opened = None
        self.sampler.take_over()

    def passes_at(self, position: Position) -> Passes:
        offset, endless = position.total, bool(self.steps)
        paused, self._paused = self._paused, None
        if paused and paused.total == offset:
            return paused.passes
        if self._restored and self._is_at(self._restored.position, position):
            return Passes.at(self.sampler, self._restored.bookmark, endless)
        number = 0 if endless else position.epoch
        if endless and (length := known_length(self.sampler.given)):
            number, offset = divmod(offset, length)
        self._opened = _Opened(position, self.sampler.state())
        passes = Passes(self.sampler, number, endless)
        passes.skip(offset)
        return passes

    def draw(self, passes: Passes, start: Position) -> Task | None:
        if self.steps and self.is_over(start):
            return None
        items = passes.take(self.step_items)
        if not items or (self.drop_last and len(items) < self.step_items):
            return None
        end = start.taken + len(items)
        if self.steps and end >= self.steps * self.step_items:
            self._paused = _Paused(start.origin + end, passes)
        keys = self._keys(items, passes.spares if self.sampler.wants_spares else [])
        if not keys and not self.whole_ranges:
            raise ValueError(
                "The batch_sampler gave an empty batch. Leave those out, or pass a collate_fn."
            )
        rows = len(keys) or 1  # A worker needs a row to claim, also if that has no key.
        task = Task(
            start.epoch,
            start.origin,
            start.taken,
            rows,
            range_rows(rows, self.whole_ranges),
            pickle.dumps(keys),
            end,
            passes.bookmark(),
        )
        # This also lets the sampler finish its pass, before anyone asks for its state.
        if not self.steps and self.is_over(task.after):
            self._len_holds = not passes.goes_on(self.step_items if self.drop_last else 1)
        return task

    def _share(self, items: list[Any]) -> tuple[list[Any], int]:
        """This rank's keys of a step, and how many at their end only even out the ranks."""
        rank, ranks = self.order.ranks.rank, self.order.ranks.world_size
        mine = items[rank::ranks]
        repeated = len(mine) * ranks < len(items)
        if repeated:
            mine.append(items[rank % len(items)])
        return (mine[0], repeated * len(mine[0])) if self.sampler.batched else (mine, int(repeated))

    def _keys(self, items: list[Any], spares: list[Any]) -> list[Any]:
        mine, repeats = self._share(items)
        if not (repeats or spares):
            return mine
        keys = SamplerKeys(mine)
        keys.repeats = repeats
        keys.spares = [*(itertools.chain(*spares) if self.sampler.batched else spares)][
            :_MAX_SPARES
        ]
        return keys


class _SampledQueue(TaskQueue):
    prefetches = False  # Without workers, a sampler must not be read ahead of the loop.

    def __init__(self, schedule: SampledSchedule, position: Position) -> None:
        super().__init__()
        self._schedule, self._position = schedule, position
        self._passes: Passes | None = None
        self._bookmark: Bookmark | None = None
        self._error: Exception | None = None

    def extend(self) -> bool:
        if self._error is None:
            try:
                return self._draw()
            except Exception as error:
                self._error = error
        if self.ahead:  # The batches before a sampler's error come first.
            return False
        raise self._error

    def has_failed(self) -> bool:
        return self._error is not None and not self.ahead

    def _draw(self) -> bool:
        # Ctrl-C ends a generator for good. It is put back only once its batch is safe, and
        # otherwise the next call finds the place again.
        schedule, started_ns = self._schedule, monotonic_ns()
        passes, self._passes = self._passes, None
        if passes is None and self._bookmark:
            passes = Passes.at(schedule.sampler, self._bookmark, bool(schedule.steps))
        passes = passes or schedule.passes_at(self._position)
        task = schedule.draw(passes, self._position)
        schedule.clock.add_own_work("sampler", started_ns, calls=task is not None)
        if task is None:
            self._passes = passes
            return False
        self._position, self._passes, self._bookmark = task.after, passes, task.bookmark
        self.ahead.append(task)
        return True
