"""Ops that drop or multiply samples."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ringload._core._op import Op, Step, name_of
from ringload._native.samples import realize


@dataclass(frozen=True)
class _WithFunction(Op):
    fn: Callable[[Any], Any]

    changes_count = True

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise TypeError(f"{type(self).__name__} needs a function, and {self.fn!r} is not one.")

    def make_step(self) -> Step:
        return self._make_count_step(True, True)

    def draws_randomly(self) -> bool:
        return False  # As far as is known. It is not pure, so Cache asks the user.

    def _name_in_stats(self) -> str:
        return f"{type(self).__name__}({name_of(self.fn)})"


@dataclass(frozen=True)
class Filter(_WithFunction):
    """Keeps only the samples for which a function returns true.

    Batches stay full, so the loader has no `len()` without `steps_per_epoch`. After `Decode`, an
    image is decoded only if the function looks at it or keeps the sample. It is still fastest to
    filter first.

    Args:
        fn: Called as `fn(sample)`. It must not change the sample.
    """

    _only_drops = True

    def _make_count_step(self, deferred: bool, shared: bool) -> Step:
        keeps = self.fn

        def step(sample: Any, _: Any) -> tuple[Any, ...]:
            return (sample,) if keeps(sample) else ()

        def lazy_step(sample: Any, _: Any) -> tuple[Any, ...]:
            if type(sample) is not dict:
                return step(realize(sample, False), _)
            fields = _ComputedOnUse(sample)
            return (dict(dict.items(fields)),) if keeps(fields) else ()

        return lazy_step if deferred else step

    def _lends_arrays(self) -> bool:
        return False


@dataclass(frozen=True)
class FlatMap(_WithFunction):
    """Replaces each sample with any number of samples.

    The loader has no `len()` then, without `steps_per_epoch`. With `shuffle=True`, the new samples
    are shuffled among those made from neighbouring samples.

    Args:
        fn: Called as `fn(sample)`. It yields the new samples, or returns a list of them.
    """

    def _make_count_step(self, deferred: bool, shared: bool) -> Step:
        function = self.fn

        def step(sample: Any, _: Any) -> Iterable[Any]:
            samples = function(realize(sample, shared) if deferred or shared else sample)
            if isinstance(samples, Mapping | str | bytes) or not isinstance(samples, Iterable):
                raise TypeError(
                    f"It returned a {type(samples).__name__}. Yield the samples, or return a list "
                    "of them, which may be empty."
                )
            return samples

        return step


class _ComputedOnUse(dict[Any, Any]):
    """A sample whose deferred arrays are computed when they are asked for."""

    def __getitem__(self, key: Any) -> Any:
        value = self[key] = realize(super().__getitem__(key), False)
        return value

    def __iter__(self) -> Iterator[Any]:  # With this, `dict()` and `**` use `__getitem__`.
        return super().__iter__()

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def copy(self) -> dict[Any, Any]:
        return dict(self)

    def values(self) -> Any:
        return dict(self).values()

    def items(self) -> Any:
        return dict(self).items()
