"""What one sample costs, and what that allows with any number of workers."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from ringload._native.meter import Event
from ringload._stats._figures import Figures
from ringload._stats._stage import Row


class Setup(NamedTuple):
    """How the loader runs. `readers` is how many workers can read at once, if it is a stream."""

    workers: int
    first_workers: int
    depth: int
    reads_at_once: int
    readers: int | None
    more_only_queue: bool
    """More workers have been tried, without gain."""


@dataclass(frozen=True, kw_only=True)
class Costs:
    """All times are seconds for one sample. `period` is what the loop has really taken."""

    setup: Setup
    cores: int
    stages: list[Row]
    """The workers' rows, without the idle one."""
    shares: dict[str, float]
    """Of each in the working time, as the table has them."""
    reading_stages: set[str]
    threads: float
    """The CPU time of the threads that read ahead."""
    step: float
    handing: float
    trainer: Row
    """The dearest part of `handing`."""
    period: float
    stalled: float
    slowest: float
    reads_ahead: bool
    is_remote: bool
    has_cache: bool
    cache_is_full: bool

    @classmethod
    def of(cls, figures: Figures, setup: Setup, cores: int, slowest: float) -> "Costs":
        events, timed = figures.events.tolist(), figures.timed

        def per_sample(row: Row) -> Row:
            # A stream's readers run ahead of the batches.
            is_ahead = setup.readers is not None and row.name in figures.reading
            samples = max(1, events[Event.RECORDS if is_ahead else Event.SAMPLES])
            times = row.cpu_seconds, row.blocked_seconds, row.queued_seconds
            cpu, blocked, queued = ((each or 0) / samples for each in times)
            return replace(row, cpu_seconds=cpu, blocked_seconds=blocked, queued_seconds=queued)

        rows = [row for row in figures.working if row.kind != "idle"]
        working_s = sum(row.seconds for row in rows) or 1
        is_remote = events[Event.FETCHED_BYTES] > 0
        return cls(
            setup=setup,
            cores=cores,
            stages=[*map(per_sample, rows)],
            shares={row.name: row.seconds / working_s for row in rows},
            reading_stages=figures.reading,
            threads=events[Event.THREADS_NS]
            / 1e9
            / max(events[Event.SAMPLES], events[Event.RECORDS]),
            step=figures.step_s / timed,
            handing=sum(row.seconds for row in figures.handing) / timed,
            trainer=max(figures.handing, key=lambda row: row.seconds),
            period=figures.loop_s / timed,
            stalled=figures.stalled_s / timed,
            slowest=slowest,
            reads_ahead=is_remote or 4 * events[Event.READS_AHEAD] > events[Event.SAMPLES],
            is_remote=is_remote,
            has_cache=events[Event.KEPT_BYTES] + events[Event.CACHED_BYTES] > 0,
            cache_is_full=events[Event.UNCACHED_BYTES] > 0,
        )

    @property
    def work(self) -> float:
        """What a worker with a core to itself would take."""
        return sum(row.demand for row in self.stages)

    @property
    def cpu(self) -> float:
        return sum(row.cpu_seconds or 0 for row in self.stages) + self.threads

    @property
    def blocked(self) -> float:
        return sum(row.blocked_seconds or 0 for row in self.stages)

    @property
    def queued(self) -> float:
        return sum(row.queued_seconds or 0 for row in self.stages)

    @property
    def cores_used(self) -> float:
        return (self.cpu + self.handing) / self.period

    @property
    def reading(self) -> float:
        """What the stream's readers need for a sample, all of them together."""
        rows = [row for row in self.stages if row.name in self.reading_stages]
        return sum(row.demand for row in rows) / self.setup.readers if self.setup.readers else 0

    def expected(self, workers: int) -> float:
        """The period: the tightest limit of the trainer, the workers, the cores and the reading."""
        if not workers:
            return self.step + self.handing + self.work
        cores = (self.cpu + self.handing) / self.cores
        # Waits that already overlap as far as they can do not shrink with more workers.
        overlap = (self.reads_ahead or self.setup.more_only_queue) and self.blocked > self.cpu / 2
        workers = min(workers, max(self.setup.workers, 1)) if overlap else workers
        return max(self.step + self.handing, self.work / workers, cores, self.reading)
