"""What resuming a stream costs, a rank's share of the work, and the size of memory and state.

It needs orjson, zstd and psutil, and 1 GB of disk. Name any of its parts to run only those.
"""

from __future__ import annotations

import itertools
import json
import multiprocessing
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil

import ringload as rl
from overheads import ring_bytes, rollup_bytes, worker_pids
from ringload import ops

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MIB = 1 << 20
LINE_BYTES, BATCH_SIZE, TRIES = 4000, 256, 5


def lines_of(nbytes: int, line_bytes: int = LINE_BYTES) -> bytes:
    """Words with Zipf's frequencies, which zstd packs to about a third, as it does real text."""
    rng = np.random.default_rng(0)
    letters = rng.integers(97, 123, (30_000, 9), np.uint8)
    words = np.array([row[: 2 + n % 8].tobytes() for n, row in enumerate(letters)], object)
    text = b" ".join(words[rng.zipf(1.1, nbytes // 4) % len(words)].tolist())
    size = line_bytes - len(b'{"n": 1000000, "text": ""}\n')
    return b"".join(
        b'{"n": %7d, "text": "%s"}\n' % (n, text[n * size : (n + 1) * size])
        for n in range(nbytes // line_bytes)
    )


def linked(folder: Path, content: bytes, shards: int, ending: str = ".jsonl") -> Path:
    """The shards are links to one file, so that all of them are in the page cache."""
    folder.mkdir()
    (first := folder / f"0{ending}").write_bytes(content)
    for number in range(1, shards):
        os.link(first, folder / f"{number}{ending}")
    return folder


def keep(sample: dict[str, Any]) -> bool:
    return bool(sample["n"] % 4)


def waits(make: Any, state: dict[str, Any]) -> tuple[float, float]:
    """For the first batch after a resume, and then the longest after a worker has been killed."""
    start = time.perf_counter()
    with make() as loader, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loader.load_state_dict(state)
        batches = iter(loader)
        next(batches)
        first, longest = time.perf_counter() - start, 0.0
        os.kill(worker_pids()[0], 9)
        while not caught:
            start = time.perf_counter()
            next(batches)
            longest = max(longest, time.perf_counter() - start)
    return first, longest


def measure_resume(root: Path) -> Iterator[str]:
    content = lines_of(100_000_000)
    total = 100 * content.count(b"\n") * 3 // 4 // BATCH_SIZE
    kinds = {"plain": (content, ".jsonl"), "zstd": (zstd.compress(content), ".jsonl.zst")}
    for name, (stored, ending) in kinds.items():
        folder = linked(root / name, stored, 100, ending)
        for shuffle in (False, True):

            def make(folder: Path = folder, shuffle: bool = shuffle) -> rl.Loader:
                options: dict[str, Any] = {"batch_size": BATCH_SIZE, "shuffle": shuffle}
                return rl.Loader(rl.JsonLines(folder), [ops.Filter(keep)], num_workers=2, **options)

            with make() as loader:
                states = [
                    loader.state_dict()
                    for step, _ in enumerate(itertools.islice(loader, total * 9 // 10), 1)
                    if step in (total // 10, total * 9 // 10)
                ]
            tries = np.array([[waits(make, state) for state in states] for _ in range(TRIES)])
            early, late = np.median(tries, axis=0)
            ratios = np.median(tries[:, 1] / tries[:, 0], axis=0)
            for column, what in enumerate(["first batch after a resume", "wait after a death"]):
                yield (
                    f"{name}, shuffle={shuffle}, {what}: {early[column]:.2f} s at 10%, "
                    f"{late[column]:.2f} s at 90%: {ratios[column]:.2f} (aim 2)"
                )


def share_of(
    source: Any, rank: int, lines: int, nbytes: int, **options: Any
) -> tuple[float, float]:
    """The ops that a rank runs for its eighth of the lines, and the bytes read, in eighths."""
    calls = multiprocessing.RawArray("q", 2)
    number = [0]

    def counted(sample: dict[str, Any]) -> bool:
        calls[number[0]] += 1
        return keep(sample)

    def start(worker: int) -> None:
        number[0] = worker

    steps = lines // 8 * 3 // 4 // BATCH_SIZE
    options |= {"rank": rank, "world_size": 8, "batch_size": BATCH_SIZE, "num_workers": 2}
    loader = rl.Loader(
        source, [ops.Filter(counted)], steps_per_epoch=steps, worker_init_fn=start, **options
    )
    with loader:
        for _ in loader:
            pass
        read = sum(psutil.Process(pid).io_counters().read_chars for pid in worker_pids())
    return 8 * sum(calls) / lines, 8 * read / nbytes


def measure_share(root: Path) -> Iterator[str]:
    content = lines_of(100_000_000)
    packed, lines = zstd.compress(content), content.count(b"\n")
    (root / "one.jsonl").write_bytes(content * 8)
    sources = {
        "10 GB in 100 plain shards": (linked(root / "a", content, 100), 100, len(content)),
        "10 GB in 100 zstd shards": (
            linked(root / "b", packed, 100, ".jsonl.zst"),
            100,
            len(packed),
        ),
        "0.8 GB in 8 zstd shards": (linked(root / "c", packed, 8, ".jsonl.zst"), 8, len(packed)),
        "0.8 GB in one plain file": (root / "one.jsonl", 8, len(content)),
    }
    for (name, (path, copies, nbytes)), shuffle in itertools.product(
        sources.items(), (False, True)
    ):
        # What is read ahead counts too, so little data gets a small window and four passes.
        passes = 1 if copies > 8 else 4
        options = {"shuffle": shuffle, "shuffle_bytes": 256 * MIB if copies > 8 else 16 * MIB}
        shares = [
            share_of(
                rl.JsonLines(path),
                rank,
                passes * copies * lines,
                passes * copies * nbytes,
                **options,
            )
            for rank in (0, 7)
        ]
        calls, read = np.max(shares, axis=0)
        yield f"{name}, shuffle={shuffle}: ops {calls:.2f}, bytes {read:.2f} eighths (aim 1.25)"


def peak_bytes(source: Any, steps: list[Any], workers: int, window: int) -> tuple[int, int]:
    """In the ring's file, and what the trainer and the workers add to their heaps."""
    options = {
        "shuffle": True,
        "shuffle_bytes": window,
        "steps_per_epoch": 12 * window // 1000 // 64,
    }
    shared = private = 0
    before = rollup_bytes(os.getpid(), "Pss_Anon")
    with rl.Loader(source, steps, batch_size=64, num_workers=workers, **options) as loader:
        for step, _ in enumerate(loader):
            if step % 50 == 0:
                heaps = sum(rollup_bytes(pid, "Pss_Anon") for pid in [os.getpid(), *worker_pids()])
                shared, private = max(shared, ring_bytes()), max(private, heaps - before)
    return shared, private


def measure_memory(root: Path) -> Iterator[str]:
    window, content = 32 * MIB, lines_of(30_000_000, 1000)
    tiny = content[:10_000]
    folders = {10: linked(root / "a", content, 10), 10_000: linked(root / "b", tiny, 10_000)}
    for shards, workers in itertools.product(folders, (2, 16)):
        for name, steps in ("no ops", []), ("a filter", [ops.Filter(keep)]):
            shared, private = peak_bytes(rl.JsonLines(folders[shards]), steps, workers, window)
            yield (
                f"{shards:,} shards, {workers} workers, {name}: {shared / window:.1f} windows of "
                f"32 MiB in shared memory, slots included (aim 4), "
                f"and {private / MIB:.0f} MiB of heaps"
            )


def measure_state(root: Path) -> Iterator[str]:
    source, states = rl.JsonLines(linked(root / "a", lines_of(100_000, 1000), 10_000)), None
    for world_size in (8, 3, 1):
        saved, seconds = [], []
        for rank in range(world_size):
            options: dict[str, Any] = {"rank": rank, "world_size": world_size, "shuffle": True}
            options |= {
                "batch_size": BATCH_SIZE,
                "steps_per_epoch": 1000,
                "shuffle_bytes": 32 * MIB,
            }
            with rl.Loader(source, [ops.Filter(keep)], num_workers=2, **options) as loader:
                if states:
                    loader.load_state_dict(states)
                for _ in itertools.islice(loader, 50 if world_size > 1 else 1):
                    start = time.perf_counter()
                    state = loader.state_dict()
                    seconds.append(time.perf_counter() - start)
                saved.append(state)
        states = saved
        size = max(len(json.dumps(state)) for state in states)
        yield (
            f"state of 10,000 shards on {world_size} ranks: {size / 1000:.0f} KB (aim 100), "
            f"taken in {median(seconds) * 1000:.1f} ms"
        )


def run_parts(parts: dict[str, Callable[[Path], Iterator[str]]]) -> None:
    """Those that the command line names, or else all. Each gets an empty folder."""
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory(prefix="ringload-bench-") as scratch:
            for line in parts[part](Path(scratch)):
                print(line, flush=True)


PARTS = {
    "resume": measure_resume,
    "share": measure_share,
    "memory": measure_memory,
    "state": measure_state,
}

if __name__ == "__main__":
    run_parts(PARTS)
