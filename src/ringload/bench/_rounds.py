"""Run the loaders in turn on one folder, showing progress."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

import ringload as rl
from ringload.bench import _device, _pipeline, _synthetic
from ringload.bench._measure import Measurement, measure, medians, speedup
from ringload.bench._pipeline import Settings
from ringload.bench._report import Report

_COMPARISON_ROUNDS = 3

_Batches = Callable[[rl.ImageFolder, Settings], Generator[Any, None, None]]


def _dataloader_batches() -> _Batches:
    try:
        from ringload.bench import _dataloader
    except ImportError as error:
        raise ImportError(
            f"--compare needs torch and torchvision ({error}). Run: pip install torch torchvision"
        ) from None
    return _dataloader.batches


def run(
    path: str | None,
    *,
    batch_size: int,
    workers: int | None,
    size: int,
    seconds: float,
    compare: bool,
    device: str | None,
    step_ms: float,
) -> Report:
    """Measure each loader for `seconds` in all, on `path` or else on synthetic images."""
    console = Console(stderr=True)
    with contextlib.ExitStack() as stack:
        # A refresh thread would be running while workers fork, and would count as trainer CPU.
        progress = Progress(
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not console.is_terminal,
        )
        stack.enter_context(progress)
        task = progress.add_task("", total=1)

        def announce(description: str) -> None:
            progress.update(task, description=description, refresh=True)

        root = path
        if root is None:
            announce("Generating images")
            root = stack.enter_context(tempfile.TemporaryDirectory(prefix="ringload-bench-"))
            _synthetic.write_images(Path(root))
        announce("Listing files")
        source = _pipeline.open_source(root)
        # This also refuses a missing device before anything is measured.
        with rl.Loader(source, num_workers=workers, **_pipeline.placement(device)) as probe:
            workers = probe.num_workers
        settings = Settings(batch_size, workers, size, device, step_ms)

        step = _device.simulated_step(device, step_ms)
        loaders: dict[str, _Batches] = {"ringload": _pipeline.batches}
        if compare:
            announce("Importing torch")
            loaders["DataLoader"] = _dataloader_batches()
        rounds = _COMPARISON_ROUNDS if compare else 1

        def advance(share: float) -> None:
            progress.update(task, advance=share / (rounds * len(loaders)), refresh=True)

        results: dict[str, list[Measurement]] = {name: [] for name in loaders}
        for _ in range(rounds):
            for name, open_batches in loaders.items():
                announce(f"Measuring {name}")
                with contextlib.closing(open_batches(source, settings)) as batches:
                    results[name].append(
                        measure(
                            batches,
                            step,
                            seconds=seconds / rounds,
                            workers=workers,
                            advance=advance,
                        )
                    )

        announce("Measuring the transfer")
        transfer = _device.measure_transfer(source, settings) if _device.is_cuda(device) else None

    return Report(
        path=path,
        synthetic=path is None,
        images=len(source.paths),
        settings=settings,
        rounds=rounds,
        transfer=transfer,
        loaders={name: medians(measurements) for name, measurements in results.items()},
        speedup=speedup(results["ringload"], results["DataLoader"]) if compare else None,
    )
