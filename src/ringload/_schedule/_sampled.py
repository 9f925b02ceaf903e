"""Batches from a user's sampler or batch sampler, which runs in the trainer."""

import itertools
import pickle
from time import monotonic_ns
from typing import Any

from ringload._schedule._sampler_passes import Bookmark, Passes, known_length
from ringload._schedule._tasks import Course, Cutting, Keys, Order, Place, Task, range_rows
from ringload._schedule._user_sampler import Sampler
from ringload._stats._clock import Clock


class Sampling(Cutting):
    """Positions count the sampler's items, which for a batch sampler are whole batches.

    Several ranks all read the same items, and take turns. With `steps`, passes over the sampler
    follow each other without end, and it is told the number of the pass in place of the epoch.
    """

    def __init__(self, sampler: Sampler, clock: Clock, order: Order, *cutting: Any) -> None:
        super().__init__(order, *cutting)
        self.sampler, self.clock = sampler, clock
        self._paused: tuple[int, Passes] | None = None
        self._restored: tuple[Place, Bookmark] | None = None
        self._opened: tuple[Place, Any] | None = None
        """Where the latest pass was opened, and the sampler's state before it was read ahead."""
        self._finished: int | None = None
        """The epoch that the user had given the sampler, if a restored state is from its end."""
        self._len_holds = True
        """False once the sampler has gone on past its `len`."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_paused": None}

    def _items(self) -> int:
        return len(self.sampler.given)

    def course(self, place: Place) -> Course:
        return _SampledCourse(self, place)

    def is_over(self, place: Place) -> bool:
        sized = self.steps or (self._len_holds and known_length(self.sampler.given) is not None)
        return bool(sized and super().is_over(place))

    def _is_at(self, marked: Place, place: Place) -> bool:
        return sum(marked[1:]) == sum(place[1:]) if self.steps else marked == place

    def bookmark(self, place: Place, last: Task | None, over: bool) -> Any:
        marks = [(last.after, last.bookmark)] if last else []
        for marked, mark in marks + ([self._restored] if self._restored else []):
            if self._is_at(marked, place) and (self.steps or not over):
                return {**mark, "rank": self.order.draw_rank}
        epoch = self.sampler.users_epoch() if last else self._finished
        upcoming, opened = self.following(place, True) if over else place, self._opened
        state = opened[1] if opened and opened[0] == upcoming else self.sampler.state()
        return {"between": state, "finished": epoch if over else None}

    def chosen_by_user(self) -> bool:
        return self._finished is not None and self.sampler.users_epoch() == self._finished

    def epoch_was_set(self) -> None:
        self._opened = None
        self.sampler.take_over()

    def can_change_ranks(self, place: Place, bookmark: Any) -> bool:
        return not (self.steps and place.origin + place.position)

    def restore(self, place: Place, bookmark: Any) -> None:
        self._paused = self._restored = self._opened = None
        self._finished = bookmark.get("finished")
        if "between" in bookmark:
            self.sampler.load(bookmark["between"])
        else:
            self._len_holds &= not self.is_over(place)
            alike = self.order.world_size > 1 or bookmark["rank"] == self.order.draw_rank
            self._restored = place, bookmark if alike else {**bookmark, "digest": None}

    def passes_at(self, place: Place) -> Passes:
        offset, endless = place.origin + place.position, bool(self.steps)
        paused, self._paused = self._paused, None
        if paused and paused[0] == offset:
            return paused[1]
        if self._restored and self._is_at(self._restored[0], place):
            return Passes.at(self.sampler, self._restored[1], endless)
        number = 0 if endless else place.epoch
        if endless and (length := known_length(self.sampler.given)):
            number, offset = divmod(offset, length)
        self._opened = place, self.sampler.state()
        passes = Passes(self.sampler, number, endless)
        passes.skip(offset)
        return passes

    def draw(self, passes: Passes, place: Place) -> Task | None:
        if self.steps and self.is_over(place):
            return None
        items = passes.take(self.step_items)
        if not items or (self.drop_last and len(items) < self.step_items):
            return None
        end = place.position + len(items)
        if self.steps and end >= self.steps * self.step_items:
            self._paused = place.origin + end, passes
        keys = self._keys(items, passes.spares if self.sampler.wants_spares else [])
        if not keys and not self.whole_ranges:
            raise ValueError(
                "The batch_sampler gave an empty batch. Leave those out, or pass a collate_fn."
            )
        rows = len(keys) or 1  # A worker needs a row to claim, also if that has no key.
        task = Task(
            *place,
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
        rank, ranks = self.order.rank, self.order.world_size
        mine = items[rank::ranks]
        repeated = len(mine) * ranks < len(items)
        if repeated:
            mine.append(items[rank % len(items)])
        return (mine[0], repeated * len(mine[0])) if self.sampler.batched else (mine, int(repeated))

    def _keys(self, items: list[Any], spares: list[Any]) -> list[Any]:
        mine, repeats = self._share(items)
        if not (repeats or spares):
            return mine
        keys = Keys(mine)
        keys.repeats = repeats
        keys.spares = list(itertools.chain(*spares) if self.sampler.batched else spares)[:16]
        return keys


class _SampledCourse(Course):
    def __init__(self, sampling: Sampling, place: Place) -> None:
        super().__init__()
        self._sampling, self._place = sampling, place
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
        sampling, started = self._sampling, monotonic_ns()
        passes, self._passes = self._passes, None
        if passes is None and self._bookmark:
            passes = Passes.at(sampling.sampler, self._bookmark, bool(sampling.steps))
        passes = passes or sampling.passes_at(self._place)
        task = sampling.draw(passes, self._place)
        span = (started, None), (monotonic_ns(), None)
        sampling.clock.add("trainer", "sampler", *span, calls=task is not None)
        if task is None:
            self._passes = passes
            return False
        self._place, self._passes, self._bookmark = task.after, passes, task.bookmark
        self.ahead.append(task)
        return True
