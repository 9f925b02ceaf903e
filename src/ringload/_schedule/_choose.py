"""The one place that knows all kinds of schedule."""

from ringload._core._config import Config
from ringload._core._iterables import as_stream
from ringload._schedule._indexed import IndexedOrder, IndexedSchedule
from ringload._schedule._order import Draws, Order
from ringload._schedule._protocol import Schedule
from ringload._schedule._ranks import Ranks
from ringload._schedule.sampled._contiguous import ContiguousSchedule
from ringload._schedule.sampled._schedule import SampledSchedule
from ringload._schedule.streamed._schedule import StreamedSchedule
from ringload._stats._clock import Clock


def schedule_for(
    config: Config, ranks: Ranks, clock: Clock, before: Order | None = None
) -> Schedule:
    """`before` is the order that it replaces, whose draws and length stay."""
    draws = before.draws if before else Draws(config.seed)
    sampled = config.any_sampler is not None
    if (stream := as_stream(config.source, sampled)) is not None:
        if sampled:
            raise ValueError(
                "A stream has no indices to sample. Use ringload.Loader with shuffle=True instead."
            )
        return StreamedSchedule(config, ranks, draws, stream)
    if not sampled:
        size = before.size if isinstance(before, IndexedOrder) else len(config.source)
        return IndexedSchedule(config, ranks, draws, size)
    if config.contiguous_seed is None:
        return SampledSchedule(config, ranks, draws, clock)
    return ContiguousSchedule(config, ranks, draws, clock)
