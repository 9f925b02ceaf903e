"""`on_error="skip"` and `"replace"`: a worker mends the batch, and the trainer keeps the list."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ringload._collate._batch import Notes
from ringload._core._errors import Failure, SampleError, printable
from ringload._native.claims import FAILURE

_MIN_FAILURES = 32  # Fewer say little about the data.
_MAX_LOGGED, _MAX_LISTED = 100, 100_000


class Mended(NamedTuple):
    """The `rows` that are left of a batch, and the source rows of those that were replaced."""

    failures: list[Failure]
    rows: list[int]
    replaced: dict[int, Any]

    def indices(self, planned: Any) -> Any:
        if planned is None:
            return None
        kept = [self.replaced.get(row, planned[row]) for row in self.rows]
        return kept if isinstance(planned, list) else np.array(kept, np.int64)


class Unmendable(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Mender:
    """Deals with one batch's bad rows, in the worker that finishes it and in row order.

    `substitutes(row)` gives (key, source row) to try, and `redo(row, key)` the notes of the try.
    """

    def __init__(
        self,
        on_error: str,
        rows: int,
        substitutes: Callable[[int], Iterator[tuple[Any, Any]]],
        redo: Callable[[int, Any], Notes],
    ) -> None:
        self._on_error, self._substitutes, self._redo = on_error, substitutes, redo
        self._untried: dict[int, Iterator[tuple[Any, Any]]] = {}
        self.result = Mended([], list(range(rows)), {})

    def mend(self, row: int, failure: Failure, notes: Notes) -> None:
        failures, rows, replaced = self.result
        if self._on_error == "raise" or not failure.is_the_samples_fault:
            raise Unmendable(failure)
        if row not in self._untried:
            self._untried[row] = self._substitutes(row)
            failures.append(failure)
        for leaf in list(notes):
            notes[leaf].pop(row, None)
            if not notes[leaf]:
                del notes[leaf]
        # A rank that dropped a whole batch would fall out of step with the others.
        for key, index in (
            self._untried[row] if self._on_error == "replace" or rows == [row] else ()
        ):
            fresh = self._redo(row, key)
            if FAILURE not in fresh:
                for leaf, values in fresh.items():
                    notes.setdefault(leaf, {}).update(values)
                replaced[row] = index if self._on_error == "replace" else -1
                return
            if not fresh[FAILURE][row].is_the_samples_fault:
                raise Unmendable(fresh[FAILURE][row])
        rows.remove(row)
        replaced.pop(row, None)


class Ledger:
    """The samples that have failed, each once."""

    def __init__(self, budget: float) -> None:
        self._budget = budget
        self._failures: dict[bytes, Failure] = {}
        self._failed = self._left_out = 0

    def errors(self) -> list[SampleError]:
        found = (failure.exception() for failure in self._failures.values())
        return [error for error in found if isinstance(error, SampleError)]

    def enter(self, mended: Mended, samples: int) -> None:
        """`samples` were delivered before this batch, or planned for it."""
        for failure in mended.failures:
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
        self._failed += len(mended.failures)
        self._left_out += len(mended.failures) - len(mended.replaced)
        if self._failed >= _MIN_FAILURES and self._failed > self._budget * tried:
            latest = mended.failures[-1]
            message = (
                f"{self._failed:,} of the {tried:,} samples so far have failed, which is more than "
                f"error_budget={self._budget:g} allows. Check the data and the ops; loader.errors "
                f"has the list. The latest: {latest.message}"
            )
            raise replace(latest, message=message).exception()
