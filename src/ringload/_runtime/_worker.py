"""A worker's loop: it serves read requests, and fills the rows that it claims."""

import contextlib
from collections.abc import Callable, Sequence
from time import monotonic_ns
from typing import Any

import numpy as np

from ringload._collate._batch import Overflow
from ringload._collate._description import VerbatimCollate
from ringload._collate._layout import Layouts
from ringload._core._errors import Failure, Quarantined, WorkerError
from ringload._core._indexed import Reader
from ringload._core._op import AnyOp, Op, compile_ops, is_pure
from ringload._core._seeding import reseed
from ringload._core._source_epochs import parts_with_epochs
from ringload._native.claims import FAILURE, Claim
from ringload._native.leaves import Array
from ringload._native.memory import Ring
from ringload._native.meter import Column, Event, LoopStage, Now, count, enter
from ringload._native.rows import Steps
from ringload._native.samples import flatten, realize
from ringload._runtime._finisher import Finisher
from ringload._runtime._spec import PipelineSpec
from ringload._schedule._order import Keys
from ringload._stats._counters import READY_MARK, meter_of, note_slow

# Cheap row ranges are claimed several at a time, until a claim takes about this long.
_CLAIM_NS = 4_000_000


class Worker:
    """One for each worker process or, without workers, one in the trainer. It lives with a ring."""

    def __init__(self, spec: PipelineSpec, ring: Ring, counters: Array, number: int) -> None:
        self._spec, self._number = spec, number
        self._told = parts_with_epochs(spec.order.source) if spec.tells_source else []
        self._rows = spec.order.connect(ring, self._told)
        self._claim = Claim(ring, Layouts(spec.padding))
        self._counters, self._now, self.meter = counters, counters["now"].data, meter_of(counters)
        self._times, self._blocked_ns = counters["times"].data, 0
        self._finisher = Finisher(spec, self._claim, self._rows, self._now)
        self._ranges = 1
        self._samples: dict[int, Any] = {}
        pure = self._rows.is_pure and not spec.collate_fn and all(map(is_pure, spec.ops))
        self._reseeds = spec.order.draws.reseeds and not pure
        self.runs_user_code = bool(
            self._reseeds or self._told or spec.batch_ops or spec.order.is_iterable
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
        self._reader = reader = self._rows.open_reader()
        if not isinstance(reader, Reader):
            raise TypeError(f"open_reader must return a Reader, and has returned {reader!r}.")
        ops = [self._opened(number, op) for number, op in enumerate(spec.ops)]
        self._steps = Steps(
            self._read_unless_quarantined if spec.quarantined else reader.read,
            self._rows.stage,
            compile_ops(ops, reader.shared),
            self._fail,
            self._slow,
            self.meter,
        )
        for number, op in enumerate(ops):
            if isinstance(op, Op) and op._recall_sample:
                self._steps.recall, self._steps.recall_step = op._recall_sample, number
        self._realizes = any(isinstance(op, Op) for op in ops) or not (
            ops or isinstance(spec.collate_fn, VerbatimCollate)
        )
        # As in PyTorch, a collate_fn gets a dataset's own arrays. It may pass them on to batch ops.
        still_shared = reader.shared and all(isinstance(op, Op) for op in ops)
        self._copies_for_collate = (
            still_shared and (bool(spec.batch_ops) or not self._rows.is_pytorch_style)
        ) or any(isinstance(op, Op) and op._lends_arrays() for op in ops)
        self._read_rows = None if ops or spec.collate_fn or spec.row_by_row else reader.read_rows

    def _opened(self, number: int, op: AnyOp) -> AnyOp:
        store = self._spec.stores.get(number)
        if not isinstance(op, Op):
            return op
        return op._bound_to_worker(store.open() if store else None, self._rows.identity)

    def work(self, timeout_ns: int) -> int:
        """Serve one request or claim. Returns 1, 0 if none came in time, or -1 on a stop."""
        claim = self._claim
        if request := claim.request(self._number):
            self._now[Now.POSITION] = -1
            enter(LoopStage.READ)
            self._rows.serve(request)
            claim.end_request()
            return 1
        enter(LoopStage.IDLE)
        status = claim.take(self._ranges, timeout_ns)
        if status == 1:
            started, self._now[Now.EPOCH] = monotonic_ns(), claim.epoch
            self._fill()
            each_ns = (monotonic_ns() - started) * claim.range_rows // claim.count + 1
            self._ranges = max(1, min(_CLAIM_NS // each_ns, 4 * self._ranges))
            if claim.finish():
                description = (
                    b"" if claim.cancelled() else self._finisher.describe(self._samples, self._redo)
                )
                enter(LoopStage.IDLE, 0)
                self.meter.mark(READY_MARK - claim.slot)
                claim.publish(description)
            self._samples = {}
        return status

    def _fill(self) -> None:
        claim = self._claim
        if failure := self.broken or (self._told and self._set_epoch(claim.epoch)):
            claim.add_overflow(claim.first, FAILURE, failure)
            return
        keys, first = self._rows.keys(claim), claim.first
        if self._reader.read_ahead and not self._steps.recall:
            self._read_ahead(keys, self._reader.read_ahead)
        if self._read_rows and not isinstance(keys, list):
            # One row sets the layout. If it is not a column for each leaf, the rest follow it.
            self._run(keys[:1].tolist(), first)
            if len(keys) > 1:
                self._fill_in_bulk(self._read_rows, keys[1:], first + 1)
        else:
            self._run(keys if isinstance(keys, list) else keys.tolist(), first)

    def _fill_in_bulk(
        self, read_rows: Callable[[Array, Sequence[Array]], object], keys: Array, first: int
    ) -> None:
        claim = self._claim
        if not claim.columns or any(column is None for column in claim.columns):
            return self._run(keys.tolist(), first)
        self._now[Now.POSITION] = -1
        enter(self._rows.stage, len(keys))
        columns = tuple([column[first : first + len(keys)] for column in claim.columns])
        try:
            read_rows(keys, columns)
            if not self._has_checked_bulk:
                self._check_row(keys.item(-1), [column[-1, ...] for column in columns])
        except (ValueError, OSError):  # Row by row, the bad one gets the blame.
            before = self._failures
            self._run(keys.tolist(), first)
            return count(Event.BULK_FAILED, len(keys) * (self._failures == before))
        except Exception as error:
            failure = Failure.of(error, "the source", "reading rows in bulk", kind=WorkerError)
            claim.add_overflow(first, FAILURE, failure)
        count(Event.SAMPLES, len(keys))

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

    def _set_epoch(self, epoch: int) -> Failure | None:
        self._now[Now.POSITION] = -1
        enter(LoopStage.READ, 0)
        try:
            self._rows.set_epoch(epoch)
        except Exception as error:
            return Failure.of(error, f"epoch {epoch}", "set_epoch", kind=WorkerError)
        return None

    def _read_ahead(self, keys: Keys, read_ahead: Callable[[Any], object]) -> None:
        """If the last claim waited for the disk, have this one's files fetched side by side."""
        before, self._blocked_ns = self._blocked_ns, self._times[LoopStage.READ, Column.BLOCKED]
        if self._blocked_ns > before:
            enter(LoopStage.READ, 0)
            with contextlib.suppress(Exception):  # A bad key fails again in its own row.
                for key in keys if isinstance(keys, list) else keys.tolist():
                    read_ahead(key)

    def _read_unless_quarantined(self, key: Any) -> Any:
        if verdict := self._spec.quarantined.get(self._rows.origin(key).identity):
            raise Quarantined(verdict)
        return self._reader.read(key)

    def _run(self, keys: list[Any], first: int, range_rows: int = 0) -> None:
        claim, order = self._claim, self._spec.order
        start, stride = order.positions(claim.position)
        self._steps.run(
            keys,
            first,
            order.draw_key(claim.epoch),
            start,
            stride,
            range_rows or claim.range_rows,
            reseed if self._reseeds else None,
            claim.cancelled,
            self._keep if self._spec.collate_fn else claim.write,
        )

    def _keep(self, row: int, sample: Any) -> None:
        if self._realizes:
            sample = realize(sample, self._copies_for_collate)
        self._samples[row] = sample

    def _fail(self, row: int, key: Any, stage: int, error: Exception) -> None:
        self._failures += 1
        origin, name = self._rows.origin(key), self._spec.stages()[stage].name
        self._claim.add_overflow(row, FAILURE, Failure.of(error, str(origin), name, origin))

    def _slow(self, key: Any, elapsed_ns: int, stage: int) -> int:
        return note_slow(self._counters, elapsed_ns, stage, str(self._rows.origin(key)))

    def _redo(self, row: int, key: Any) -> Overflow:
        self._run([key], row, 1)
        return self._claim.overflow()
