"""Run the loaders in turn, showing progress."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import ringload as rl
from ringload._cli._common import progress_bar
from ringload._loader import coordinator_of
from ringload._stats._figures import Figures
from ringload._stats._report import Stats
from ringload.bench import _device, _page, _pipeline, _synthetic, _trace
from ringload.bench._measure import Duration, Measurement, measure, medians, speedup
from ringload.bench._pipeline import Factory, Settings
from ringload.bench._report import Report
from ringload.sources.io import _remote

_ALTERNATING_ROUNDS = 3
_GOOD_ENOUGH = 0.95


@dataclass
class _Run:
    """One contender in one round. Only ours has a `loader`, and then `stats` of the timed part."""

    sizes: Generator[int, None, None]
    loader: rl.Loader | None = None
    stats: Stats | None = None
    history: list[tuple[float, int]] = field(default_factory=list)
    _before: Figures | None = None

    def measure(
        self,
        step: Callable[[], float],
        duration: Duration,
        burst: int,
        advance: Callable[[float], None],
    ) -> Measurement:
        with contextlib.closing(self.sizes):
            result, self.history = measure(
                self.sizes, step, duration, burst, advance, self._at_edge
            )
        if self.stats is None:
            return result
        self.stats = replace(self.stats, samples_per_second=result.samples_per_second)
        return replace(result, wait_share=self.stats.wait_share)

    def _at_edge(self) -> None:
        if self.loader is not None:
            executor = coordinator_of(self.loader).executor
            self.stats, self._before = executor.stats(self._before), executor.figures()


def _ours(make: Factory, workers: int | None, traces: bool) -> _Run:
    loader = make(workers)
    if traces:
        _trace.record(loader)
    return _Run(_pipeline.batch_sizes(loader), loader)


@dataclass(frozen=True)
class Extras:
    sweep: list[int]
    compare: bool
    trace: Path | None
    page: Path | None


def _rival(loader: rl.Loader, own: bool, settings: Settings) -> Callable[[], _Run]:
    """PyTorch's DataLoader, which can only be given the standard pipeline."""
    is_local = isinstance(loader.source, rl.ImageFolder | rl.ListFile) and not loader.source._files
    if own or not (is_local and "Decode" in _pipeline.op_names(loader)):
        raise ValueError("--compare needs an image folder or a list file, with no URL or archive.")
    try:
        from ringload.bench import _dataloader
    except ImportError as error:
        raise ImportError(
            f"--compare needs torch and torchvision ({error}). Run: pip install torch torchvision"
        ) from None
    return lambda: _Run(_dataloader.batch_sizes(loader.source, settings))


def run(
    path: str | None,
    options: dict[str, Any],
    settings: Settings,
    duration: Duration,
    extras: Extras,
) -> Report:
    """Measure each loader for `duration` in all, on `path` or else on synthetic images."""
    with contextlib.ExitStack() as stack:
        progress = stack.enter_context(progress_bar())
        task = progress.add_task("", total=1)

        def announce(description: str) -> None:
            progress.update(task, description=description, refresh=True)

        root = path
        if root is None:
            announce("Generating images")
            root = stack.enter_context(tempfile.TemporaryDirectory(prefix="ringload-bench-"))
            _synthetic.write_images(Path(root))
        announce("Opening the data")
        own = _pipeline.names_function(root)
        make: Factory = (
            _pipeline.users_factory(root)
            if own
            else _pipeline.standard_factory(root, options, settings)
        )
        probe = stack.enter_context(make(settings.workers))
        given = settings.workers
        settings = replace(settings, workers=probe.num_workers, batch_size=probe.batch_size or 0)
        settings = replace(settings, size=settings.size or _pipeline.default_size(probe.source))
        sweep = extras.sweep if len(extras.sweep) > 1 else []
        counts: dict[str, int | None] = {f"workers={count}": count for count in sweep}
        counts = counts or {"ringload": given}
        contenders: dict[str, Callable[[], _Run]] = {
            name: functools.partial(_ours, make, count, bool(extras.trace))
            for name, count in counts.items()
        }
        if extras.compare:
            announce("Importing torch")
            contenders["DataLoader"] = _rival(probe, own, settings)
        rounds = _ALTERNATING_ROUNDS if len(contenders) > 1 and not duration.steps else 1
        step = _device.simulated_step(settings.device, settings.step_ms)

        def advance(share: float) -> None:
            progress.update(task, advance=share / (rounds * len(contenders)), refresh=True)

        runs: dict[str, list[_Run]] = {name: [] for name in contenders}
        results: dict[str, list[Measurement]] = {name: [] for name in contenders}
        each = replace(duration, seconds=duration.seconds / rounds)
        for _ in range(rounds):
            for name, start in contenders.items():
                announce(f"Measuring {name}")
                burst = (
                    max(1, counts.get(name) or probe.num_workers) if extras.compare or own else 1
                )
                runs[name].append(start())
                results[name].append(runs[name][-1].measure(step, each, burst, advance))

        loaders = {name: medians(measurements) for name, measurements in results.items()}
        best = max(loaders[name].samples_per_second for name in counts)
        chosen = next(n for n in counts if loaders[n].samples_per_second >= _GOOD_ENOUGH * best)
        # All that is shown of it comes from one round, so that the figures agree.
        middle = sorted(range(rounds), key=lambda n: results[chosen][n].samples_per_second)[
            rounds // 2
        ]
        shown, loaders[chosen] = runs[chosen][middle], results[chosen][middle]
        assert shown.loader is not None and shown.stats
        announce("Measuring the transfer")
        transfer = None
        if _device.is_cuda(settings.device) and not own:
            transfer = _device.measure_transfer(make(settings.workers), str(settings.device))
        report = Report(
            path=path and _remote.shown(path),
            synthetic=path is None,
            samples=len(probe.source) if hasattr(probe.source, "__len__") else None,
            ops=_pipeline.op_names(probe),
            settings=settings if sweep else replace(settings, workers=shown.stats.workers),
            rounds=rounds,
            transfer=transfer,
            loaders=loaders,
            speedup=speedup(results[chosen], results["DataLoader"]) if extras.compare else None,
            recommended_workers=counts[chosen] if sweep else None,
            stats=shown.stats,
        )
        if extras.trace:
            _trace.write(extras.trace, shown.loader)
        if extras.page:
            _page.write(extras.page, report, shown.history, probe)
    return report
