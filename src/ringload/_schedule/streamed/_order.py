"""The order of a stream, as workers see it: they serve requests, and find the keys of a task."""

import hashlib
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringload._collate._repairs import Substitute
from ringload._core._errors import Failure, Origin, WorkerError
from ringload._core._graph import Expansion
from ringload._core._indexed import Reader
from ringload._core._sharded import Wait
from ringload._native.blobs import BlobStore
from ringload._native.blocks import Records
from ringload._native.claims import Claim
from ringload._native.leaves import Array
from ringload._native.memory import Ring
from ringload._native.meter import LoopStage
from ringload._native.rows import KEY_TAG_SHIFT
from ringload._schedule._by_key import UNTAGGED, LeafRows
from ringload._schedule._order import MAX_SUBSTITUTES, ChunkRunner, Order, RowSource
from ringload._schedule._tasks import Task
from ringload._schedule.streamed._chunks import ChunkRequest
from ringload._schedule.streamed._segments import Segments
from ringload._shards._outputs import OUTPUT_PARSER, Outputs
from ringload._shards._pieces import JoinInputs, row_reader
from ringload._shards._readers import ShardReaders
from ringload._shards._records import TRACE_LEAF, TRACE_RECORD, TRACE_WORDS, Trace, record_reader
from ringload._shards._summary import SUMMARY_BYTES, Summary, message_in, summary_of


def _segments(task: Task) -> Segments:
    assert task.keys is not None
    segments: Segments = pickle.loads(task.keys)
    return segments


@dataclass(frozen=True, kw_only=True)
class StreamedOrder(Order):
    shard_starts: Mapping[int, Array]
    """For the leaves whose rows are known, the row at which each shard starts."""
    readers: int | None

    @property
    def replays(self) -> bool:
        return all(leaf.stream is None or leaf.stream._can_replay for leaf in self.graph.leaves)

    @property
    def needs_all_workers(self) -> bool:
        streams = (leaf.stream for leaf in self.graph.leaves if leaf.stream is not None)
        return any(stream._needs_all_workers for stream in streams)

    def parallel_readers(self) -> int | None:
        return self.readers

    def connect(self, ring: Ring, tells_epochs: bool) -> RowSource:
        return _StreamedRows(self, ring, tells_epochs)

    def keys(self, task: Task) -> list[Any]:
        return list(_segments(task)[0 : task.rows].tolist())

    def indices(self, task: Task) -> Array | None:
        return _segments(task).indices(self.shard_starts.get)

    def substitutes(self, task: Task, row: int) -> Iterator[Substitute]:
        others = _segments(task).others(row, self._substitution_key(task, row), MAX_SUBSTITUTES)
        keys, indices = others[0 : len(others)].tolist(), others.indices(self.shard_starts.get)
        yield from map(Substitute, keys, keys if indices is None else indices.tolist())

    def reading_seed(self) -> int:
        """Ranks that deal one iterable out must all see the same samples."""
        return self.draws.seed if self.ranks.world_size > 1 else super().reading_seed()


class _StreamedRows(LeafRows):
    def __init__(self, order: StreamedOrder, ring: Ring, tells_epochs: bool) -> None:
        super().__init__(order, tells_epochs)
        self._ring, self._records = ring, Records(ring, SUMMARY_BYTES)
        self._producers = order.graph.producers
        self._is_indexed = np.array([each.number in self._indexed for each in self._producers])
        self._readers: dict[int, ShardReaders] = {}
        for leaf in order.graph.leaves:
            if (source := leaf.stream) is not None:
                seed = order.reading_seed() if order.draws.reseeds and not source.pure else None
                told = self._told[leaf.number]
                self._readers[leaf.number] = ShardReaders(source, leaf.number, ring, told, seed)
                self.fields_remedy = source._fields_remedy
        if len(order.graph.leaves) > 1:
            self.fields_remedy = LeafRows.MIXED_FIELDS

    def open_reader(self, producer: int, store: BlobStore | None) -> Reader:
        if producer in self._indexed:
            return super().open_reader(producer, store)
        if isinstance(node := self._producers[producer], Expansion) and node.join:
            return row_reader(node.join, LoopStage.OPS + node.last_op, self._records)
        readers = self._readers.get(producer)
        return record_reader(
            readers.source.open_parser() if readers else OUTPUT_PARSER, self._records
        )

    def set_epoch(self, claim: Claim) -> None:
        self.keys(claim)
        self._tell_passes(self._keys)

    def _tell_passes(self, rows: Segments) -> None:
        """An indexed source is told the pass of its first row."""
        for part in reversed([*rows.index_parts()]):
            self._tell(part.leaf, part.pass_number)

    def serve(self, block: int, run_chunk: ChunkRunner, wait: Wait) -> None:
        summary = summary_of(self._ring, block)
        request = message_in(self._ring, summary)
        if isinstance(request, ChunkRequest):
            self._serve_chunk(request, summary, run_chunk)
        else:
            leaf, reader, openings = request
            self._readers[leaf].serve(reader, openings, summary, wait)

    def _serve_chunk(self, request: ChunkRequest, summary: Summary, run: ChunkRunner) -> None:
        keys, node = request.rows[0 : len(request.rows)], self._producers[request.number]
        assert isinstance(node, Expansion)
        outputs = (
            JoinInputs(self._ring, summary, node.join.length)
            if node.join
            else Outputs(self._ring, summary)
        )
        try:
            if self.tells_epochs:
                self._tell_passes(request.rows)
        except Exception as error:
            return outputs.fail(Failure.of(error, "the source", "set_epoch", kind=WorkerError))
        if failure := run(keys.tolist(), request.key, outputs):
            return outputs.fail(failure)
        outputs.close(self._traces(keys))

    def _traces(self, keys: Array) -> Array:
        if not self._indexed:
            return self._records.traces(keys)
        tags, traces = keys >> KEY_TAG_SHIFT, np.zeros((len(keys), TRACE_WORDS), np.int64)
        traces[:, TRACE_LEAF], traces[:, TRACE_RECORD] = tags, keys & UNTAGGED
        in_blocks = ~self._is_indexed[tags]
        traces[in_blocks] = self._records.traces(keys[in_blocks])
        return traces

    def leaves(self, keys: Array) -> Array:
        return self._traces(keys)[:, TRACE_LEAF]

    def _trace(self, key: int) -> Trace:
        return Trace._make(self._traces(np.array([key])).tolist()[0])

    def identity(self, key: int) -> bytes:
        trace = self._trace(key)
        place = b"%d %d %d %d " % (trace.leaf, trace.shard, trace.record, trace.variant)
        readers = self._readers.get(trace.leaf)
        if readers and readers.source._is_iterable:  # The next pass may have another sample there.
            return place + hashlib.sha256(self._records(key)).digest()
        return place

    def _origin(self, key: int, exact: bool) -> Origin:
        leaf, shard, record, label, _ = self._trace(key)
        if leaf in self._indexed:
            return super()._origin(leaf << KEY_TAG_SHIFT | record, exact)
        origin = self._readers[leaf].source._labelled_origin(shard, record, label, exact)
        return self._in_part(leaf, origin)
