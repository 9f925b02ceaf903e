"""The trainer's list of what has failed, and the check of `error_budget`."""

import logging
from dataclasses import replace

from ringload._collate._repairs import Repairs
from ringload._core._errors import Failure, SampleError, printable

_MIN_FAILURES = 32  # Fewer say little about the data.
_MAX_LOGGED, _MAX_LISTED = 100, 100_000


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
