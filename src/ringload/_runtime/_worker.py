"""A worker's loop: it serves requests, and fills the rows that it claims."""

import contextlib
from collections.abc import Callable, Sequence
from time import monotonic_ns, process_time_ns, thread_time_ns
from typing import Any

import numpy as np

from ringload._collate._batch import Overflow
from ringload._collate._description import VerbatimCollate
from ringload._collate._layout import Layouts
from ringload._collate._whole import WholeBatch
from ringload._core import _traffic
from ringload._core._columns import Allocate
from ringload._core._errors import Failure, WorkerError
from ringload._core._op import Op
from ringload._core._seeding import reseed
from ringload._native.claims import FAILURE, Claim
from ringload._native.leaves import Array
from ringload._native.memory import Ring
from ringload._native.meter import Event, LoopStage, Now, count, enter
from ringload._native.rows import Steps
from ringload._native.samples import flatten, realize
from ringload._runtime._finisher import Finisher
from ringload._runtime._read_ahead import ReadAhead
from ringload._runtime._routes import Routes, fetch_stage, is_pure_route
from ringload._runtime._spec import IN_CHUNK, PipelineSpec
from ringload._schedule._order import Keys
from ringload._shards._outputs import FailedEarlier, Outputs
from ringload._stats._counters import READY_MARK, meter_of, note_slow

# Cheap row ranges are claimed several at a time, until a claim takes about this long.
_CLAIM_NS = 4_000_000
_ALL_RANGES = (1 << 32) - 1
_LOOK_FOR_ROWS_S = 0.002


def _are_indices(keys: Keys) -> bool:
    return not isinstance(keys, list) or all(map(Routes.is_index, keys))


class Worker:
    """One for each worker process or, without workers, one in the trainer. It lives with a ring."""

    def __init__(
        self,
        spec: PipelineSpec,
        ring: Ring,
        counters: Array,
        number: int,
        *,
        owns_process: bool,
        reads_ahead: bool,
    ) -> None:
        """One that `reads_ahead` holds claims between calls of `work`, and so cannot just leave."""
        self._spec, self._number = spec, number
        self._owns_process, self._reads_ahead = owns_process, reads_ahead
        self._rows = spec.order.connect(ring, spec.tells_source)
        self._claim = Claim(ring, Layouts(spec.padding), number)
        self._counters, self._now, self.meter = counters, counters["now"].data, meter_of(counters)
        self._ahead: ReadAhead | None = None
        self._finisher = Finisher(spec, self._claim, self._rows, self._now)
        self._ranges = 1
        self._read_batch: Callable[[Array, Allocate], Any] | None = None
        self._whole: Any = None
        self._samples: dict[int, Any] = {}
        graph = spec.order.graph
        self._fillers = [each for each in graph.producers if not each.feeds_chunks]
        self._bulk_stage = fetch_stage(self._fillers[0])
        self._parts = counters["parts"] if len(graph.leaves) > 1 else None
        self._counts_outputs = spec.order.parallel_readers() is not None
        self._part_sample = 0.0
        pure = not spec.collate_fn and all(is_pure_route(each, spec.ops) for each in self._fillers)
        self._reseeds = spec.order.draws.reseeds and not pure
        self._reseeds_chunks = any(
            each.feeds_chunks and not is_pure_route(each, spec.ops) for each in graph.producers
        )
        self.runs_user_code = bool(
            self._reseeds
            or self._reseeds_chunks
            or self._rows.tells_epochs
            or spec.batch_ops
            or spec.order.is_iterable
        )
        self._failures = 0
        self._has_checked_bulk = False
        self.broken: Failure | None = None
        """Why the worker cannot fill any row. Every batch then fails with it."""

    def open(self) -> None:
        """Open the source and the ops."""
        try:
            self._open()
        except MemoryError:
            raise
        except Exception as error:
            self.broken = Failure.of(error, f"worker {self._number}", "start-up", kind=WorkerError)

    def _open(self) -> None:
        spec = self._spec
        self._routes = routes = Routes(spec, self._rows)
        self._steps = Steps(routes.all, self._slow, self.meter)
        # A source's `set_epoch` must come before the reads for that epoch.
        may_read_ahead = self._reads_ahead and not (spec.traces_crash or self._rows.tells_epochs)
        if may_read_ahead and any(each.thread_safe for each in routes.readers):
            self._ahead = ReadAhead(routes, self._rows, self._claim, self._counters)
        self._realizes = self._copies_for_collate = False
        for producer in self._fillers:
            self._reader, ops = routes.readers[producer.number], routes.ops_of(producer)
            self._realizes |= any(isinstance(op, Op) for op in ops) or not (
                ops or isinstance(spec.collate_fn, VerbatimCollate)
            )
            # As in PyTorch, a collate_fn gets a dataset's own arrays. Batch ops may get them too.
            still_shared = self._reader.shared and all(isinstance(op, Op) for op in ops)
            self._copies_for_collate |= (
                still_shared and (bool(spec.batch_ops) or not self._rows.is_pytorch_style)
            ) or any(isinstance(op, Op) and op._lends_arrays() for op in ops)
        row_by_row = spec.ops or spec.collate_fn or spec.traces_crash or spec.quarantined
        in_bulk = len(routes.all) == 1 and not row_by_row
        self._read_rows = self._reader.read_rows if in_bulk else None
        self._read_batch = self._reader.read_batch if in_bulk else None

    def close(self) -> None:
        """It is in cycles, and holds mappings, descriptors and threads."""
        if self._ahead:
            vars(self._ahead).clear()
        vars(self).clear()

    def work(self, timeout_ns: int) -> int:
        """Serve one request or claim. Returns 1, 0 if none came in time, or -1 on a stop."""
        claim = self._claim
        block, status = claim.request(), 0
        if block < 0 or claim.request_can_wait:
            status = self._make_rows(timeout_ns if block < 0 else 0)
        if block >= 0 and not status:
            self._now[Now.POSITION] = -1
            enter(LoopStage.READ)
            self._rows.serve(block, self._run_chunk, self._work_until)
            claim.end_request()
            status = 1
        if _traffic.unbooked:
            self._book_traffic()
        return status

    def _make_rows(self, timeout_ns: int) -> int:
        claim, ahead = self._claim, self._ahead
        enter(LoopStage.IDLE)
        ranges = _ALL_RANGES if self._read_batch else self._ranges
        status = (ahead if ahead and ahead.is_on else claim).take(ranges, timeout_ns)
        if status == 1:
            started, self._now[Now.EPOCH] = monotonic_ns(), claim.epoch
            self._fill()
            each_ns = (monotonic_ns() - started) * claim.range_rows // claim.count + 1
            self._ranges = max(1, min(_CLAIM_NS // each_ns, 4 * self._ranges))
            if claim.finish():
                description = b""
                if not claim.cancelled():
                    description = self._finisher.describe(self._samples, self._whole, self._redo)
                enter(LoopStage.IDLE, 0)
                self.meter.mark(READY_MARK - claim.slot)
                claim.publish(description)
            self._samples, self._whole = {}, None
            if ahead:
                self._end_reads(ahead)
        return status

    def _work_until(self, is_done: Callable[[float], bool]) -> None:
        """A shard reader waits for storage, and rows of earlier batches are made meanwhile."""
        timeout_s = 0.0
        while not is_done(timeout_s):
            # With any timeout, the trainer hears of the requests that are done.
            timeout_s = 0 if self._make_rows(1) == 1 else _LOOK_FOR_ROWS_S
            self._now[Now.POSITION] = -1
            enter(LoopStage.READ, 0)

    def _end_reads(self, ahead: ReadAhead) -> None:
        if ahead.is_on:
            self._book_threads()
        ahead.end()

    def _book_traffic(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                count(*_traffic.unbooked.popleft())
        self._book_threads()

    def _book_threads(self) -> None:
        if self._owns_process:
            self._counters["events"][Event.THREADS_NS] = process_time_ns() - thread_time_ns()

    def _run_chunk(self, keys: list[int], chunk_key: int, outputs: Outputs) -> Failure | None:
        if self.broken:
            return self.broken

        def fail(row: int, key: int, stage: int, error: Exception) -> None:
            outputs.add_failure(row, self._failure(key, stage, error))

        if self._ahead and self._ahead.is_on:
            self._ahead.begin_chunk(keys)
        self._now[Now.EPOCH] = IN_CHUNK
        sink = outputs.add_computed if self._routes.chunks_compute else outputs.add
        self._steps.run_chunk(keys, chunk_key, reseed if self._reseeds_chunks else None, sink, fail)
        self._now[Now.POSITION] = -1
        enter(LoopStage.WRITE, 0)
        if self._ahead:
            self._end_reads(self._ahead)
        if self._counts_outputs:  # So that reading is measured against the samples that it gives.
            samples, self._part_sample = divmod(self._part_sample + outputs.samples(), 1)
            count(Event.RECORDS, int(samples) - len(keys))
        return None

    def _fill(self) -> None:
        claim = self._claim
        if failure := self.broken or (self._rows.tells_epochs and self._set_epoch()):
            claim.add_overflow(claim.first, FAILURE, failure)
            return
        ahead = self._ahead if self._ahead and self._ahead.is_on else None
        keys, first = ahead.keys if ahead else self._rows.keys(claim), claim.first
        if self._parts is not None:
            np.add.at(self._parts, self._rows.leaves(np.asarray(keys)), 1)
        if self._read_batch and not ahead and claim.count == claim.rows and _are_indices(keys):
            self._fill_whole(self._read_batch, np.asarray(keys, np.int64))
        elif self._read_rows and not isinstance(keys, list):
            # One row sets the layout. If it is not a column for each leaf, the rest follow it.
            self._run(keys[:1].tolist(), first)
            if len(keys) > 1:
                self._fill_in_bulk(self._read_rows, keys[1:], first + 1)
        else:
            self._run(keys if isinstance(keys, list) else keys.tolist(), first)

    def _fill_in_bulk(
        self, read_rows: Callable[[Array, Sequence[Array]], object], keys: Array, first: int
    ) -> None:
        whole, rows = self._claim.columns or (), slice(first, first + len(keys))
        columns = tuple([column[rows] for column in whole if column is not None])
        if not columns or len(columns) < len(whole):
            return self._run(keys.tolist(), first)
        self._now[Now.POSITION] = -1
        enter(self._bulk_stage, len(keys))
        try:
            read_rows(keys, columns)
            if not self._has_checked_bulk:
                self._check_row(keys.item(-1), [column[-1, ...] for column in columns])
        except Exception as error:
            return self._bulk_failed(error, keys, first)
        count(Event.SAMPLES, len(keys))

    def _fill_whole(self, read_batch: Callable[[Array, Allocate], Any], keys: Array) -> None:
        self._now[Now.POSITION] = -1
        enter(self._bulk_stage, len(keys))
        try:
            columns = read_batch(keys, self._claim.allocate)
            enter(LoopStage.COLLATE, 0)
            if columns is not None:
                batch = WholeBatch(self._claim, self._spec.padding, bool(self._spec.batch_ops))
                self._whole = batch.of(columns)
        except Exception as error:
            return self._bulk_failed(error, keys, 0)
        if self._whole is None:
            return self._run(keys.tolist(), 0)
        count(Event.SAMPLES, len(keys))

    def _bulk_failed(self, error: Exception, keys: Array, first: int) -> None:
        if not isinstance(error, ValueError | OSError):
            failure = Failure.of(error, "the source", "reading rows in bulk", kind=WorkerError)
            return self._claim.add_overflow(first, FAILURE, failure)
        before = self._failures
        self._run(keys.tolist(), first)  # Row by row, the bad one gets the blame.
        count(Event.BULK_FAILED, len(keys) * (self._failures == before))

    def _check_row(self, key: int, row: list[Array]) -> None:
        """Once, since a source that writes to the wrong place would give wrong batches."""
        leaves: list[Any] = []
        flatten(realize(self._reader.read(key), False), [], leaves)
        for leaf, written in zip(leaves, row, strict=True):
            if np.asarray(leaf, written.dtype).tobytes() != written.tobytes():
                raise TypeError(
                    f"It gives another {self._rows.origin(key)} than reading one by one does. "
                    "Write into the columns, in the order of the sample's fields."
                )
        self._has_checked_bulk = True

    def _set_epoch(self) -> Failure | None:
        self._now[Now.POSITION] = -1
        enter(LoopStage.READ, 0)
        try:
            self._rows.set_epoch(self._claim)
        except Exception as error:
            return Failure.of(error, f"epoch {self._claim.epoch}", "set_epoch", kind=WorkerError)
        return None

    def _run(self, keys: list[Any], first: int, range_rows: int = 0) -> None:
        claim, order = self._claim, self._spec.order
        start, stride = order.positions(claim.position)
        keep = self._keep_realized if self._realizes else self._samples.__setitem__
        self._steps.run(
            keys,
            first,
            order.draw_key(claim.epoch),
            start,
            stride,
            range_rows or claim.range_rows,
            reseed if self._reseeds else None,
            claim.cancelled,
            keep if self._spec.collate_fn else claim.write,
            self._fail,
        )

    def _keep_realized(self, row: int, sample: Any) -> None:
        self._samples[row] = realize(sample, self._copies_for_collate)

    def _fail(self, row: int, key: Any, stage: int, error: Exception) -> None:
        self._failures += 1
        self._claim.add_overflow(row, FAILURE, self._failure(key, stage, error))

    def _failure(self, key: Any, stage: int, error: Exception) -> Failure:
        if isinstance(error, FailedEarlier):
            return error.failure
        origin, name = self._rows.origin(key), self._spec.stages()[stage].name
        return Failure.of(error, str(origin), name, origin)

    def _slow(self, key: Any, elapsed_ns: int, stage: int) -> int:
        origin = self._rows.origin(key, exact=False)
        return note_slow(self._counters, elapsed_ns, stage, str(origin))

    def _redo(self, row: int, key: Any) -> Overflow:
        self._run([key], row, 1)
        return self._claim.overflow()
