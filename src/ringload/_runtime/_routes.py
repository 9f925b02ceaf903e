"""A worker's routes: for each producer of the graph, its reader and its ops as steps."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ringload._core._errors import Quarantined
from ringload._core._graph import Expansion, Leaf, Producer
from ringload._core._indexed import Reader
from ringload._core._op import AnyOp, Op, Step, changes_count, compile_route, is_pure
from ringload._core._upstream import OtherSamples, Upstream
from ringload._native.blobs import BlobStore
from ringload._native.meter import LoopStage
from ringload._native.rows import KEY_TAG_SHIFT, Route
from ringload._runtime._spec import PipelineSpec
from ringload._schedule._order import RowSource


def _is_read_by_index(producer: Producer) -> bool:
    return isinstance(producer, Leaf) and producer.stream is None


def _is_joined(producer: Producer) -> bool:
    """Its samples may hold deferred arrays."""
    return isinstance(producer, Expansion) and producer.join is not None


def fetch_stage(producer: Producer) -> int:
    return LoopStage.READ if _is_read_by_index(producer) else LoopStage.PARSE


def is_pure_route(producer: Producer, ops: tuple[AnyOp, ...]) -> bool:
    """Whether it needs no seeding. An iterable's records, like outputs, are only unpickled."""
    reads_purely = not isinstance(producer, Leaf) or producer.is_pure or producer.is_iterable
    joins = [producer.last_op] if isinstance(producer, Expansion) and producer.join else []
    return reads_purely and all(is_pure(ops[number]) for number in (*joins, *producer.route))


class Routes:
    """Opens the sources and the ops. `all` and `readers` are by the producers' numbers."""

    def __init__(self, spec: PipelineSpec, rows: RowSource) -> None:
        self._spec, self._rows = spec, rows
        producers = spec.order.graph.producers
        self.readers = [self._reader(producer.number) for producer in producers]
        self._ops = [self._opened(number, op) for number, op in enumerate(spec.ops)]
        self._made: dict[tuple[int, int, bool], Step] = {}
        self._is_cached: dict[int, Callable[[Any], bool]] = {}
        self.all = [*map(self._route, producers)]
        self.chunks_compute = any(
            _is_read_by_index(producer)
            or _is_joined(producer)
            or any(isinstance(op, Op) and not op.changes_count for op in self.ops_of(producer))
            for producer in producers
            if producer.feeds_chunks
        )
        """Whether the outputs of a chunk may hold deferred arrays."""

    def ops_of(self, producer: Producer) -> list[AnyOp]:
        return [self._ops[number] for number in producer.route]

    def _reader(self, producer: int) -> Reader:
        if not isinstance(
            reader := self._rows.open_reader(producer, self._store(~producer)), Reader
        ):
            raise TypeError(f"open_reader must return a Reader, and has returned {reader!r}.")
        return reader

    def _store(self, number: int) -> BlobStore | None:
        store = self._spec.stores.get(number)
        return store.open() if store else None

    def _opened(self, number: int, op: AnyOp) -> AnyOp:
        if not isinstance(op, Op):
            return op
        return op._bound_to_worker(self._store(number), self._rows.identity)

    def _route(self, producer: Producer) -> Route:
        reader, ops = self.readers[producer.number], self.ops_of(producer)
        read: Callable[[Any], Any] = reader.read
        if self._spec.quarantined:
            read = functools.partial(self._read_unless_quarantined, producer.number)
        graph, others = self._spec.order.graph, None
        if isinstance(producer, Leaf) and producer.stream is None:
            others = OtherSamples(
                lambda rng: self.tagged(producer.number, rng.below(len(producer.source))),
                lambda key, _: read(self.untagged(key)[1]),
                self._rows.origin,
            )
        upstream = Upstream(graph.targets_before(producer), others)
        route = Route(
            read,
            fetch_stage(producer),
            compile_route(ops, _is_joined(producer), reader.shared, self._made, upstream),
            list(producer.route),
            [*map(changes_count, ops)],
        )
        for index, op in enumerate(ops):
            if isinstance(op, Op) and op._recall_sample:
                route.recall, route.recall_step = op._recall_sample, index
                self._is_cached[producer.number] = op._holds_sample
        return route

    def _read_unless_quarantined(self, producer: int, key: Any) -> Any:
        origin = self._rows.origin(self.tagged(producer, key), exact=False)
        if verdict := self._spec.quarantined.get(origin.identity):
            raise Quarantined(verdict)
        return self.readers[producer].read(key)

    @staticmethod
    def tagged(producer: int, row: Any) -> Any:
        return producer << KEY_TAG_SHIFT | row if producer else row

    def untagged(self, key: int) -> tuple[int, int]:
        """The number of its producer, and what that one's reader takes."""
        return divmod(key, 1 << KEY_TAG_SHIFT) if len(self.all) > 1 else (0, key)

    @staticmethod
    def is_index(key: Any) -> bool:
        """A sampler's may be anything."""
        return isinstance(key, int | np.integer)

    def may_read_ahead(self, key: Any) -> bool:
        return self.is_index(key) and self.readers[self.untagged(key)[0]].thread_safe

    def is_cached(self, key: int) -> bool:
        holds = self._is_cached.get(self.untagged(key)[0])
        return bool(holds and holds(key))
