"""Measure the claims of the docs that are not rates: what the counters cost and how well they
estimate, how well a stream is mixed, the size of the JPEG index, the error of `reduce=True`, and
the time to import."""

from __future__ import annotations

import argparse
import dataclasses
import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from PIL import Image

import ringload as rl
from ringload import ops
from ringload._loader import coordinator_of
from ringload._native.meter import Column, Event, LoopStage, Meter, Now, enter
from workload_files import listed_cifar
from workloads import CIFAR_MEAN_BGR, CROP


def _pipelines(data: Path, scratch: Path) -> dict[str, tuple[Any, list[Any], int]]:
    flip = ops.RandomHorizontalFlip()
    train = [ops.Decode(), ops.RandomResizedCrop(CROP), flip, ops.ToCHW()]
    png = [ops.Decode("BGR"), flip, ops.Normalize(CIFAR_MEAN_BGR, 1, scale=1), ops.ToCHW()]
    return {
        "train": (rl.ImageFolder(data / "imagenet"), train, 128),
        "png": (rl.ListFile(listed_cifar(data, scratch, 0)), png, 64),
    }


def _run(source: Any, steps: list[Any], batch_size: int, workers: int, **changes: Any) -> rl.Loader:
    options = {"batch_size": batch_size, "shuffle": True, "steps_per_epoch": 10**9}
    with rl.Loader(source, steps, num_workers=workers, **options) as loader:
        coordinator = coordinator_of(loader)
        coordinator.change_workers(dataclasses.replace(coordinator.executor.workers, **changes))
        batches, end = iter(loader), time.perf_counter() + 4
        while time.perf_counter() < end:
            next(batches)
    return loader


def _entering_ns(stage_ns: int) -> float:
    costs = []
    for _ in range(200):
        end = time.perf_counter_ns() + stage_ns
        while (start := time.perf_counter_ns()) < end:
            pass
        enter(0)
        costs.append(time.perf_counter_ns() - start)
    return median(costs)


def _switch_seconds(stage_ns: int) -> float:
    """One change of stage, less the same call with no meter, which is the cost of timing it."""
    shapes = Now.NOW_WORDS, Event.EVENTS, (LoopStage.OPS, Column.COLUMNS), 0, (0, 2)
    meter, costs = Meter(*(np.zeros(shape, np.int64) for shape in shapes)), []
    for _ in range(21):
        bare = _entering_ns(stage_ns)
        meter.start()
        costs.append(_entering_ns(stage_ns) - bare)
        meter.stop()
    return median(costs) / 1e9


def counters(data: Path, scratch: Path) -> Iterator[str]:
    """The cost is too small for two runs to show, so the switches are counted and priced."""
    short, long = _switch_seconds(0), _switch_seconds(150_000)
    for name, pipeline in _pipelines(data, scratch).items():
        log = coordinator_of(_run(*pipeline, 1, log_entries=1 << 17)).executor.logs().workers[0]
        times, stages = log.switches[len(log.switches) // 2 :].T
        spans = np.diff(times)
        cost = np.where(spans > 100_000, long, short).sum()
        # A resize also reads the clock twice for every 13th row.
        resizes = [number for number, stage in enumerate(log.stages) if stage.name == "Resize"]
        cost += short * np.isin(stages, resizes).sum() * CROP / 13
        yield f"counters on {name}: {cost / (spans.sum() / 1e9):.2%} of a worker's time"

        errors = []
        for _ in range(3):
            estimate = _run(*pipeline, 1).stats().verdict.estimates[2]
            errors.append(estimate / _run(*pipeline, 2).stats().samples_per_second - 1)
        yield f"estimate for 2 workers from 1, {name}: " + ", ".join(f"{e:+.0%}" for e in errors)


def mixing(data: Path, scratch: Path) -> Iterator[str]:
    """100 shards of one class each. The window holds the share of them that the default holds of
    the 14 GB of a hundred ImageNet classes."""
    classes, each, size = 100, 400, 1024
    for label in range(classes):
        with tarfile.open(scratch / f"{label:03}.tar", "w") as archive:
            for row in range(each):
                for extension, content in ("cls", b"%d" % label), ("bin", bytes(size)):
                    member = tarfile.TarInfo(f"{row}.{extension}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
    window = classes * each * size * (256 << 20) // (14 * 10**9)
    labels = rl.Arrays({"cls": np.repeat(np.arange(classes), each)})
    for name, source, options in (
        ("a full shuffle", labels, {}),
        ("the default interleave", rl.TarShards(scratch), {"shuffle_bytes": window}),
        ("interleave=1", rl.TarShards(scratch, interleave=1), {"shuffle_bytes": window}),
    ):
        with rl.Loader(source, batch_size=256, shuffle=True, drop_last=True, **options) as loader:
            found = np.mean([len(set(batch["cls"].tolist())) for batch in loader])
        yield f"classes in a batch of 256, {name}: {found:.0f} of {classes}"


def index_size(data: Path, scratch: Path) -> Iterator[str]:
    source = rl.ImageFolder(data / "imagenet")
    with rl.Loader(source, [ops.Decode(index=scratch), ops.CenterCrop(1)], num_workers=0) as loader:
        list(loader)
    share = sum(map(os.path.getsize, scratch.iterdir())) / sum(map(os.path.getsize, source.paths))
    yield f"JPEG index: {share:.2%} of the files; {loader.stats().index}"


def reduce_error(data: Path, scratch: Path) -> Iterator[str]:
    errors, steps = [], ops.Compose([ops.Decode(reduce=True), ops.Resize((64, 64))])
    for path in rl.ImageFolder(data / "imagenet").paths:
        exact = Image.open(path).convert("RGB").resize((64, 64), Image.Resampling.BILINEAR)
        errors.append(np.abs(steps(Path(path).read_bytes()) - np.asarray(exact, np.int16)))
    mean, rare, worst = np.mean(errors), np.percentile(errors, 99), np.max(errors)
    yield f"reduce=True, in grey levels: mean {mean:.2f}, 99% within {rare:.0f}, at most {worst}"


def import_time(data: Path, scratch: Path) -> Iterator[str]:
    variables = os.environ | {"PYTHONPYCACHEPREFIX": str(scratch), "PYTHONDONTWRITEBYTECODE": ""}
    for use in (
        "import ringload",
        "import ringload as rl; rl.Loader, rl.ImageFolder, rl.ops.Normalize",
    ):
        code = f"import time, numpy; t = time.time(); {use}; print(time.time() - t)"
        runs = [
            subprocess.check_output([sys.executable, "-c", code], env=variables) for _ in range(11)
        ]
        yield f"{use}: {1000 * median(map(float, runs)):.0f} ms beyond NumPy"


def main() -> None:
    checks = {
        check.__name__: check for check in (counters, mixing, index_size, reduce_error, import_time)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"default: {' '.join(checks)}")
    parser.add_argument("--data", type=Path, default=os.environ.get("RINGLOAD_DATA"), metavar="DIR")
    args = parser.parse_args()
    if not args.data or not set(args.checks) <= checks.keys():
        parser.error(f"give --data or set RINGLOAD_DATA, and choose from {', '.join(checks)}")
    for name in args.checks or checks:
        with tempfile.TemporaryDirectory(prefix="ringload-bench-") as scratch:
            for line in checks[name](args.data, Path(scratch)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
