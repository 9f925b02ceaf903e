"""`on_error="skip"` and `"replace"`: a worker repairs the batch, and the trainer keeps a log."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ringload._collate._batch import Overflow
from ringload._collate._repairs import Repairs, Substitute
from ringload._core._errors import Failure, SampleError, printable
from ringload._native.claims import FAILURE

_MIN_FAILURES = 32  # Fewer say little about the data.
_MAX_LOGGED, _MAX_LISTED = 100, 100_000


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


class ErrorLog:
    """The samples that have failed, each once."""

    def __init__(self, budget: float) -> None:
        self._budget = budget
        self._failures: dict[bytes, Failure] = {}
        self._failed = self._left_out = 0

    def errors(self) -> list[SampleError]:
        found = (failure.exception() for failure in self._failures.values())
        return [error for error in found if isinstance(error, SampleError)]

    def enter(self, repairs: Repairs, samples: int) -> None:
        """`samples` were delivered before this batch, or planned for it."""
        for failure in repairs.failures:
            listed = len(self._failures)
            identity = failure.origin.identity if failure.origin else b""
            if identity in self._failures or listed == _MAX_LISTED:
                continue
            brief = replace(failure, trace="", cause=None)
            self._failures[identity] = failure if listed < _MAX_LOGGED else brief
            if listed < _MAX_LOGGED:
                last = " Further ones are only listed in loader.errors." * (
                    listed == _MAX_LOGGED - 1
                )
                message = printable(failure.message, "\n\t")
                logging.getLogger("ringload").warning("Left out: %s%s", message, last)
        tried = samples + self._left_out
        self._failed += len(repairs.failures)
        self._left_out += len(repairs.failures) - len(repairs.replaced)
        if self._failed >= _MIN_FAILURES and self._failed > self._budget * tried:
            latest = repairs.failures[-1]
            message = (
                f"{self._failed:,} of the {tried:,} samples so far have failed, which is more than "
                f"error_budget={self._budget:g} allows. Check the data and the ops; loader.errors "
                f"has the list. The latest: {latest.message}"
            )
            raise replace(latest, message=message).exception()
