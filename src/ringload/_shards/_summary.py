"""What a block says about itself.

The trainer writes an empty summary and a request into a block. The worker replaces them with its
summary, its content, its records' bounds, their labels, and any remarks. The key of a record is
its block << 32 | its number in that block, under its producer's tag.
"""

import pickle
import struct
from typing import Any, NamedTuple

import numpy as np

from ringload._core._errors import Failure
from ringload._core._sharded import Block, Mark
from ringload._native.leaves import Array
from ringload._native.memory import Ring

KEY_BITS = 32
WORD_BYTES = 8
BOUNDS_BYTES = 2 * WORD_BYTES  # Of one record.
_MAX_SPARE_BYTES = 128 << 10


class Summary(NamedTuple):
    """The block's record i is record `first + i * step` of `shard`.

    `ext/ring/blocks.pyx` reads the words up to `label_words`.
    """

    block: int
    records: int = 0
    shard: int = 0
    first: int = 0
    step: int = 0
    repeat: int = False
    leaf: int = 0
    content_bytes: int = 0
    label_words: int = 0
    """Of each record."""
    remarks_bytes: int = 0
    backed_bytes: int = 0
    """How much of the block has memory."""
    seen: int = 0
    """The shard's records so far, also those for other ranks. Of outputs, the good ones' bytes."""
    ends_piece: int = False

    @property
    def labels_start(self) -> int:
        return SUMMARY_BYTES + self.content_bytes + BOUNDS_BYTES * self.records

    @property
    def used_bytes(self) -> int:
        return self.labels_start + WORD_BYTES * self.label_words * self.records + self.remarks_bytes


# The columns of a table of summaries.
BLOCK, RECORDS, SHARD, FIRST, STEP, REPEAT, TABLE_COLUMNS = range(7)

_WORDS = struct.Struct(f"{len(Summary._fields)}q")
SUMMARY_BYTES = _WORDS.size


class Remarks(NamedTuple):
    failure: Failure | None = None
    """Why nothing follows."""
    warning: str | None = None
    mark: Mark = None
    """Where the shard's next block starts."""
    damage: Failure | None = None
    """Why the rest of the shard is left out."""
    bad: tuple[tuple[int, Failure], ...] = ()
    """The records that stand for a bad sample."""
    sizes: bytes = b""
    """Of the records that a `JoinOp` is to join, as int64."""


NO_REMARKS = Remarks()


def spans_between(bounds: list[int] | Array) -> Array:
    """The start and the end of each of the records that follow each other."""
    return np.repeat(bounds, 2)[1:-1].reshape(-1, 2)


def write_request(ring: Ring, block: int, backed_bytes: int, request: Any) -> int:
    """Returns how much of the block now has memory."""
    content = pickle.dumps(request, pickle.HIGHEST_PROTOCOL)
    end = SUMMARY_BYTES + len(content)
    if end > backed_bytes:
        backed_bytes = ring.resize_block(block, backed_bytes, end)
    memory = memoryview(ring.block(block, end))
    summary = Summary(block, remarks_bytes=len(content), backed_bytes=backed_bytes)
    _WORDS.pack_into(memory, 0, *summary)
    memory[SUMMARY_BYTES:end] = content
    return backed_bytes


def summary_of(ring: Ring, block: int) -> Summary:
    return Summary._make(_WORDS.unpack_from(ring.block(block, SUMMARY_BYTES)))


def remarks_of(ring: Ring, summary: Summary) -> Remarks:
    """Of a filled block. They travel as a plain tuple, which is far quicker to pickle."""
    return Remarks._make(message_in(ring, summary)) if summary.remarks_bytes else NO_REMARKS


def message_in(ring: Ring, summary: Summary) -> Any:
    """A block's request, until its remarks take that place."""
    end = summary.used_bytes
    return pickle.loads(
        memoryview(ring.block(summary.block, end))[end - summary.remarks_bytes : end]
    )


def labels_of(ring: Ring, summary: Summary) -> Array:
    """A view, with a row for each record."""
    memory = memoryview(ring.block(summary.block, summary.used_bytes))
    shape = summary.records, summary.label_words
    return np.ndarray(shape, np.int64, memory, summary.labels_start)


class BlockWriter:
    """Lends a block's memory to `into`, in the worker that serves its request."""

    def __init__(self, ring: Ring, request: Summary, into: Block) -> None:
        self._ring, self._number, self._backed = ring, request.block, request.backed_bytes
        self._block = into
        into._restart(self._grow)

    def _grow(self, nbytes: int) -> memoryview:
        if (need := SUMMARY_BYTES + nbytes) > self._backed:
            need += min(need // 8, _MAX_SPARE_BYTES)
            self._backed = self._ring.resize_block(self._number, self._backed, need)
        memory = memoryview(self._ring.block(self._number, self._backed))
        return memory[SUMMARY_BYTES : self._backed]

    def close(self, summary: Summary, remarks: Remarks, labels: Array | None = None) -> None:
        """Add all that follows the content. `summary` need not have the sizes."""
        try:
            summary = self._completed(summary, remarks, labels)
        except MemoryError as error:  # Its records make room for the reason.
            self._block._keep_only(self._block._spans()[:0])
            failure = remarks.failure or Failure.of(error, "the stream", "read")
            summary = self._completed(Summary(summary.block), Remarks(failure), None)
        self._block._restart(None)
        _WORDS.pack_into(self._ring.block(self._number, SUMMARY_BYTES), 0, *summary)

    def _completed(self, summary: Summary, remarks: Remarks, labels: Array | None) -> Summary:
        block, spans = self._block, self._block._spans()
        block._used = content_bytes = block._used + -block._used % WORD_BYTES if len(spans) else 0
        block._append(spans.tobytes())
        if labels is not None:
            block._append(labels.tobytes())
        said = b"" if remarks == NO_REMARKS else pickle.dumps(tuple(remarks))
        block._append(said)
        return summary._replace(
            content_bytes=content_bytes,
            label_words=0 if labels is None else labels.shape[1],
            remarks_bytes=len(said),
            backed_bytes=self._backed,
        )
