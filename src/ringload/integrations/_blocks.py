"""Deals each step's samples to the ranks in consecutive blocks, where a loader takes turns.

Accelerate joins the ranks' results end to end, and cuts the repeats off the tail of the last step.
Only with blocks is that the order of the data, and are the repeats at the tail. This is the one
place where the adapters touch a loader's insides.
"""

import sys
from dataclasses import dataclass, replace
from typing import Any

from ringload._core._errors import RingloadError
from ringload._loader import Loader
from ringload._native.rows import mix
from ringload._runtime._epochs import Progress
from ringload._schedule._ranks import resolve_ranks
from ringload._schedule._sampled import Sampling
from ringload._schedule._tasks import Order
from ringload._schedule._user_sampler import Sampler


@dataclass(frozen=True)
class _BlockOrder(Order):
    batch_size: int = 1

    def positions(self, position: int) -> tuple[int, int]:
        if self.sampled:
            return super().positions(position)
        left = max(0, -((position - self.size) // self.world_size))
        rows = self.batch_size if self.carry_on else min(self.batch_size, left)
        return position + self.rank * rows, 1


class _SeededSampler(Sampler):
    """Torch's random samplers draw from a generator that differs between ranks and restarts.

    With a `seed`, theirs is seeded for each pass, and that number is all their state.
    """

    def __init__(self, sampler: Sampler, seed: int | None) -> None:
        super().__init__(sampler.given, sampler.batched, sampler.wants_spares, True)
        self._seed = None if self._generator(shared=True) is None else seed

    def tell(self, number: int) -> None:
        super().tell(number)
        if self._seed is not None:
            drawing: Any = self._drawing
            drawing.generator = sys.modules["torch"].Generator()
            drawing.generator.manual_seed(mix(self._seed, number))

    def has_state(self) -> bool:
        return self._seed is not None or super().has_state()

    def state(self, shared: bool = False) -> Any:
        return super().state(shared) if self._seed is None else self._seed

    def load(self, state: Any, shared: bool = False) -> None:
        if self._seed is None:
            super().load(state, shared)
        elif isinstance(state, int):
            self._seed = state


class _BlockSampling(Sampling):
    last_rows = 0
    """Of all ranks in the step drawn last, or 0 if it was full. No draw passes an epoch's end."""

    def _share(self, items: list[Any]) -> tuple[list[Any], int]:
        rank, ranks = self.order.rank, self.order.world_size
        if self.sampler.batched:
            blocks, size = items, getattr(self.sampler.given, "batch_size", None)
        else:
            rows, size = -(-len(items) // ranks), self.batch_size
            blocks = [items[start : start + rows] for start in range(0, len(items), rows)]
        even, total = isinstance(size, int), sum(map(len, blocks))
        short = len(blocks) < ranks or (isinstance(size, int) and total < size * ranks)
        self.last_rows = total if short else 0
        mine = blocks[rank] if rank < len(blocks) else []
        padded = rank >= len(blocks) or (even and rank == len(blocks) - 1)
        repeats = blocks[0][len(mine) :] if padded else []
        return mine + repeats, len(repeats)


def deal_in_blocks(loader: Loader, rank: int, world_size: int, seed: int) -> None:
    """Give an unused loader its share. `seed` is for a random sampler, and the same on all."""
    run, engine = loader._run, loader._engine
    if isinstance(engine.job.order, _BlockOrder):
        return
    if engine.started:
        raise RingloadError("This loader is already in use. Prepare it before its first batch.")
    run.progress()
    with run.keeping_place():
        order = _BlockOrder(**vars(engine.job.order), batch_size=loader.batch_size or 1)
        engine.job = replace(engine.job, order=order)
        run._given = rank, world_size
        run._fit(resolve_ranks(rank, world_size, run._sampler))
        if isinstance(cutting := run._progress.cutting, Sampling):
            shards_itself = cutting.order.world_size != world_size
            sampler = _SeededSampler(cutting.sampler, None if shards_itself else seed)
            run._progress = Progress(
                _BlockSampling(sampler, engine.clock, cutting.order, *run._cutting)
            )


def sampler_seed(loader: Loader, default: int) -> int:
    """The seed of the sampler's own generator, if it has one."""
    cutting = loader._run.progress().cutting
    generator = cutting.sampler._generator(shared=False) if isinstance(cutting, Sampling) else None
    return default if generator is None else int(generator.initial_seed())


def given_share(loader: Loader, rank: int, world_size: int) -> tuple[int, int]:
    """The share that the loader was made for, or else this one."""
    given_rank, given_size = loader._run._given
    if given_rank is None and given_size in (None, world_size):
        return rank, world_size
    ranks = resolve_ranks(given_rank, given_size, loader._run._sampler)
    return ranks.rank, ranks.world_size


def last_step_rows(loader: Loader, world_size: int) -> int | None:
    """How many rows of all ranks' last batches to keep: 0 for all, None if that is not known."""
    progress, job = loader._run.progress(), loader._engine.job
    cutting = progress.cutting
    if cutting.steps or (cutting.drop_last and not job.order.batched):
        return 0
    if job.order.world_size != world_size or (job.plan and world_size > 1):
        return None
    if isinstance(cutting, _BlockSampling):
        return cutting.last_rows
    assert progress.last
    rows = progress.last.rows if job.plan else job.order.size - progress.last.position
    return rows % (cutting.batch_size * world_size)


def skip_batches(loader: Loader, epoch: int, batches: int) -> None:
    """Go to a place in an epoch without loading what comes before it."""
    progress = loader._run.progress()
    cutting = progress.cutting
    place = cutting.start_of(epoch)._replace(position=batches * cutting.step_items)
    progress.restore(place, False)
