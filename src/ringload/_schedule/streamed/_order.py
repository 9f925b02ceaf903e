"""The order of a stream, as workers see it: they fill blocks, and parse the records of a task."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ringload._collate._repairs import Substitute
from ringload._core._errors import Origin
from ringload._core._indexed import Reader
from ringload._native.leaves import Array
from ringload._native.memory import Ring
from ringload._native.meter import LoopStage
from ringload._native.read_request import ReadRequest
from ringload._schedule._order import MAX_SUBSTITUTES, Order, RowSource
from ringload._schedule._tasks import Task
from ringload._schedule.streamed._segments import Segments
from ringload._shards._assignment import ShardAssignment
from ringload._shards._readers import ShardReaders
from ringload._shards._records import BlockRecords


def _segments(task: Task) -> Segments:
    assert task.keys is not None
    segments: Segments = pickle.loads(task.keys)
    return segments


@dataclass(frozen=True, kw_only=True)
class StreamedOrder(Order):
    assignment: ShardAssignment

    @property
    def is_pure(self) -> bool:
        return self.assignment.source.pure

    @property
    def is_iterable(self) -> bool:
        return self.assignment.source._is_iterable

    @property
    def replays(self) -> bool:
        return self.assignment.source._can_replay

    @property
    def needs_all_workers(self) -> bool:
        return self.assignment.source._needs_all_workers

    @property
    def ragged_fields(self) -> tuple[str, ...]:
        return self.assignment.source._ragged

    def parallel_readers(self) -> int:
        return len(self.assignment.readers(self.assignment.own_part(0)))

    def connect(self, ring: Ring, told: list[Any]) -> RowSource:
        return _StreamedRows(self, ring, told)

    def keys(self, task: Task) -> list[Any]:
        return list(_segments(task)[0 : task.rows].tolist())

    def indices(self, task: Task) -> Array | None:
        return _segments(task).indices(self.assignment)

    def substitutes(self, task: Task, row: int) -> Iterator[Substitute]:
        others = _segments(task).others(self._substitution_key(task, row), MAX_SUBSTITUTES)
        keys, indices = others[0:MAX_SUBSTITUTES].tolist(), others.indices(self.assignment)
        yield from map(Substitute, keys, keys if indices is None else indices.tolist())

    def reading_seed(self) -> int:
        """Ranks that deal one iterable out must all see the same samples."""
        return self.draws.seed if self.ranks.world_size > 1 else super().reading_seed()


class _StreamedRows(RowSource):
    stage = LoopStage.PARSE

    def __init__(self, order: StreamedOrder, ring: Ring, told: list[Any]) -> None:
        super().__init__()
        source = order.assignment.source
        # An iterable's rows are only unpickled.
        self.is_pure, self.fields_remedy = source.pure or source._is_iterable, source._fields_remedy
        seed = order.reading_seed() if order.draws.reseeds and not source.pure else None
        self._readers = ShardReaders(order.assignment, ring, told, seed)
        self._records = BlockRecords(source, ring)

    def open_reader(self) -> Reader:
        return self._records.open_reader()

    def serve(self, request: ReadRequest) -> None:
        self._readers.serve(request)

    def identity(self, key: int) -> bytes:
        return self._records.identity(key)

    def _origin(self, key: int) -> Origin:
        return self._records.origin(key)
