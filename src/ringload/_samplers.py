"""Batches from a user's sampler or batch sampler, which runs in the trainer."""

import contextlib
import itertools
import operator
import pickle
from collections.abc import Iterator, Sized
from time import monotonic_ns
from typing import Any

from ringload._clock import Clock
from ringload._order import Course, Place, Task, run_rows


class _EpochWatch:
    """Stands in for a sampler's `set_epoch`, to learn whether the user calls it."""

    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler
        self.original = vars(sampler).get("set_epoch")
        self.called = bool(getattr(sampler, "epoch", 0))

    def tell(self, *args: Any, **kwargs: Any) -> Any:
        if self.original:
            return self.original(*args, **kwargs)
        return type(self.sampler).set_epoch(self.sampler, *args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.called = True
        return self.tell(*args, **kwargs)


class _EpochSetter:
    """Tells a sampler each epoch, until the user sets one."""

    def __init__(self, sampler: Any) -> None:
        self._sampler, self._told = sampler, 0
        self._watch = getattr(sampler, "__dict__", {}).get("set_epoch")
        if not isinstance(self._watch, _EpochWatch):
            self._watch = None
            if hasattr(type(sampler), "set_epoch"):
                with contextlib.suppress(AttributeError, TypeError):  # It has slots, or is frozen.
                    self._watch = vars(sampler)["set_epoch"] = _EpochWatch(sampler)

    def tell(self, epoch: int) -> None:
        if self._watch:
            if not self._watch.called:
                self._watch.tell(epoch)
        elif getattr(self._sampler, "epoch", self._told) == self._told:
            self._sampler.set_epoch(epoch)
            self._told = epoch


class Sampling:
    """Cuts a sampler's keys into batches. With no `batch_size`, it yields batches itself.

    With `steps`, passes over the sampler follow each other without end, and it is told the number
    of the pass in place of the epoch.
    """

    def __init__(
        self,
        sampler: Any,
        batch_size: int | None,
        drop_last: bool,
        whole_runs: bool,
        steps: int | None,
        clock: Clock,
    ) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last
        self.whole_runs, self.steps, self.clock = whole_runs, steps, clock
        told = [part for part in (sampler, getattr(sampler, "sampler", None)) if part is not None]
        self._setters = [_EpochSetter(part) for part in told if hasattr(part, "set_epoch")][:1]
        self._paused: tuple[int, Iterator[list[Any]]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_paused": None}

    def __len__(self) -> int:
        size = self.batch_size or 1
        return self.steps or (len(self.sampler) + (0 if self.drop_last else size - 1)) // size

    def start_of(self, epoch: int) -> Place:
        return Place(epoch, epoch * (self.steps or 0), 0)

    def course(self, place: Place) -> Course:
        return _SampledCourse(self, place)

    def batches(self, place: Place) -> Iterator[list[Any]]:
        """The rest of an epoch."""
        if self.steps:
            return self._carried_on(place.origin, (place.epoch + 1) * self.steps)
        if self.batch_size:
            return self._cut(itertools.islice(self._pass(place.epoch), place.position, None))
        return _without(place.position, self._cut(self._pass(place.epoch)))

    def _pass(self, number: int) -> Iterator[Any]:
        for setter in self._setters:
            setter.tell(number)
        items: Iterator[Any] = iter(self.sampler)
        return items

    def _cut(self, items: Iterator[Any]) -> Iterator[list[Any]]:
        if self.batch_size is None:
            for batch in items:
                if not (keys := list(batch)):
                    raise ValueError("The batch_sampler gave an empty batch. Leave those out.")
                yield keys
        while keys := list(itertools.islice(items, self.batch_size)):
            if len(keys) == self.batch_size or not self.drop_last:
                yield keys

    def _endless(self, skip: int) -> Iterator[Any]:
        number = 0
        if isinstance(self.sampler, Sized) and len(self.sampler):
            number, skip = divmod(skip, len(self.sampler))
        while True:
            count = 0
            for count, item in enumerate(self._pass(number), 1):
                if count > skip:
                    yield item
            if not count:
                raise ValueError("The sampler is empty, so steps_per_epoch cannot be met.")
            number, skip = number + 1, max(0, skip - count)

    def _carried_on(self, start: int, stop: int) -> Iterator[list[Any]]:
        paused, self._paused = self._paused, None
        if paused is None or paused[0] != start:
            paused = start, self._cut(self._endless(start * (self.batch_size or 1)))
        for number, batch in zip(range(start + 1, stop + 1), paused[1], strict=False):
            self._paused = (stop, paused[1]) if number == stop else None
            yield batch


def _without(skip: int, batches: Iterator[list[Any]]) -> Iterator[list[Any]]:
    for keys in batches:
        if skip < len(keys):
            yield keys[skip:]
        skip = max(0, skip - len(keys))


def _plain(key: Any) -> Any:
    with contextlib.suppress(TypeError):
        return operator.index(key)
    return key


class _SampledCourse(Course):
    def __init__(self, sampling: Sampling, place: Place) -> None:
        super().__init__()
        self._sampling, self._place = sampling, place
        self._batches: Iterator[list[Any]] | None = None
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

    def _draw(self) -> bool:
        # Ctrl-C ends a generator for good. It is put back only once its batch is safe, and
        # otherwise the next call starts the sampler again and skips what we have.
        batches, self._batches = self._batches, None
        epoch, origin, position = self._place
        started = monotonic_ns()
        batches = batches or self._sampling.batches(self._place)
        keys = next(batches, None)
        span = (started, None), (monotonic_ns(), None)
        self._sampling.clock.add("trainer", "sampler", *span, calls=keys is not None)
        if keys is None:
            self._batches = batches
            return False
        if set(map(type, keys)) != {int}:
            keys = [_plain(key) for key in keys]
        runs = run_rows(len(keys), self._sampling.whole_runs)
        task = Task(epoch, origin, position, len(keys), runs, pickle.dumps(keys))
        self._place, self._batches = Place(epoch, origin + 1, position + len(keys)), batches
        self.ahead.append(task)
        return True
