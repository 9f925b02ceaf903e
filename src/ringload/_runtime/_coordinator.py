"""Fits a loader's order to the ranks.

They are looked up again until the workers start, because a loader is often made before the process
group is, or is pickled and sent to each rank.
"""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ringload._runtime._epochs import Progress
from ringload._runtime._executor import Engine
from ringload._schedule import _checkpoints as _state
from ringload._schedule._ranks import Ranks, resolve_ranks
from ringload._schedule._sampled import Sampling
from ringload._schedule._streamed import Streaming
from ringload._schedule._tasks import Batching, Cutting
from ringload._schedule._user_sampler import Sampler
from ringload._shards import Plan, Stream


class Run:
    def __init__(
        self,
        engine: Engine,
        stream: Stream | None,
        window_bytes: int,
        sampler: Any,
        cutting: tuple[int, bool, bool, int | None],
        rank: int | None,
        world_size: int | None,
        tells_epochs: bool,
    ) -> None:
        self._tells_epochs, self._seed = tells_epochs, engine.job.order.seed
        self._engine, self._stream, self._window_bytes = engine, stream, window_bytes
        self._sampler, self._cutting, self._given = sampler, cutting, (rank, world_size)
        self._setup: dict[str, Any] | None = None
        self._announced: Ranks | None = None
        self._restored = False
        self._fit(resolve_ranks(rank, world_size, sampler))

    def _fit(self, ranks: Ranks) -> None:
        engine, job = self._engine, self._engine.job
        order = replace(
            job.order, rank=ranks.rank, world_size=ranks.world_size, draw_rank=ranks.process
        )
        plan = Plan.of(self._stream, order, self._window_bytes) if self._stream else None
        cutting: Cutting
        if plan:
            cutting = Streaming(plan, *self._cutting)
        elif self._sampler is not None:
            sampler = Sampler(
                self._sampler, order.batched, job.on_error != "raise", self._tells_epochs
            )
            cutting = Sampling(sampler, engine.clock, order, *self._cutting)
        else:
            cutting = Batching(order, *self._cutting)
        # Our own order draws substitutes from all the data, so a lack of them is no accident.
        free = order.sampled and ranks.processes == 1 and not cutting.steps
        engine.job = replace(job, order=order, plan=plan, may_lose_steps=free)
        self._ranks, self._progress = ranks, Progress(cutting)

    @contextlib.contextmanager
    def keeping_place(self) -> Iterator[None]:
        """For a block that fits the loader anew."""
        before = self._progress
        # An epoch that was only chosen owes nothing to the old ranks.
        state = self._capture() if self._restored or before.last else None
        yield
        if state:
            self._restore(state)
        else:
            self._progress.restore(before.start, False)
        self._progress.chosen = before.chosen

    def progress(self, announce: bool = False) -> Progress:
        if not self._engine.started:
            if (ranks := resolve_ranks(*self._given, self._sampler)) != self._ranks:
                with self.keeping_place():
                    self._fit(ranks)
            if announce and ranks.world_size > 1 and ranks != self._announced:
                self._announced = ranks
                logging.getLogger("ringload").log(
                    logging.INFO if self._given[1] else logging.WARNING,
                    "Rank %d loads its share of %d. To load everything here, pass world_size=1.",
                    ranks.rank,
                    ranks.world_size,
                )
        return self._progress

    def redraw(self, seed: int, first_epoch: int, reseeds: bool) -> None:
        """New workers, with other draws. A state does not record these."""
        self._setup = None  # The new workers may see other data.
        self._change_draws(seed=seed, first_epoch=first_epoch, reseeds=reseeds)

    def _change_draws(self, **changes: Any) -> None:
        engine = self._engine
        order = replace(engine.job.order, **changes)
        plan = engine.job.plan and replace(engine.job.plan, order=order)
        engine.job = replace(engine.job, order=order, plan=plan)
        engine.restaff()

    def _context(self) -> tuple[Any, ...]:
        self._setup = self._setup or _state.setup_of(self._engine.job) | {"seed": self._seed}
        return self._progress, self._engine.job, self._ranks, self._setup

    def _capture(self) -> dict[str, Any]:
        return _state.capture(*self._context())

    def _restore(self, state: Any) -> None:
        _state.restore(state, *self._context())
        self._restored = True
        if (own_draws := bool(state.get("own_draws"))) != self._engine.job.order.own_draws:
            self._change_draws(own_draws=own_draws)

    def state(self) -> dict[str, Any]:
        self.progress()
        return self._capture()

    def restore(self, state: Any) -> None:
        self.progress()
        self._restore(state)
