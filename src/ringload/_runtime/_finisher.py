"""What the worker that hands in a slot's last rows does: repair, collate, and run the batch ops."""

import functools
from collections.abc import Callable
from typing import Any

from ringload._collate._batch import Misfit, OtherFields, Overflow, collate
from ringload._collate._description import VerbatimCollate, describe_batch, describe_failure
from ringload._collate._error_policy import ErrorPolicy, Unrepairable
from ringload._collate._layout import Layout
from ringload._collate._repairs import Repairs
from ringload._core._errors import Failure, Origin, Quarantined
from ringload._core._op import returned
from ringload._core._seeding import reseed
from ringload._native.claims import FAILURE, Claim
from ringload._native.meter import LoopStage, Now, enter
from ringload._native.rows import mix
from ringload._runtime._spec import PipelineSpec, batch_name
from ringload._schedule._order import RowSource
from ringload._schedule._tasks import Task

Redo = Callable[[int, Any], Overflow]


class Finisher:
    """Each worker has one. `now` is its row of the counters that says what it is doing."""

    def __init__(self, spec: PipelineSpec, claim: Claim, rows: RowSource, now: memoryview) -> None:
        self._spec, self._claim, self._rows, self._now = spec, claim, rows, now
        self._plain = not (spec.collate_fn or spec.batch_ops or spec.padding.always_acts)
        self._checked: Layout | None = None

    def describe(self, samples: dict[int, Any], whole: Any, redo: Redo) -> bytes:
        """`samples` are the rows for a `collate_fn`. `whole` is the batch, if it was read at once.

        `redo` makes a row again, from another key.
        """
        claim = self._claim
        self._enter(LoopStage.COLLATE, 1)
        try:
            if whole is not None:
                return self._described(whole, None)
            overflow = claim.overflow()
            if self._plain and not overflow and claim.layout is self._checked is not None:
                return self._checked.description
            return self._finish(overflow, samples, redo)
        except Unrepairable as unrepairable:
            return describe_failure(unrepairable.failure)
        except Exception as error:
            subject = "an empty batch"
            if self._spec.order.keys(self._task()):
                subject = f"the batch that starts with {self._origin(0)}"
            stage = self._spec.stages()[self._now[Now.OUTER]].name
            return describe_failure(Failure.of(error, subject, stage))

    def _enter(self, stage: int, calls: int) -> None:
        enter(stage, calls)
        self._now[Now.POSITION], _ = self._spec.order.positions(self._claim.position)

    def _task(self) -> Task:
        claim = self._claim
        return Task(claim.epoch, claim.origin, claim.position, claim.rows, 0, claim.keys())

    def _origin(self, row: int) -> Origin:
        return self._rows.origin(self._spec.order.keys(self._task())[row])

    def _finish(self, overflow: Overflow, samples: dict[int, Any], redo: Redo) -> bytes:
        spec, claim = self._spec, self._claim
        start, _ = spec.order.positions(claim.position)
        if spec.quarantined and (verdict := spec.quarantined.get(batch_name(claim.epoch, start))):
            raise Quarantined(verdict)
        if self._plain and not overflow:
            if claim.layout is None:
                claim.adopt_layout()
            spec.padding.check(claim.layout.paths)
            self._checked = claim.layout
            return bytes(claim.layout.description)

        substitutes = functools.partial(spec.order.substitutes, self._task())
        policy = ErrorPolicy(spec.on_error, claim.rows, substitutes, redo)
        batch = self._collate(overflow, samples, policy)
        return self._described(batch, policy.result)

    def _described(self, batch: Any, repairs: Repairs | None) -> bytes:
        spec, claim = self._spec, self._claim
        if spec.batch_ops and (repairs is None or repairs.rows):
            reseed(mix(spec.order.draw_key(claim.epoch), *spec.order.positions(claim.position)))
            for stage, op in enumerate(spec.batch_ops, LoopStage.OPS + len(spec.ops)):
                enter(stage)
                batch = returned(op(batch))
        verbatim = isinstance(spec.collate_fn, VerbatimCollate)
        return describe_batch(
            batch, claim, repairs if repairs and repairs.failures else None, verbatim
        )

    def _collate(self, overflow: Overflow, samples: dict[int, Any], policy: ErrorPolicy) -> Any:
        spec, claim, rows = self._spec, self._claim, policy.result.rows
        for row, failure in sorted(overflow.pop(FAILURE, {}).items()):
            policy.apply(row, failure, overflow)
        while rows:
            self._enter(LoopStage.COLLATE, 0)
            kept = [samples[row] for row in rows] if samples else []
            if isinstance(spec.collate_fn, VerbatimCollate):
                return spec.collate_fn(kept, claim.allocate)
            if spec.collate_fn:
                return spec.collate_fn(kept)
            if claim.layout is None:
                claim.adopt_layout()
            try:
                return collate(claim, overflow, spec.padding, rows)
            except Misfit as misfit:
                origin = self._origin(rows[misfit.row])
                message = misfit.template.replace("{}", str(origin), 1)
                if isinstance(misfit, OtherFields):
                    message += f" {self._rows.fields_remedy}"
                policy.apply(rows[misfit.row], Failure(message, "collate", origin), overflow)
        return None
