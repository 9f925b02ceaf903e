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
    """The samples and shards that have failed, each once."""

    def __init__(self, budget: float) -> None:
        self._budget = budget
        self._failures: dict[bytes, Failure] = {}
        self._failed = self._left_out = 0
        self._chunk_failures = self._chunk_inputs = 0
        self._damaged: set[bytes] = set()

    def errors(self) -> list[SampleError]:
        found = (failure.exception() for failure in self._failures.values())
        return [error for error in found if isinstance(error, SampleError)]

    def enter(self, repairs: Repairs, samples: int) -> None:
        """`samples` were delivered before this batch, or planned for it."""
        self._list(repairs.failures)
        tried = samples + self._left_out
        self._failed += len(repairs.failures)
        self._left_out += len(repairs.failures) - len(repairs.replaced)
        if self._is_too_many(self._failed, tried):
            raise self._excess(self._failed, tried, "samples so far", repairs.failures).exception()

    def enter_chunk(self, failures: list[Failure], inputs: int) -> Failure | None:
        """For samples that failed on their way through a filter. Returns why the run must end."""
        self._list(failures)
        failed = self._chunk_failures = self._chunk_failures + len(failures)
        tried = self._chunk_inputs = self._chunk_inputs + inputs
        if failures and self._is_too_many(failed, tried):
            return self._excess(failed, tried, "samples so far", failures)
        return None

    def enter_shard(self, failure: Failure, shards: int) -> Failure | None:
        """The same for a damaged shard, one of so many."""
        self._list([failure])
        self._damaged.add(_identity(failure))
        if len(self._damaged) > self._budget * shards:
            return self._excess(len(self._damaged), shards, "shards", [failure])
        return None

    def _is_too_many(self, failed: int, tried: int) -> bool:
        return failed >= _MIN_FAILURES and failed > self._budget * tried

    def _excess(self, failed: int, tried: int, what: str, failures: list[Failure]) -> Failure:
        message = (
            f"{failed:,} of the {tried:,} {what} have failed, which is more than "
            f"error_budget={self._budget:g} allows. Check the data and the ops; loader.errors "
            f"has the list. The latest: {failures[-1].message}"
        )
        return replace(failures[-1], message=message)

    def _list(self, failures: list[Failure]) -> None:
        for failure in failures:
            listed, identity = len(self._failures), _identity(failure)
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


def _identity(failure: Failure) -> bytes:
    return failure.origin.identity if failure.origin else b""
