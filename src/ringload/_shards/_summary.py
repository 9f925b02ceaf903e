"""What a filled block says about itself.

A block holds its summary, then its content, then its records' bounds, then any remarks. The key
of a record is its block << 32 | its number in that block.
"""

import pickle
import struct
from typing import NamedTuple

from ringload._core._errors import Failure
from ringload._native.memory import Ring

KEY_BITS = 32
BOUNDS_BYTES = 16  # Of one record.


class Summary(NamedTuple):
    """The block's record i is record `first + i * step` of `shard`."""

    block: int
    records: int = 0
    shard: int = 0
    first: int = 0
    step: int = 0
    repeat: int = False
    content_bytes: int = 0
    remarks_bytes: int = 0
    is_last: int = False
    """Its shard reader has nothing more."""


# The columns of a table of summaries.
BLOCK, RECORDS, SHARD, FIRST, STEP, REPEAT, CONTENT_BYTES = map(
    Summary._fields.index, ("block", "records", "shard", "first", "step", "repeat", "content_bytes")
)

_WORDS = struct.Struct(f"{len(Summary._fields)}q")
SUMMARY_BYTES = _WORDS.size


class Remarks(NamedTuple):
    """Why reading has stopped, and what it has left out."""

    failure: Failure | None
    warning: str | None


def write_summary(ring: Ring, summary: Summary) -> None:
    _WORDS.pack_into(ring.block(summary.block, SUMMARY_BYTES, True), 0, *summary)


def summary_of(ring: Ring, block: int) -> Summary:
    return Summary._make(_WORDS.unpack_from(ring.block(block, SUMMARY_BYTES, False)))


def remarks_of(ring: Ring, summary: Summary) -> Remarks:
    start = SUMMARY_BYTES + summary.content_bytes + BOUNDS_BYTES * summary.records
    memory = memoryview(ring.block(summary.block, start + summary.remarks_bytes, False))
    remarks: Remarks = pickle.loads(memory[start:])
    return remarks
