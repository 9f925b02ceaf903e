"""What the worker that hands in a slot's last rows does: mend, collate, and run the batch ops."""

import functools
from collections.abc import Callable
from typing import Any

from ringload._collate._batch import Notes, settle
from ringload._collate._description import VerbatimCollate, describe_batch, describe_failure
from ringload._collate._error_policy import Mender, Unmendable
from ringload._core._errors import Condemned, Failure, Misfit, Origin, OtherFields
from ringload._core._indexed import Reader
from ringload._core._op import returned
from ringload._core._seeding import reseed
from ringload._native.claims import FAILURE, Claim
from ringload._native.meter import Now, Stage, enter
from ringload._native.rows import mix
from ringload._runtime._spec import Job, batch_name
from ringload._schedule._tasks import Task

Redo = Callable[[int, Any], Notes]


class Finisher:
    def __init__(self, job: Job, claim: Claim, reader: Reader, now: Any) -> None:
        self._job, self._claim, self._reader, self._now = job, claim, reader, now
        self._plain = not (job.collate_fn or job.batch_ops or job.padding.always_acts)
        self._checked: Any = None

    def describe(self, samples: dict[int, Any], redo: Redo) -> bytes:
        """`samples` are the rows for a `collate_fn`. `redo` makes a row again, from another key."""
        claim = self._claim
        self._enter(Stage.COLLATE, 1)
        try:
            notes = claim.notes()
            if self._plain and not notes and claim.layout is self._checked is not None:
                return bytes(claim.layout.description)
            return self._finish(notes, samples, redo)
        except Unmendable as unmendable:
            return describe_failure(unmendable.failure)
        except Exception as error:
            subject = "an empty batch"
            if self._job.keys(self._task()):
                subject = f"the batch that starts with {self._origin(0)}"
            stage = self._job.stages()[self._now[Now.STAGE]].name
            return describe_failure(Failure.of(error, subject, stage))

    def _enter(self, stage: int, calls: int) -> None:
        enter(stage, calls)
        self._now[Now.POSITION] = self._job.order.positions(self._claim.position)[0]

    def _task(self) -> Task:
        claim = self._claim
        return Task(claim.epoch, claim.origin, claim.position, claim.rows, 0, claim.keys())

    def _origin(self, row: int) -> Origin:
        return self._reader.origin_of(self._job.keys(self._task())[row])

    def _finish(self, notes: Notes, samples: dict[int, Any], redo: Redo) -> bytes:
        job, claim = self._job, self._claim
        position = job.order.positions(claim.position)
        if job.condemned and (verdict := job.condemned.get(batch_name(claim.epoch, position[0]))):
            raise Condemned(verdict)
        if self._plain and not notes:
            if claim.layout is None:
                claim.adopt_layout()
            job.padding.check(claim.layout.paths)
            self._checked = claim.layout
            return bytes(claim.layout.description)

        substitutes = functools.partial(job.substitutes, self._task())
        mender = Mender(job.on_error, claim.rows, substitutes, redo)
        batch, mended = self._collate(notes, samples, mender), mender.result
        if job.batch_ops and mended.rows:
            reseed(mix(job.order.draw_key(claim.epoch), *position))
            for stage, op in enumerate(job.batch_ops, Stage.OPS + len(job.ops)):
                enter(stage)
                batch = returned(op(batch))
        verbatim = isinstance(job.collate_fn, VerbatimCollate)
        return describe_batch(batch, claim, mended if mended.failures else None, verbatim)

    def _collate(self, notes: Notes, samples: dict[int, Any], mender: Mender) -> Any:
        job, claim, rows = self._job, self._claim, mender.result.rows
        for row, failure in sorted(notes.pop(FAILURE, {}).items()):
            mender.mend(row, failure, notes)
        while rows:
            self._enter(Stage.COLLATE, 0)
            kept = [samples[row] for row in rows] if samples else []
            if isinstance(job.collate_fn, VerbatimCollate):
                return job.collate_fn(kept, claim.allocate)
            if job.collate_fn:
                return job.collate_fn(kept)
            if claim.layout is None:
                claim.adopt_layout()
            try:
                return settle(claim, notes, job.padding, rows)
            except Misfit as misfit:
                origin = self._origin(rows[misfit.row])
                message = misfit.template.replace("{}", str(origin), 1)
                if isinstance(misfit, OtherFields):
                    message += f" {self._reader.fields_remedy}"
                mender.mend(rows[misfit.row], Failure(message, "collate", origin), notes)
        return None
