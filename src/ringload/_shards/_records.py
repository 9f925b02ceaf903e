"""Finding records in filled blocks, by their keys."""

import hashlib
from collections.abc import Sequence

from ringload._core._errors import Origin
from ringload._core._indexed import Reader
from ringload._core._sharded import Parser, ShardedSource
from ringload._native.blocks import Records
from ringload._native.leaves import Array
from ringload._native.memory import Ring
from ringload._shards._summary import CONTENT_BYTES, KEY_BITS, RECORDS, SUMMARY_BYTES, summary_of


class BlockRecords:
    """The records in a ring's blocks, in any process. A key is good until its block is reused."""

    def __init__(self, source: ShardedSource, ring: Ring) -> None:
        self._source, self._ring = source, ring
        self._record = Records(ring, SUMMARY_BYTES, RECORDS, CONTENT_BYTES)

    def open_reader(self) -> Reader:
        parser, record = self._source.open_parser(), self._record
        if not isinstance(parser, Parser):
            raise TypeError(f"open_parser must return a Parser, and has returned {parser!r}.")
        parse, parse_rows = parser.parse, parser.parse_rows

        def read_rows(keys: Array, columns: Sequence[Array]) -> None:
            assert parse_rows
            parse_rows([*map(record, keys.tolist())], columns)

        return Reader(lambda key: parse(record(key)), read_rows=read_rows if parse_rows else None)

    def _shard_and_record(self, key: int) -> tuple[int, int]:
        block, number = divmod(key, 1 << KEY_BITS)
        summary = summary_of(self._ring, block)
        return summary.shard, summary.first + number * summary.step

    def origin(self, key: int) -> Origin:
        return self._source.record_origin(*self._shard_and_record(key))

    def identity(self, key: int) -> bytes:
        place = b"%d %d " % self._shard_and_record(key)
        if self._source._is_iterable:  # The next pass may have another sample there.
            return place + hashlib.sha256(self._record(key)).digest()
        return place
