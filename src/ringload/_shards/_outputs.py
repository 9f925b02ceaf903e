"""The samples that the ops of an expansion make of a chunk, as the records of a block."""

from typing import Any, NoReturn

import numpy as np

from ringload._core._errors import Failure
from ringload._core._sharded import Block, Parser
from ringload._native.leaves import Array, pickled
from ringload._native.memory import Ring
from ringload._native.packing import pack, packed_bytes, unpack
from ringload._native.samples import realize
from ringload._shards._records import TRACE_VARIANT
from ringload._shards._summary import BlockWriter, Remarks, Summary, spans_between

_VARIANT_FACTOR = 1_000_003

OUTPUT_PARSER = Parser(unpack)


class FailedEarlier(Exception):
    """Reading an output that stands for a bad sample raises this."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def _raise(failure: Failure) -> NoReturn:
    raise FailedEarlier(failure)


class _BadSample(FailedEarlier):
    def __reduce__(self) -> tuple[Any, ...]:
        return _raise, (self.failure,)


class Outputs:
    """Collects one chunk's in a worker.

    A bad sample is an output too, so that the outputs' numbers do not depend on `on_error`.
    """

    def __init__(self, ring: Ring, request: Summary) -> None:
        self._number = request.block
        self._block = Block(0)
        self._writer = BlockWriter(ring, request, self._block)
        self._rows: list[int] = []
        self._ends = [0]
        self._bad: list[tuple[int, Failure]] = []
        self._bad_bytes = 0
        self._shortage: Failure | None = None

    def samples(self) -> float:
        """How many the expansion will deliver for these."""
        return len(self._rows)

    def add(self, row: int, sample: Any) -> None:
        """It was made of the chunk's sample `row`."""
        try:
            self._write(sample)
        except MemoryError as error:
            self._shortage = Failure.of(error, "a chunk of samples", "write")
        self._rows.append(row)
        self._ends.append(self._block._used)

    def _write(self, sample: Any) -> None:
        block = self._block
        if nbytes := packed_bytes(sample):
            pack(block.space(nbytes), sample)
            block._used += nbytes
        else:
            block._append(pickled(sample))

    def add_computed(self, row: int, sample: Any) -> None:
        self.add(row, realize(sample, False))

    def add_failure(self, row: int, failure: Failure) -> None:
        self._bad.append((len(self._rows), failure))
        self.add(row, _BadSample(failure))
        self._bad_bytes += self._ends[-1] - self._ends[-2]

    def close(self, traces: Array) -> None:
        """`traces` are those of the chunk's samples."""
        if self._shortage:
            return self.fail(self._shortage)
        rows = np.array(self._rows, np.int64)
        labels = traces[rows]
        labels[:, TRACE_VARIANT] *= _VARIANT_FACTOR
        labels[:, TRACE_VARIANT] += np.arange(len(rows)) - rows.searchsorted(rows) + 1
        self._block._keep_only(spans_between(self._ends))
        # A failure's size varies from run to run, so it must not shape the order.
        summary = Summary(self._number, len(rows), seen=self._ends[-1] - self._bad_bytes)
        self._writer.close(summary, self._remarks(), labels)

    def _remarks(self) -> Remarks:
        return Remarks(bad=tuple(self._bad))

    def fail(self, failure: Failure) -> None:
        """In place of `close`: the stream ends here."""
        self._writer.close(Summary(self._number), Remarks(failure))
