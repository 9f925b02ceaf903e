"""Measure what starting workers costs, and what having many does, on ImageNet photos."""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import ringload as rl
from fresh import in_fresh_process
from overheads import cpu_seconds, worker_pids
from ringload import ops
from workload_files import copied_imagenet
from workloads import CROP, MEAN, STD

BATCH, PHOTOS, SHORT_EPOCH = 128, 5000, 1000


def train_loader(root: Path, workers: int, batch_size: int = BATCH) -> rl.Loader:
    steps = [ops.Decode(), ops.RandomResizedCrop(CROP), ops.RandomHorizontalFlip(), ops.ToCHW()]
    source = rl.ImageFolder(root)
    return rl.Loader(source, steps, batch_size=batch_size, shuffle=True, num_workers=workers)


def first_batch_ms(root: Path, workers: int, batch_size: int) -> float:
    with train_loader(root, workers, batch_size) as loader:
        start = time.perf_counter()
        next(iter(loader))
        return 1e3 * (time.perf_counter() - start)


def sample_cpu_us(root: Path, workers: int) -> float:
    """Of the trainer and all workers, once even 128 of them have grown their heaps."""
    with train_loader(root, workers) as loader:
        for _ in range(6):
            sum(1 for _ in loader)
        pids = [os.getpid(), *worker_pids()]
        before = cpu_seconds(pids)
        samples = sum(len(batch["label"]) for _ in range(3) for batch in loader)
        return 1e6 * (cpu_seconds(pids) - before) / samples


def short_epoch_ms(root: Path, native: bool) -> float:
    """From making the loader until its workers have ended."""
    import torch.utils.data
    from torchvision import datasets, transforms

    from ringload.torch import DataLoader

    augment = [transforms.RandomResizedCrop(CROP), transforms.RandomHorizontalFlip()]
    steps = transforms.Compose([*augment, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    photos = torch.utils.data.Subset(datasets.ImageFolder(root, steps), range(SHORT_EPOCH))
    options: dict[str, Any] = {"batch_size": BATCH, "shuffle": True, "num_workers": 2}
    options["multiprocessing_context"] = "fork"
    start = time.perf_counter()
    loader = (
        DataLoader(photos, native=True, **options)
        if native
        else torch.utils.data.DataLoader(photos, **options)
    )
    if sum(len(labels) for _, labels in loader) != SHORT_EPOCH:
        raise RuntimeError("Photos are missing from the epoch.")
    return 1e3 * (time.perf_counter() - start)


# The function, two sets of its arguments, and the aim for the first's result over the second's.
CHECKS: dict[str, tuple[Callable[..., float], tuple[Any, ...], tuple[Any, ...], str]] = {
    "first-batch": (first_batch_ms, (16, BATCH), (2, BATCH), "at most 2"),
    "first-small-batch": (first_batch_ms, (16, 8), (2, 8), "at most 2"),
    "many-workers": (sample_cpu_us, (128,), (2,), "at most 1.1"),
    "short-epoch": (short_epoch_ms, (False,), (True,), "at least 3.5"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"default: {' '.join(CHECKS)}")
    parser.add_argument("--data", type=Path, default=os.environ.get("RINGLOAD_DATA") or None)
    parser.add_argument("--rounds", type=int, default=5, metavar="N", help="default: 5")
    args = parser.parse_args()
    if args.data is None:
        parser.error("give --data or set RINGLOAD_DATA to the folder that holds imagenet/")
    for name in set(args.checks) - set(CHECKS):
        parser.error(f"unknown check {name!r}; choose from {', '.join(CHECKS)}")
    with tempfile.TemporaryDirectory(prefix="ringload-bench-") as scratch:
        root = copied_imagenet(args.data, Path(scratch), PHOTOS)
        for name in args.checks or CHECKS:
            function, first, second, aim = CHECKS[name]
            results: dict[tuple[Any, ...], list[float]] = {first: [], second: []}
            for number in range(args.rounds):
                for arguments in [first, second][:: -1 if number % 2 else 1]:
                    results[arguments].append(in_fresh_process(function, root, *arguments))
            ratio = median(a / b for a, b in zip(*results.values(), strict=True))
            figures = ", ".join(f"{key}: {median(each):,.0f}" for key, each in results.items())
            print(
                f"{name:18} {function.__name__} {figures}; ratio {ratio:.2f}, aim {aim}", flush=True
            )


if __name__ == "__main__":
    main()
