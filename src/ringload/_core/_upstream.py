"""What an op may know of the source and the ops before it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ringload._core._errors import Origin
from ringload._core._targets import Declaration
from ringload._native.rows import Rng


class OtherSamples(NamedTuple):
    """The samples of an indexed source, as they would reach an op. A worker calls these."""

    random_key: Callable[[Rng], Any]
    sample_at: Callable[[Any, Rng], Any]
    origin: Callable[[Any], Origin]

    def after(
        self, step: Callable[[Any, Rng], Any], recall: Callable[[Any], Any] | None
    ) -> "OtherSamples":
        def sample_at(key: Any, rng: Rng) -> Any:
            # Both halves are drawn first, so that it does not show whether a sample is recalled.
            earlier, own = Rng(rng.bits()), Rng(rng.bits())
            if recall and (sample := recall(key)) is not None:
                return sample
            return step(self.sample_at(key, earlier), own)

        return self._replace(sample_at=sample_at)


class Upstream(NamedTuple):
    targets: Declaration | None = None
    """The latest that was made."""
    others: OtherSamples | None = None
    """None for a stream, and after an op that changes the number of samples."""
    named: frozenset[Any] = frozenset()
    """The fields that any op of the list moves by name. Their types do not make them follow."""
