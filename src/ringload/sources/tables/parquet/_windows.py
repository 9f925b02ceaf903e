"""Parquet as a stream: pyarrow decodes row groups into records, and the loader shuffles those."""

import contextlib
import copy
from collections.abc import Generator
from typing import Any

import numpy as np

from ringload._core._columns import Allocate
from ringload._core._errors import Origin
from ringload._core._sharded import Block, Mark, Parser, ShardedSource
from ringload._native.blocks import RecordList
from ringload._native.columns import Packer
from ringload.sources.tables._fields import Fields
from ringload.sources.tables.parquet._files import ParquetFiles

# Saved states depend on these.
_SHARD_BYTES = 8 << 20
_FOOTERS_IN_SHARD = 64  # Each shard reads its file's footer again.
_READERS_BYTES, _READERS = 1 << 30, (2, 64)


class ParquetWindows(ShardedSource):
    """A shard is a row group, or a few small ones of the same file."""

    pure = True
    _keeps_order = True

    def __init__(
        self, files: ParquetFiles, fields: Fields, interleave: int | None, reason: str
    ) -> None:
        """`reason` says why the cells are not fetched directly."""
        self._files, self._fields, self._reason = files, fields, reason
        self._ragged, self._numeric = fields.ragged, fields.numeric
        affordable = int(np.clip(_READERS_BYTES // max(files.reader_bytes, 1), *_READERS))
        self._readers = interleave or affordable
        least = np.maximum(files.parts["footer_bytes"] * _FOOTERS_IN_SHARD, _SHARD_BYTES).tolist()
        firsts, latest, nbytes = [], -1, 0
        for group, part in enumerate(files.group_part.tolist()):
            if part != latest or nbytes >= least[part]:
                firsts.append(group)
                latest, nbytes = part, 0
            nbytes += files.group_bytes.item(group)
        self._starts = files.starts[[*firsts, -1]]

    def _only(self, shard: int) -> "ParquetWindows":
        part = copy.copy(self)
        part._starts = self._starts[shard : shard + 2]
        return part

    def count_shards(self) -> int:
        return len(self._starts) - 1

    def known_record_counts(self) -> list[int]:
        return list(np.diff(self._starts).tolist())

    def shards_at_once(self, shuffle: bool) -> int:
        return self._readers

    def read_shard(self, shard: int, block: Block) -> Generator[Mark, None, None]:
        return self.seek_shard(shard, block, 0)

    def seek_shard(self, shard: int, block: Block, mark: Mark) -> Generator[Mark, None, None]:
        """A mark is the number of rows so far."""
        first, stop = self._starts[shard : shard + 2].tolist()
        layout = self._fields.layout(self._files.links)
        with contextlib.closing(self._files.decoded(self._fields, first + mark, stop)) as decoded:
            for chunks in decoded:
                packer, start = Packer(layout, chunks), 0
                while start < chunks.rows:
                    if block.is_full:
                        yield mark
                    bounds = packer.bounds[start:] - packer.bounds[start]
                    rows = min(bounds.searchsorted(block._target - block._used), len(bounds) - 1)
                    packer.write(start, start + rows, block.space(bounds.item(rows)))
                    block.commit(bounds[:rows], bounds[1 : rows + 1])
                    start, mark = start + int(rows), mark + int(rows)

    def open_parser(self) -> Parser:
        layout, sample = self._fields.layout(self._files.links), self._fields.sample

        def parse_batch(records: RecordList, allocate: Allocate) -> dict[Any, Any]:
            return sample(layout.columns_in(records.spans(layout.is_even), allocate))

        return Parser(lambda record: sample(layout.row_in(record)), parse_batch=parse_batch)

    def record_origin(self, shard: int, record: int) -> Origin:
        first, stop = self._starts[shard : shard + 2].tolist()
        return self._files.origin(min(first + record, stop - 1))

    def _state_summary(self) -> str:
        """The columns decide how many rows fit in a window."""
        return f"{self._starts[-1]:,} rows in {self.count_shards():,} shards, {self._columns()}"

    def _columns(self) -> str:
        names = [".".join(column.stored_path) for column in self._fields.columns]
        return f"with {len(names):,} columns from {names[0]!r} to {names[-1]!r}"

    def data_fingerprint(self) -> str:
        return ascii([self._files.digest(), [each.stored_path for each in self._fields.columns]])

    def _how_it_is_read(self) -> str:
        return (
            f"Parquet is read in windows, because {self._reason}: pyarrow decodes the row groups, "
            "and a shuffle mixes shuffle_bytes of rows at a time."
        )
