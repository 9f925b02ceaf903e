"""`on_error="skip"` and `"replace"`: how a worker repairs a batch."""

from collections.abc import Callable, Iterator
from typing import Any

from ringload._collate._batch import Overflow
from ringload._collate._repairs import Repairs, Substitute
from ringload._core._errors import Failure
from ringload._native.claims import FAILURE


class Unrepairable(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class ErrorPolicy:
    """Deals with one batch's bad rows, in the worker that finishes it and in row order.

    `substitutes(row)` gives samples to try, and `redo(row, key)` the try's overflow values.
    """

    def __init__(
        self,
        on_error: str,
        rows: int,
        substitutes: Callable[[int], Iterator[Substitute]],
        redo: Callable[[int, Any], Overflow],
    ) -> None:
        self._on_error, self._substitutes, self._redo = on_error, substitutes, redo
        self._untried: dict[int, Iterator[Substitute]] = {}
        self.result = Repairs([], list(range(rows)), {})

    def apply(self, row: int, failure: Failure, overflow: Overflow) -> None:
        failures, rows, replaced = self.result.failures, self.result.rows, self.result.replaced
        if self._on_error == "raise" or not failure.is_the_samples_fault:
            raise Unrepairable(failure)
        if row not in self._untried:
            self._untried[row] = self._substitutes(row)
            failures.append(failure)
        for leaf in list(overflow):
            overflow[leaf].pop(row, None)
            if not overflow[leaf]:
                del overflow[leaf]
        # A rank that dropped a whole batch would fall out of step with the others.
        substitutes = self._untried[row] if self._on_error == "replace" or rows == [row] else ()
        for substitute in substitutes:
            fresh = self._redo(row, substitute.key)
            if FAILURE not in fresh:
                for leaf, values in fresh.items():
                    overflow.setdefault(leaf, {}).update(values)
                replaced[row] = substitute.source_row if self._on_error == "replace" else -1
                return
            if not fresh[FAILURE][row].is_the_samples_fault:
                raise Unrepairable(fresh[FAILURE][row])
        rows.remove(row)
        replaced.pop(row, None)
