"""Reading a user's sampler, and finding the same place in it again after a restart.

A sampler is read ahead of the delivered batches, so its present state is of no use. A *bookmark*
holds the state that it had when the pass opened, and how many items to skip. A sampler whose state
includes its position does not replay from there; the digest shows that, and `latest` then serves.
"""

import base64
import contextlib
import copy
import itertools
import operator
import sys
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

Bookmark = dict[str, Any]

_SPARES = 8


class _EpochWatch:
    """Stands in for a sampler's `set_epoch`, to learn whether the user calls it."""

    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler
        self.original = vars(sampler).get("set_epoch")
        self.epoch = getattr(sampler, "epoch", None) or None
        """What the user has set. It is `fresh` until a pass has begun with it."""
        self.fresh = self.epoch is not None

    def tell(self, *args: Any, **kwargs: Any) -> Any:
        if self.original:
            return self.original(*args, **kwargs)
        return type(self.sampler).set_epoch(self.sampler, *args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.epoch, self.fresh = [*args, *kwargs.values(), 0][0], True
        return self.tell(*args, **kwargs)


class _EpochSetter:
    """Tells a sampler each epoch, until the user sets one."""

    def __init__(self, sampler: Any) -> None:
        self._sampler, self._told = sampler, 0
        self.watch = getattr(sampler, "__dict__", {}).get("set_epoch")
        if not isinstance(self.watch, _EpochWatch):
            self.watch = None
            if hasattr(type(sampler), "set_epoch"):
                with contextlib.suppress(AttributeError, TypeError):  # It has slots, or is frozen.
                    self.watch = vars(sampler)["set_epoch"] = _EpochWatch(sampler)

    def tell(self, epoch: int) -> None:
        if self.watch:
            self.watch.fresh = False
            if self.watch.epoch is None:
                self.watch.tell(epoch)
        elif getattr(self._sampler, "epoch", self._told) == self._told:
            self._sampler.set_epoch(epoch)
            self._told = epoch


def watch_epochs(given: Any) -> _EpochSetter | None:
    parts = given, getattr(given, "sampler", None)
    return next((_EpochSetter(part) for part in parts if hasattr(part, "set_epoch")), None)


def plain_keys(keys: list[Any]) -> list[Any]:
    """With NumPy's and torch's integers as Python's."""

    def plain(key: Any) -> Any:
        with contextlib.suppress(TypeError):
            return key if getattr(key, "ndim", 0) else operator.index(key)
        return key

    return keys if set(map(type, keys)) == {int} else [plain(key) for key in keys]


def _describable(key: Any) -> Any:
    """Without the parts whose `repr` may differ between runs."""
    if isinstance(key, list | tuple):
        return [_describable(part) for part in key]
    return key if isinstance(key, int | float | str | bytes) else None


def _digest(item: Any) -> int:
    keys = item if isinstance(item, list) else [item]
    return zlib.crc32(ascii(keys if keys and type(keys[0]) is int else _describable(keys)).encode())


class Sampler:
    """A sampler or batch sampler, with whichever parts of it have an epoch or a state."""

    def __init__(self, given: Any, batched: bool, wants_spares: bool, tells_epochs: bool) -> None:
        self.given, self.batched, self.wants_spares = given, batched, wants_spares
        parts = [part for part in (given, getattr(given, "sampler", None)) if part is not None]
        self._tells_epochs = tells_epochs
        self._setter = watch_epochs(given)
        self._watch = self._setter and self._setter.watch
        self.stateful = next((part for part in parts if hasattr(part, "load_state_dict")), None)
        self._drawing = next((part for part in parts if hasattr(part, "generator")), None)

    def tell(self, number: int) -> None:
        if self._setter and self._tells_epochs:
            self._setter.tell(number)

    def users_epoch(self) -> int | None:
        epoch = self._watch.epoch if self._watch else None
        return epoch if isinstance(epoch, int) else None

    def take_over(self) -> None:
        """The user has set the loader's epoch, and the sampler's only for some earlier one."""
        if self._watch and not self._watch.fresh:
            self._watch.epoch = None

    def _generator(self, shared: bool) -> Any:
        """The torch generator that it draws from. `shared` allows the global one."""
        torch = sys.modules.get("torch")
        if not torch or self._drawing is None or self.stateful is not None:
            return None
        if self._drawing.generator is None:
            return torch.default_generator if shared else None
        return self._drawing.generator if type(self._drawing.generator) is torch.Generator else None

    def state(self, shared: bool = False) -> Any:
        if self.stateful is not None:
            return copy.deepcopy(self.stateful.state_dict())
        if (generator := self._generator(shared)) is not None:
            return base64.b85encode(zlib.compress(generator.get_state().numpy(), 1)).decode()
        return None

    def load(self, state: Any, shared: bool = False) -> None:
        if state is None:
            return
        if self.stateful is not None:
            before = dict(vars(self._watch)) if self._watch else {}
            self.stateful.load_state_dict(copy.deepcopy(state))
            if self._watch:  # If it has called its own set_epoch, that was not the user.
                vars(self._watch).update(before)
        elif isinstance(state, str) and (generator := self._generator(shared)) is not None:
            raw = np.frombuffer(zlib.decompress(base64.b85decode(state)), np.uint8)
            generator.set_state(sys.modules["torch"].from_numpy(raw.copy()))


class Passes:
    """A place in a sampler's items. If `endless`, one pass follows another."""

    def __init__(self, sampler: Sampler, number: int, endless: bool) -> None:
        self._sampler, self._endless = sampler, endless
        self._open(number)

    def _open(self, number: int) -> None:
        sampler = self._sampler
        sampler.tell(number)
        self._number, self._taken, self._last = number, 0, None
        self._length = known_length(sampler.given) if sampler.state() is not None else None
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
        while self._endless and len(items) < count:
            if not self._taken:
                raise ValueError("The sampler is empty, so steps_per_epoch cannot be met.")
            self._open(self._number + 1)
            items += self._take_from_pass(count - len(items))
        return items

    def drop_last(self, count: int) -> None:
        """Read the pass to its end if fewer than `count` items are left, as a loop would have."""
        if self._length is not None and not self._endless and self._length - self._taken < count:
            self._take_from_pass(count)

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
        present = sampler.state(shared=True) if sampler.state() is None else None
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
