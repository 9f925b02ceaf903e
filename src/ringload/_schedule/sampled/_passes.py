"""Reading a user's sampler, and finding the same place in it again after a restart.

A sampler is read ahead of the delivered batches, so its present state is of no use. A *bookmark*
holds the state that it had when the pass opened, and how many items to skip. A sampler whose state
includes its position does not replay from there; the digest shows that, and `latest` then serves.
"""

import itertools
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

from ringload._schedule._tasks import Bookmark
from ringload._schedule.sampled._order import plain_keys
from ringload._schedule.sampled._user_sampler import Sampler

_SPARES = 8


def _describable(key: Any) -> Any:
    """Without the parts whose `repr` may differ between runs."""
    if isinstance(key, list | tuple):
        return [_describable(part) for part in key]
    return key if isinstance(key, int | float | str | bytes) else None


def _digest(item: Any) -> int:
    keys = item if isinstance(item, list) else [item]
    return zlib.crc32(ascii(keys if keys and type(keys[0]) is int else _describable(keys)).encode())


def _raising(error: Exception) -> Iterator[Any]:
    yield from ()
    raise error


class Passes:
    """A place in a sampler's items. If `endless`, one pass follows another."""

    def __init__(self, sampler: Sampler, number: int, endless: bool) -> None:
        self._sampler, self._endless = sampler, endless
        self._open(number)

    def _open(self, number: int) -> None:
        sampler = self._sampler
        sampler.tell(number)
        self._number, self._taken, self._last = number, 0, None
        self._length = known_length(sampler.given) if sampler.has_state() else None
        self._opening = sampler.state(shared=True)
        self._items: Iterator[Any] = iter(sampler.given)
        self.spares: list[Any] = []
        """The first items of the pass, to stand in for a batch that has only bad samples."""
        if sampler.wants_spares and sampler.stateful is None:
            self.spares = self._read(_SPARES)
            self._items = itertools.chain(self.spares, self._items)

    def _read(self, count: int) -> list[Any]:
        items = list(itertools.islice(self._items, count))
        return [plain_keys(list(i)) for i in items] if self._sampler.batched else plain_keys(items)

    def _take_from_pass(self, count: int) -> list[Any]:
        items = self._read(count)
        self._taken += len(items)
        if items:
            self._last, self.spares = items[-1], self.spares or items[:_SPARES]
            # A sampler may draw again as it ends. Let it, before anyone asks for its state.
            if self._taken == self._length:
                self._items = itertools.chain(list(itertools.islice(self._items, 1)), self._items)
        return items

    def take(self, count: int) -> list[Any]:
        items = self._take_from_pass(count)
        if not self._taken and self._sampler.stateful is not None:
            # Its state was from the end of a pass, which it had to finish first.
            self._open(self._number)
            items = self._take_from_pass(count)
        while self._endless and len(items) < count:
            if not self._taken:
                raise ValueError("The sampler is empty, so steps_per_epoch cannot be met.")
            self._open(self._number + 1)
            items += self._take_from_pass(count - len(items))
        return items

    def goes_on(self, count: int) -> bool:
        """Whether `count` more items, or an error, are to come. They stay to be taken."""
        try:
            items = self._read(count)
        except Exception as error:
            self._items = _raising(error)
            return True
        self._items = itertools.chain(items, self._items)
        return len(items) == count

    def skip(self, count: int) -> None:
        for done in range(0, count, 1 << 16):
            self.take(min(count - done, 1 << 16))

    def bookmark(self) -> Bookmark:
        return {
            "pass": self._number,
            "taken": self._taken,
            "digest": _digest(self._last),
            "opening": self._opening,
            "latest": None if self._sampler.stateful is None else self._sampler.state(),
        }

    @classmethod
    def at(cls, sampler: Sampler, mark: Bookmark, endless: bool) -> "Passes":
        """A bookmark without a digest is another rank's, whose items were different."""
        present = None if sampler.has_state() else sampler.state(shared=True)
        sampler.load(mark["opening"], shared=True)
        passes = cls(sampler, mark["pass"], False)
        passes.skip(mark["taken"])
        sampler.load(present, shared=True)  # The global generator belongs to the user.
        if passes._taken != mark["taken"] or mark["digest"] not in (None, _digest(passes._last)):
            if mark["latest"] is None:
                warnings.warn(
                    "The sampler does not repeat the order that it had when the state was saved, "
                    "so this epoch may repeat some samples and miss others. Seed it by the "
                    "epoch, or give it state_dict() and load_state_dict().",
                    stacklevel=2,
                )
            else:
                sampler.load(mark["latest"])
                passes._items, passes._taken = iter(sampler.given), mark["taken"]
        passes._endless = endless
        return passes


def known_length(sampler: Any) -> int | None:
    try:
        return len(sampler)
    except (TypeError, NotImplementedError):
        return None
