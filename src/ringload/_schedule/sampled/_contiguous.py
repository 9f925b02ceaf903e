"""Gives each rank a contiguous part of a sampler's step, where a loader otherwise takes turns.

Accelerate joins the ranks' results end to end, and cuts the repeats off the tail of the last step.
Only with contiguous parts is that the order of the data, and are the repeats at the tail.
"""

import sys
from typing import Any

from ringload._core._config import Config
from ringload._native.rows import mix
from ringload._schedule._order import Draws
from ringload._schedule._ranks import Ranks
from ringload._schedule._tasks import Task
from ringload._schedule.sampled._schedule import SampledSchedule
from ringload._schedule.sampled._user_sampler import Sampler
from ringload._stats._clock import Clock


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
            self._drawing.generator = sys.modules["torch"].Generator()
            self._drawing.generator.manual_seed(mix(self._seed, number))

    def has_state(self) -> bool:
        return self._seed is not None or super().has_state()

    def state(self, shared: bool = False) -> Any:
        return super().state(shared) if self._seed is None else self._seed

    def load(self, state: Any, shared: bool = False) -> None:
        if self._seed is None:
            super().load(state, shared)
        elif isinstance(state, int):
            self._seed = state


class ContiguousSchedule(SampledSchedule):
    def __init__(self, config: Config, ranks: Ranks, draws: Draws, clock: Clock) -> None:
        super().__init__(config, ranks, draws, clock)
        shards_itself = ranks.world_size != config.world_size
        self.sampler = _SeededSampler(
            self.sampler, None if shards_itself else config.contiguous_seed
        )
        self._last_rows = 0

    def last_step_rows(self, last: Task | None) -> int:
        return self._last_rows  # No draw passes an epoch's end.

    def _share(self, items: list[Any]) -> tuple[list[Any], int]:
        rank, ranks = self.order.ranks.rank, self.order.ranks.world_size
        if self.sampler.batched:
            parts, size = items, getattr(self.sampler.given, "batch_size", None)
        else:
            rows, size = -(-len(items) // ranks), self.batch_size
            parts = [items[start : start + rows] for start in range(0, len(items), rows)]
        even, total = isinstance(size, int), sum(map(len, parts))
        short = len(parts) < ranks or (isinstance(size, int) and total < size * ranks)
        self._last_rows = total if short else 0
        mine = parts[rank] if rank < len(parts) else []
        padded = rank >= len(parts) or (even and rank == len(parts) - 1)
        repeats = parts[0][len(mine) :] if padded else []
        return mine + repeats, len(repeats)
