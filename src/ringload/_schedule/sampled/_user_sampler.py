"""A user's sampler as the loader sees it: something with an epoch, and perhaps a state."""

import base64
import contextlib
import copy
import sys
import zlib
from typing import Any

import numpy as np


def part_with(given: Any, attribute: str) -> Any:
    """The sampler if it has this attribute, or else the one that it batches, or else None."""
    parts = given, getattr(given, "sampler", None)
    return next((part for part in parts if hasattr(part, attribute)), None)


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
        if isinstance(self.watch, _EpochWatch):
            if self.watch.sampler is not sampler:  # A shallow copy has its original's.
                self.watch = vars(sampler)["set_epoch"] = copy.copy(self.watch)
                self.watch.sampler = sampler
        else:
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


def _without_watch(state: Any) -> Any:
    """A state made from `vars(self)` has it, and would restore one that tells another sampler."""
    if isinstance(state, dict) and isinstance(state.get("set_epoch"), _EpochWatch):
        return {name: value for name, value in state.items() if name != "set_epoch"}
    return state


def watch_epochs(given: Any) -> _EpochSetter | None:
    part = part_with(given, "set_epoch")
    return None if part is None else _EpochSetter(part)


class Sampler:
    """A sampler or batch sampler, with whichever parts of it have an epoch or a state."""

    def __init__(self, given: Any, batched: bool, wants_spares: bool, tells_epochs: bool) -> None:
        self.given, self.batched, self.wants_spares = given, batched, wants_spares
        self._tells_epochs = tells_epochs
        self._setter = watch_epochs(given)
        self._watch = self._setter and self._setter.watch
        self.stateful = part_with(given, "load_state_dict")
        self._drawing = part_with(given, "generator")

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

    def own_seed(self) -> int | None:
        generator = self._generator(shared=False)
        return None if generator is None else int(generator.initial_seed())

    def has_state(self) -> bool:
        """Of its own, which the global generator is not."""
        return self.stateful is not None or self._generator(shared=False) is not None

    def state(self, shared: bool = False) -> Any:
        if self.stateful is not None:
            return copy.deepcopy(_without_watch(self.stateful.state_dict()))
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
