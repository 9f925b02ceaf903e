"""A loader's insides: it builds the parts from a configuration, and keeps them in step."""

import copy
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ringload._collate._error_log import ErrorLog
from ringload._collate._padding import Padding
from ringload._core._config import Config, WorkerConfig, at_least
from ringload._core._errors import RingloadError
from ringload._core._op import Op
from ringload._core._resources import default_workers
from ringload._runtime._epochs import EpochIterator
from ringload._runtime._executor import Executor
from ringload._runtime._own_generators import warn_of_own_generators
from ringload._runtime._spec import PipelineSpec
from ringload._schedule import _checkpoints
from ringload._schedule._choose import schedule_for
from ringload._schedule._order import Draws, Keys
from ringload._schedule._progress import Progress
from ringload._schedule._ranks import Ranks, resolve_ranks
from ringload._schedule._tasks import Position
from ringload._stats._clock import Clock
from ringload.outputs import output_for


class _Restored(NamedTuple):
    """What `load_state_dict` was given, and where that led."""

    given: Any
    start: Position


class Coordinator:
    """`Loader` is its public face. The integrations and the bench use its methods too.

    The ranks are looked up again until the workers start, because a loader is often made before
    the process group is, or is pickled and sent to each rank.
    """

    def __init__(self, config: Config) -> None:
        self.config, self.clock, self.errors = config, Clock(), ErrorLog(config.error_budget)
        # First, since a schedule may have to count the records of all shards.
        output = output_for(config.output, config.device, config.pin_memory)
        schedule = schedule_for(config, self._present_ranks(), self.clock, self.errors)
        self._progress, order = Progress(schedule), schedule.order
        sources = [leaf.as_read for leaf in config.graph.unjoined_leaves()]
        defaults: dict[str, Any] = {field: None for source in sources for field in source._ragged}
        for op in (*config.graph.ops, *config.batch_ops):
            defaults |= op._batch_defaults() if isinstance(op, Op) else {}
        numeric = [field for source in sources for field in source._numeric]
        spec = PipelineSpec(
            order=order,
            padding=Padding(config.pad_value, defaults, numeric),
            collate_fn=config.collate_fn,
            batch_ops=config.batch_ops,
            worker_init_fn=config.worker_init_fn,
            on_error=config.on_error,
            tells_source=config.tells_epochs,
        )
        warn_of_own_generators(config)
        self.executor = Executor(
            spec,
            config.workers,
            output,
            config.device_ops,
            self.clock,
            order.users_epochs() if config.tells_epochs else None,
        )
        config.graph.check_ops()
        self._setup: dict[str, Any] | None = None
        self._announced: Ranks | None = None
        self._restored: _Restored | None = None

    def _present_ranks(self) -> Ranks:
        return resolve_ranks(self.config.rank, self.config.world_size, self.config.any_sampler)

    def _fitted(self) -> Progress:
        """The progress, in a schedule for the ranks as they are now."""
        if not self.executor.started and self._present_ranks() != self.executor.spec.order.ranks:
            self._reschedule()
        return self._progress

    def _reschedule(self) -> None:
        """Make a new schedule, and find the same position in it."""
        before = self._progress
        # An epoch that was only chosen owes nothing to the old ranks.
        state = self._capture() if self._restored or before.last else None
        if self._restored and not before.last and self._restored.start == before.start:
            state = self._restored.given  # It may know more than these ranks have kept of it.
        self._renew_schedule()
        if state:
            self._restore(state)
        else:
            self._progress.restore(before.start, False)
        self._progress.chosen = before.chosen

    def _renew_schedule(self) -> None:
        ranks, before = self._present_ranks(), self._progress.schedule
        schedule = schedule_for(self.config, ranks, self.clock, self.errors, before)
        self.executor.spec = replace(self.executor.spec, order=schedule.order)
        self._progress = Progress(schedule)

    def __iter__(self) -> EpochIterator:
        executor = self.executor
        if executor.workers.is_default and not executor.started:
            # Some launchers start the other ranks only after the loader has been made.
            executor.workers = replace(executor.workers, count=default_workers())
        progress = self._fitted()
        ranks = progress.schedule.order.ranks
        if not executor.started and ranks.world_size > 1 and ranks != self._announced:
            self._announced = ranks
            logging.getLogger("ringload").log(
                logging.INFO if self.config.world_size else logging.WARNING,
                "Rank %d loads its share of %d. To load everything here, pass world_size=1.",
                ranks.rank,
                ranks.world_size,
            )
        return EpochIterator(progress, executor, self.errors)

    def batches_in_epoch(self) -> int:
        return len(self._fitted().schedule)

    def upcoming_epoch(self) -> int:
        progress = self._fitted()
        return progress.start.epoch + (progress.restored and progress.ended)

    def set_epoch(self, epoch: int) -> None:
        with self.executor.lock:
            self._fitted().set_epoch(at_least(0, "epoch", epoch))
            if self.executor.users_epochs:
                self.executor.users_epochs.give_way()

    def skip_to(self, epoch: int, batches: int) -> None:
        """Go to a position in an epoch without loading what comes before it."""
        progress = self._fitted()
        start = progress.schedule.start_of(epoch)
        progress.restore(start._replace(taken=batches * progress.schedule.step_items), False)

    def indices(self) -> Keys | None:
        progress = self._fitted()
        if progress.last is None:
            return None
        planned = self.executor.spec.order.indices(progress.last)
        return progress.repairs.indices(planned) if progress.repairs else planned

    def state(self) -> dict[str, Any]:
        self._fitted()
        return self._capture()

    def restore(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        with self.executor.lock:
            self._fitted()
            self._restore(state)

    def _known_setup(self) -> dict[str, Any]:
        self._setup = self._setup or _checkpoints.setup_of(self.config, self._progress.schedule)
        return self._setup

    def _capture(self) -> dict[str, Any]:
        return _checkpoints.capture(self._progress, self._known_setup())

    def _restore(self, given: Any) -> None:
        ranks = self._progress.schedule.order.ranks
        states = _checkpoints.states_in(given, ranks.process, ranks.processes)
        state = states[0]
        if _checkpoints.reads_iterable_whole(state):
            self._read_iterable_whole()
        _checkpoints.restore(states, self._progress, self._known_setup())
        self._restored = _Restored(copy.deepcopy(given), self._progress.start)
        draws, by_rank = self.executor.spec.order.draws, bool(state.get("own_draws"))
        if by_rank != draws.by_rank:
            self._change_draws(replace(draws, by_rank=by_rank))

    def _read_iterable_whole(self) -> None:
        """A run that has read a Hugging Face data set as one shard goes on in that order."""
        whole = replace(self.config, splits_iterables=False)
        streams = (config.graph.leaves[0].stream for config in (self.config, whole))
        if len({stream.count_shards() for stream in streams if stream is not None}) > 1:
            progress, self.config, self._setup = self._progress, whole, None
            self._renew_schedule()
            progress.schedule, self._progress = self._progress.schedule, progress
            self.executor.end_workers()

    def redraw(self, seed: int, first_epoch: int, reseeds: bool) -> None:
        """New workers, with other draws. A state does not record these."""
        self._setup = None  # The new workers may see other data.
        self._change_draws(
            Draws(seed, first_epoch, reseeds, self.executor.spec.order.draws.by_rank)
        )

    def _change_draws(self, draws: Draws) -> None:
        schedule, executor = self._progress.schedule, self.executor
        schedule.order = replace(schedule.order, draws=draws)
        executor.spec = replace(executor.spec, order=schedule.order)
        executor.end_workers()

    def change_workers(self, workers: WorkerConfig) -> None:
        """From the next batch on."""
        self.executor.end_workers()
        self.executor.workers = workers

    def record_stream(self, stream: Any) -> None:
        if not (hasattr(stream, "cuda_stream") and hasattr(stream, "device")):
            raise TypeError(
                f"record_stream takes a torch.cuda.Stream, not {stream!r}. For the stream of "
                "another library, pass torch.cuda.ExternalStream(its handle)."
            )
        self.executor.output.record_stream(stream)

    def given_share(self, rank: int, world_size: int) -> tuple[int, int]:
        """The rank and world size that the loader was made for, or else these."""
        if self.config.rank is None and self.config.world_size in (None, world_size):
            return rank, world_size
        ranks = self._present_ranks()
        return ranks.rank, ranks.world_size

    def sampler_seed(self, default: int) -> int:
        """The seed of the sampler's own generator, if it has one."""
        seed = self._fitted().schedule.sampler_seed()
        return default if seed is None else seed

    def share_contiguously(self, rank: int, world_size: int, seed: int) -> None:
        """Give an unused loader its share. `seed` is for a random sampler, and the same on all."""
        if self.config.contiguous_seed is not None:
            return
        if self.executor.started:
            raise RingloadError("This loader is already in use. Prepare it before its first batch.")
        self._fitted()
        self.config = replace(self.config, rank=rank, world_size=world_size, contiguous_seed=seed)
        self._reschedule()

    def last_step_rows(self, world_size: int) -> int | None:
        """How many rows of all ranks' last batches to keep: 0 for all, None if that is unknown."""
        progress = self._fitted()
        schedule = progress.schedule
        if schedule.steps or schedule.drop_last:
            return 0
        is_ours = schedule.order.ranks.world_size == world_size
        return schedule.last_step_rows(progress.last) if is_ours else None
