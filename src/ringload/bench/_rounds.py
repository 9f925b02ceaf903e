"""Run the loaders in turn, showing progress."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ringload as rl
from ringload._cli._common import progress_bar
from ringload.bench import _device, _page, _pipeline, _synthetic, _trace
from ringload.bench._measure import Duration, Measurement, measure, medians, speedup
from ringload.bench._pipeline import Factory, Settings
from ringload.bench._report import Report

_ALTERNATING_ROUNDS = 3
_GOOD_ENOUGH = 0.95

_Contender = Callable[[], Generator[int, None, None]]


@dataclass(frozen=True)
class Extras:
    sweep: list[int]
    compare: bool
    trace: Path | None
    page: Path | None


def _rival(loader: rl.Loader, own: bool, settings: Settings) -> _Contender:
    """PyTorch's DataLoader, which can only be given the standard pipeline."""
    if own or not isinstance(loader.source, rl.ImageFolder | rl.ListFile):
        raise ValueError("--compare needs an image folder or a list file.")
    try:
        from ringload.bench import _dataloader
    except ImportError as error:
        raise ImportError(
            f"--compare needs torch and torchvision ({error}). Run: pip install torch torchvision"
        ) from None
    return functools.partial(_dataloader.batch_sizes, loader.source, settings)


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
        settings = replace(settings, workers=probe.num_workers, batch_size=probe.batch_size or 0)
        latest: dict[int, rl.Loader] = {}

        def ours(workers: int) -> Generator[int, None, None]:
            loader = latest[workers] = make(workers)
            if extras.trace:
                _trace.record(loader)
            return _pipeline.batch_sizes(loader)

        sweep = extras.sweep if len(extras.sweep) > 1 else []
        counts = {f"workers={count}": count for count in sweep} or {"ringload": probe.num_workers}
        contenders: dict[str, _Contender] = {
            name: functools.partial(ours, count) for name, count in counts.items()
        }
        if extras.compare:
            announce("Importing torch")
            contenders["DataLoader"] = _rival(probe, own, settings)
        rounds = _ALTERNATING_ROUNDS if len(contenders) > 1 and not duration.steps else 1
        step = _device.simulated_step(settings.device, settings.step_ms)

        def advance(share: float) -> None:
            progress.update(task, advance=share / (rounds * len(contenders)), refresh=True)

        results: dict[str, list[Measurement]] = {name: [] for name in contenders}
        histories, each = {}, replace(duration, seconds=duration.seconds / rounds)
        for _ in range(rounds):
            for name, start in contenders.items():
                announce(f"Measuring {name}")
                burst = max(1, counts.get(name, probe.num_workers)) if extras.compare or own else 1
                with contextlib.closing(start()) as sizes:
                    result, histories[name] = measure(sizes, step, each, burst, advance)
                    results[name].append(result)

        loaders = {name: medians(measurements) for name, measurements in results.items()}
        best = max(loaders[name].samples_per_second for name in counts)
        chosen = next(n for n in counts if loaders[n].samples_per_second >= _GOOD_ENOUGH * best)
        loader = latest[counts[chosen]]
        announce("Measuring the transfer")
        transfer = None
        if _device.is_cuda(settings.device) and not own:
            transfer = _device.measure_transfer(make(settings.workers), str(settings.device))
        report = Report(
            path=path,
            synthetic=path is None,
            samples=len(probe.source) if hasattr(probe.source, "__len__") else None,
            ops=_pipeline.op_names(probe),
            settings=settings,
            rounds=rounds,
            transfer=transfer,
            loaders=loaders,
            speedup=speedup(results[chosen], results["DataLoader"]) if extras.compare else None,
            recommended_workers=counts[chosen] if sweep else None,
            stats=loader.stats(),
        )
        if extras.trace:
            _trace.write(extras.trace, loader)
        if extras.page:
            _page.write(extras.page, report, histories[chosen], probe)
    return report
