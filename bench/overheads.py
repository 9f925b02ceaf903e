"""Measure what ringload costs beside the work itself: the trainer's CPU, idle CPU and memory."""

from __future__ import annotations

import argparse
import contextlib
import gc
import io
import json
import multiprocessing
import os
import select
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
from PIL import Image

import ringload as rl
from machine import describe_machine
from ringload import ops
from shards import write_time_series
from workload_files import SERIES
from workloads import CROP, ReadyArrays

WORKERS = 2
LARGE_BATCH = 64  # 37 MiB of ReadyArrays.
LINKS_PER_FILE = 1000  # File systems limit the hard links to one inode; ext4 to 65,000.


@dataclass(frozen=True)
class Reading:
    name: str
    value: float
    limit: float
    unit: str


def worker_pids() -> list[int]:
    pids = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                pids.append(int(stat.parent.name))
    if not pids:
        raise RuntimeError("The loader has no worker processes to measure.")
    return pids


def cpu_seconds(pids: list[int]) -> float:
    # schedstat counts nanoseconds; the 10 ms ticks of stat are too coarse for 1% of a core.
    threads = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def rollup_bytes(pid: int, kind: str = "Private_") -> int:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(kind))


def ring_bytes() -> int:
    """Return the memory behind the ring. The file is sparse, so its size says nothing."""
    blocks = {}
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(descriptor).startswith("/memfd:ringload"):
                status = descriptor.stat()
                blocks[status.st_ino] = status.st_blocks
    if not blocks:
        raise RuntimeError("This process has no memfd named ringload.")
    return 512 * sum(blocks.values())


def wait_until_full(pids: list[int]) -> None:
    """Return once the workers have stopped working, which they do only when the ring is full."""
    deadline = time.monotonic() + 5
    while time.monotonic() < deadline:
        before = cpu_seconds(pids)
        time.sleep(0.02)
        if cpu_seconds(pids) - before < 0.001:
            return
    raise RuntimeError("The workers stay busy although nothing takes their batches.")


def trainer_cpu() -> Iterator[Reading]:
    """Time next() and the release of the batch before it, as a `for` loop incurs them.

    A cold call follows a pause, as it would a training step, and finds the processor's caches
    emptied. A warm call comes straight after it.
    """
    sources: dict[str, Any] = {
        "192 KiB": np.ones((6400, 3, 32, 32), np.uint8),
        "37 MiB": np.broadcast_to(np.ones((3, CROP, CROP), np.float32), (6400, 3, CROP, CROP)),
    }
    outputs: tuple[Any, ...] = ("numpy", "torch")
    for size, images in sources.items():
        source = rl.Arrays({"image": images, "label": np.arange(len(images))})
        for output in outputs:
            with rl.Loader(
                source, batch_size=LARGE_BATCH, output=output, num_workers=WORKERS
            ) as loader:
                batches = iter(loader)
                for _ in range(20):
                    _held = next(batches)
                pids = worker_pids()
                costs_ns: dict[str, list[int]] = {"cold": [], "warm": []}
                for _ in range(40):
                    wait_until_full(pids)
                    for costs in costs_ns.values():
                        start_ns = time.thread_time_ns()
                        _held = next(batches)
                        costs.append(time.thread_time_ns() - start_ns)
                del _held, batches
            for caches, costs in costs_ns.items():
                name = f"trainer's CPU per batch, {size}, {output}, {caches}"
                yield Reading(name, mean(costs) / 1e3, 120 if caches == "cold" else 50, "µs")


def idle_cpu() -> Iterator[Reading]:
    with rl.Loader(ReadyArrays(), batch_size=LARGE_BATCH, num_workers=WORKERS) as loader:
        batches = iter(loader)
        next(batches)
        time.sleep(1)
        pids = [os.getpid(), *worker_pids()]
        before, start = cpu_seconds(pids), time.perf_counter()
        time.sleep(3)
        share = (cpu_seconds(pids) - before) / (time.perf_counter() - start)
    yield Reading("idle trainer and workers, full ring", 100 * share, 1, "% of a core")


def shared_memory() -> Iterator[Reading]:
    for workers in (2, 16):
        gc.collect()  # The ring of an earlier loader lives for as long as anything refers to it.
        with rl.Loader(ReadyArrays(), batch_size=LARGE_BATCH, num_workers=workers) as loader:
            batches = iter(loader)
            peak = 0
            for _ in range(100):
                _held = next(batches)
                peak = max(peak, ring_bytes())
            wait_until_full(worker_pids())
            peak = max(peak, ring_bytes())
            del _held, batches
        del loader
        yield Reading(f"shared memory, 37 MiB batches, {workers} workers", peak / 2**20, 256, "MiB")


def link_tiny_images(root: Path, count: int) -> None:
    encoded = io.BytesIO()
    Image.new("RGB", (8, 8)).save(encoded, "JPEG")
    for start in range(0, count, LINKS_PER_FILE):
        folder = root / f"n{start:08}"
        folder.mkdir()
        first = folder / f"{folder.name}_0.JPEG"
        first.write_bytes(encoded.getvalue())
        for row in range(1, min(LINKS_PER_FILE, count - start)):
            os.link(first, f"{folder}/{folder.name}_{row}.JPEG")


def worker_memory() -> Iterator[Reading]:
    """Follow the workers' private memory from the first batch to the end of a shuffled epoch."""
    with tempfile.TemporaryDirectory(prefix="ringload-bench-") as root:
        link_tiny_images(Path(root), 1_000_000)
        source = rl.ImageFolder(root)
        with rl.Loader(
            source, [ops.Decode()], batch_size=256, shuffle=True, num_workers=WORKERS
        ) as loader:
            batches = iter(loader)
            next(batches)
            before = {pid: rollup_bytes(pid) for pid in worker_pids()}
            for _ in batches:
                pass
            growth = max(rollup_bytes(pid) - start for pid, start in before.items())
    yield Reading("growth of a worker's private memory, a million files", growth / 1e6, 20, "MB")


def stream_memory() -> Iterator[Reading]:
    """The ring and what the workers add to the heap they inherit, at the peak of an epoch."""
    peaks = []
    with tempfile.TemporaryDirectory(prefix="ringload-bench-") as root:
        folder = write_time_series(Path(root, "records"), SERIES, files=1, rows=2048)
        (shard,) = folder.iterdir()
        for files in (64, 640):
            for number in range(len(os.listdir(folder)), files):
                os.link(shard, folder / f"{number}.gz")
            gc.collect()
            source, peak = rl.TFRecords(folder), 0
            inherited = WORKERS * rollup_bytes(os.getpid(), "Anonymous")
            with rl.Loader(source, batch_size=4096, shuffle=True, num_workers=WORKERS) as loader:
                for _ in loader:
                    heaps = sum(rollup_bytes(pid, "Anonymous") for pid in worker_pids())
                    peak = max(peak, ring_bytes() + heaps - inherited)
            del loader, _
            peaks.append(peak / 2**20)
    name = f"memory for 8.4 GB of records; 0.84 GB take {peaks[0]:.0f}"
    yield Reading(name, peaks[1], round(1.1 * peaks[0]), "MiB")


def _stuck_trainer(pids: Any) -> None:
    def blocked(_: int) -> None:
        pids.put(os.getpid())
        os.read(os.pipe()[0], 1)

    list(rl.Loader(range(64), [blocked], num_workers=WORKERS))


def orphans() -> Iterator[Reading]:
    """The longest of ten times that workers, blocked in a read, outlive a killed trainer."""
    context, longest = multiprocessing.get_context("fork"), 0.0
    for _ in range(10):
        pids = context.SimpleQueue()
        trainer = context.Process(target=_stuck_trainer, args=(pids,))
        trainer.start()
        workers = [os.pidfd_open(pids.get()) for _ in range(WORKERS)]
        start = time.perf_counter()
        trainer.kill()
        for worker in workers:
            select.select([worker], [], [], 10)
            os.close(worker)
        longest = max(longest, time.perf_counter() - start)
        trainer.join()
    yield Reading("workers' life after kill -9 of the trainer", longest, 2, "s")


CHECKS = {
    "trainer-cpu": trainer_cpu,
    "idle-cpu": idle_cpu,
    "shared-memory": shared_memory,
    "worker-memory": worker_memory,
    "stream-memory": stream_memory,
    "orphans": orphans,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"default: {' '.join(CHECKS)}")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the readings here")
    args = parser.parse_args()
    for name in args.checks:
        if name not in CHECKS:
            parser.error(f"unknown check {name!r}; choose from {', '.join(CHECKS)}")

    setup = describe_machine() | {"ringload": version("ringload")}
    readings = []
    for name in args.checks or CHECKS:
        for reading in CHECKS[name]():
            verdict = "met" if reading.value < reading.limit else "missed"
            print(
                f"{reading.name:54}{reading.value:8.2f} {reading.unit:12}"
                f"target under {reading.limit:g}: {verdict}",
                flush=True,
            )
            readings.append(asdict(reading) | {"verdict": verdict})
    print(", ".join(f"{key} {value}" for key, value in setup.items()))
    if args.json:
        args.json.write_text(json.dumps({"setup": setup, "readings": readings}, indent=2) + "\n")


if __name__ == "__main__":
    main()
