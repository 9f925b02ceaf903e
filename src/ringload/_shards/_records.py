"""Finding records in filled blocks by their keys, and saying where they came from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ringload._core._columns import Allocate
from ringload._core._indexed import Reader
from ringload._core._sharded import Parser
from ringload._native.blocks import Parsed, RecordList, Records
from ringload._native.leaves import Array


class Trace(NamedTuple):
    """A sample's way back to its leaf. An indexed source is one shard.

    `variant` tells apart the samples that ops have made of one record. In a table of traces these
    are the columns, as `ext/ring/blocks.pyx` writes them.
    """

    leaf: int
    shard: int
    record: int
    label: int
    variant: int


TRACE_LEAF, TRACE_SHARD, TRACE_RECORD, TRACE_LABEL, TRACE_VARIANT, TRACE_WORDS = range(6)


def record_reader(parser: Parser, record: Records) -> Reader:
    """Reads by key. A key is good until its block is reused."""
    if not isinstance(parser, Parser):
        raise TypeError(f"open_parser must return a Parser, and has returned {parser!r}.")
    parse, parse_rows = parser.parse, parser.parse_rows

    def read_rows(keys: Array, columns: Sequence[Array]) -> None:
        assert parse_rows
        parse_rows([*map(record, keys.tolist())], columns)

    def read_batch(keys: Array, allocate: Allocate) -> dict[Any, Any] | None:
        assert parser.parse_batch
        return parser.parse_batch(RecordList(record, keys), allocate)

    return Reader(
        Parsed(record, parse),
        read_rows=read_rows if parse_rows else None,
        read_batch=read_batch if parser.parse_batch else None,
    )
