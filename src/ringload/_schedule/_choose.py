"""The one place that knows all kinds of schedule."""

from ringload._collate._error_log import ErrorLog
from ringload._core._config import Config
from ringload._core._graph import Mixture
from ringload._schedule._indexed import IndexedSchedule
from ringload._schedule._mixed import MixedSchedule
from ringload._schedule._order import Draws
from ringload._schedule._protocol import Schedule
from ringload._schedule._ranks import Ranks
from ringload._schedule.sampled._contiguous import ContiguousSchedule
from ringload._schedule.sampled._schedule import SampledSchedule
from ringload._schedule.streamed._schedule import StreamedSchedule
from ringload._stats._clock import Clock


def schedule_for(
    config: Config, ranks: Ranks, clock: Clock, errors: ErrorLog, before: Schedule | None = None
) -> Schedule:
    """`before` is the schedule that it replaces, whose draws and lengths stay."""
    draws = Draws(config.seed) if before is None else before.order.draws
    graph, sampled = config.graph, config.any_sampler is not None
    if not graph.is_indexed:
        if sampled:
            raise ValueError(
                "A stream has no indices to sample. Use ringload.Loader with shuffle=True instead."
            )
        return StreamedSchedule(config, ranks, draws, clock, errors)
    if not sampled:
        known = before.sizes if isinstance(before, IndexedSchedule) else None
        sizes = known or tuple(len(leaf.source) for leaf in graph.leaves)
        kind = MixedSchedule if isinstance(graph.root, Mixture) else IndexedSchedule
        return kind(config, ranks, draws, sizes)
    if config.contiguous_seed is None:
        return SampledSchedule(config, ranks, draws, clock)
    return ContiguousSchedule(config, ranks, draws, clock)
