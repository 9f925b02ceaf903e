"""A worker's loop: it runs errands, and fills the rows that it claims."""

import contextlib
import pickle
from collections.abc import Callable
from time import monotonic_ns
from typing import Any

from ringload._collate._batch import Notes
from ringload._collate._description import VerbatimCollate
from ringload._collate._layout import Layouts
from ringload._core._errors import Condemned, Failure, WorkerError
from ringload._core._op import Op, compile_ops, runs_user_code
from ringload._core._seeding import reseed
from ringload._core._source_epochs import parts_with_epochs, tell_epoch, untold
from ringload._native.claims import FAILURE, Claim
from ringload._native.meter import Column, Event, Now, Stage, count, enter
from ringload._native.rows import Steps, mix
from ringload._native.samples import realize
from ringload._runtime._finisher import Finisher
from ringload._runtime._spec import Job
from ringload._shards import Lanes
from ringload._stats._counters import READY_MARK, meter_of, note_slow

# Cheap runs are claimed several at a time, until a claim takes about this long.
_CLAIM_NS = 4_000_000


class Worker:
    def __init__(self, job: Job, ring: Any, counters: Any, number: int) -> None:
        self._job, self._reader = job, job.reader(ring)
        told = parts_with_epochs(job.source) if job.tells_source else []
        self._number, self._lanes = number, job.plan and Lanes(job.plan, ring, told)
        self._told = [] if job.plan else told
        self._claim = Claim(ring, Layouts(job.padding))
        self._counters, self._now, self.meter = counters, counters["now"].data, meter_of(counters)
        ops = [self._opened(number, op) for number, op in enumerate(job.ops)]
        steps = compile_ops(ops, self._reader.shared)
        self._fetch_stage = Stage.PARSE if job.plan else Stage.READ
        self._steps = Steps(
            self._fetch if job.condemned else self._reader.fetch,
            self._fetch_stage,
            steps,
            self._fail,
            self._slow,
            self.meter,
        )
        for number, op in enumerate(ops):
            if isinstance(op, Op) and op._recall:
                self._steps.recall, self._steps.recall_step = op._recall, number
        self._times, self._blocked_ns = counters["times"].data, 0
        self._realizes = any(isinstance(op, Op) for op in job.ops) or not (
            job.ops or isinstance(job.collate_fn, VerbatimCollate)
        )
        # As in PyTorch, a collate_fn gets a dataset's own arrays. It may pass them on to batch ops.
        still_shared = self._reader.shared and all(isinstance(op, Op) for op in job.ops)
        self._copies_for_collate = still_shared and (
            bool(job.batch_ops) or not self._reader.runs_user_code
        )
        self._reseeds = job.order.reseeds and bool(
            self._reader.runs_user_code or job.collate_fn or any(map(runs_user_code, job.ops))
        )
        self.runs_user_code = bool(
            self._reseeds or told or job.batch_ops or (job.plan and job.plan.stream._runs_user_code)
        )
        self._gather = None if steps or job.collate_fn or job.careful else self._reader.gather
        self._runs = 1
        self._sampled: tuple[int, list[Any]] = (-1, [])
        self._samples: dict[int, Any] = {}
        self._finisher = Finisher(job, self._claim, self._reader, self._now)
        self.broken: Failure | None = None

    def _opened(self, number: int, op: Any) -> Any:
        store = self._job.stores.get(number)
        if not isinstance(op, Op):
            return op
        return op._in_worker(store.open() if store else None, self._reader.identify)

    def work(self, timeout_ns: int) -> int:
        """Do one errand or claim. Returns 1, 0 if none came in time, or -1 on a stop."""
        claim = self._claim
        if self._lanes and (errand := claim.request(self._number)):
            self._now[Now.POSITION] = -1
            enter(Stage.READ)
            self._lanes.run(*errand)
            claim.end_request()
            return 1
        enter(Stage.IDLE)
        status = claim.take(self._runs, timeout_ns)
        if status == 1:
            started, self._now[Now.EPOCH] = monotonic_ns(), claim.epoch
            self._fill()
            each_ns = (monotonic_ns() - started) * claim.range_rows // claim.count + 1
            self._runs = max(1, min(_CLAIM_NS // each_ns, 4 * self._runs))
            if claim.finish():
                description = (
                    b"" if claim.cancelled() else self._finisher.describe(self._samples, self._redo)
                )
                enter(Stage.IDLE, 0)
                self.meter.mark(READY_MARK - claim.slot)
                claim.publish(description)
            self._samples = {}
        return status

    def _keys(self, first: int, rows: int) -> Any:
        claim = self._claim
        if not self._job.order.sampled:
            return self._job.order.rows(claim.epoch, claim.origin, claim.position, first, rows)
        if self._sampled[0] != claim.ticket:
            self._sampled = claim.ticket, pickle.loads(claim.keys())
        return self._sampled[1][first : first + rows]

    def _fill(self) -> None:
        claim = self._claim
        if failure := self.broken or (self._told and self._tell(claim.epoch)):
            claim.note(claim.first, FAILURE, failure)
            return
        keys, first = self._keys(claim.first, claim.count), claim.first
        if self._reader.read_ahead and not self._steps.recall:
            self._read_ahead(keys, self._reader.read_ahead)
        if self._gather and not isinstance(keys, list):
            # One row sets the layout. If it is not a column for each leaf, the rest follow it.
            self._run(keys[:1].tolist(), first)
            keys, first = keys[1:], first + 1
            if claim.columns and all(column is not None for column in claim.columns):
                self._now[Now.POSITION] = -1
                enter(self._fetch_stage, len(keys))
                with contextlib.suppress(ValueError):  # Row by row, the bad one gets the blame.
                    self._gather(keys, [part[first : first + len(keys)] for part in claim.columns])
                    count(Event.SAMPLES, len(keys))
                    return
        self._run(keys if isinstance(keys, list) else keys.tolist(), first)

    def _tell(self, epoch: int) -> Failure | None:
        """Set the source's epoch. Its draws are the same in every worker and rank."""
        self._now[Now.POSITION] = -1
        enter(Stage.READ, 0)
        try:
            if parts := untold(self._told, epoch):
                reseed(mix(self._job.order.seed, epoch))
                tell_epoch(parts, epoch)
            self._job.check_size()
        except Exception as error:
            return Failure.of(error, f"epoch {epoch}", "set_epoch", kind=WorkerError)
        return None

    def _read_ahead(self, keys: Any, read_ahead: Callable[[Any], None]) -> None:
        """If the last claim waited for the disk, have this one's files fetched side by side."""
        before, self._blocked_ns = self._blocked_ns, self._times[Stage.READ, Column.BLOCKED]
        if self._blocked_ns > before:
            enter(Stage.READ, 0)
            with contextlib.suppress(Exception):  # A bad key fails again in its own row.
                for key in keys:
                    read_ahead(key)

    def _fetch(self, key: Any) -> Any:
        if verdict := self._job.condemned.get(self._reader.origin_of(key).identity):
            raise Condemned(verdict)
        return self._reader.fetch(key)

    def _run(self, keys: list[Any], first: int, range_rows: int = 0) -> None:
        claim, order = self._claim, self._job.order
        self._steps.run(
            keys,
            first,
            order.draw_key(claim.epoch),
            *order.positions(claim.position),
            range_rows or claim.range_rows,
            reseed if self._reseeds else None,
            claim.cancelled,
            self._keep if self._job.collate_fn else claim.write,
        )

    def _keep(self, row: int, sample: Any) -> None:
        if self._realizes:
            sample = realize(sample, self._copies_for_collate)
        self._samples[row] = sample

    def _fail(self, row: int, key: Any, stage: int, error: Exception) -> None:
        origin, name = self._reader.origin_of(key), self._job.stages()[stage].name
        self._claim.note(row, FAILURE, Failure.of(error, str(origin), name, origin))

    def _slow(self, key: Any, elapsed_ns: int, stage: int) -> int:
        return note_slow(self._counters, elapsed_ns, stage, str(self._reader.origin_of(key)))

    def _redo(self, row: int, key: Any) -> Notes:
        self._run([key], row, 1)
        return self._claim.notes()
