"""Batches from a user's sampler or batch sampler, which runs in the trainer."""

import contextlib
import itertools
import operator
import pickle
from collections.abc import Iterator
from typing import Any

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
    """Cuts a sampler's keys into batches. With no `batch_size`, it yields batches itself."""

    def __init__(
        self, sampler: Any, batch_size: int | None, drop_last: bool, whole_runs: bool
    ) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last
        self.whole_runs = whole_runs
        told = [part for part in (sampler, getattr(sampler, "sampler", None)) if part is not None]
        self._setters = [_EpochSetter(part) for part in told if hasattr(part, "set_epoch")][:1]

    def __len__(self) -> int:
        size = self.batch_size or 1
        return (len(self.sampler) + (0 if self.drop_last else size - 1)) // size

    def start_of(self, epoch: int) -> Place:
        return Place(epoch, 0, 0)

    def course(self, place: Place) -> Course:
        for setter in self._setters:
            setter.tell(place.epoch)
        return _SampledCourse(self, place)

    def batches(self, skip: int) -> Iterator[list[Any]]:
        """One pass over the sampler, without its first `skip` keys."""
        if self.batch_size is None:
            for batch in self.sampler:
                keys = list(batch)
                if not keys:
                    raise ValueError("The batch_sampler gave an empty batch. Leave those out.")
                if skip < len(keys):
                    yield keys[skip:]
                skip = max(0, skip - len(keys))
            return
        stream = itertools.islice(self.sampler, skip, None)
        while keys := list(itertools.islice(stream, self.batch_size)):
            if len(keys) == self.batch_size or not self.drop_last:
                yield keys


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
        batches = batches or self._sampling.batches(position)
        keys = next(batches, None)
        if keys is None:
            self._batches = batches
            return False
        if set(map(type, keys)) != {int}:
            keys = [_plain(key) for key in keys]
        runs = run_rows(len(keys), self._sampling.whole_runs)
        task = Task(epoch, origin, position, len(keys), runs, pickle.dumps(keys))
        self._place, self._batches = Place(epoch, origin, position + len(keys)), batches
        self.ahead.append(task)
        return True
