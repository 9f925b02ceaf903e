"""Kill and pause workers at random, and compare every batch with that of an undisturbed run."""

from __future__ import annotations

import argparse
import contextlib
import gzip
import hashlib
import io
import itertools
import multiprocessing
import os
import random
import signal
import sys
import tarfile
import tempfile
import time
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import ringload as rl
from ringload import ops


def write_data(root: Path) -> None:
    rng = np.random.default_rng(0)
    (root / "images").mkdir()
    for shard in range(3):
        with (
            gzip.open(root / f"{shard}.tar.gz", "wb") as file,
            tarfile.open(None, "w", file) as tar,
        ):
            for number in range(40 * shard, 40 * shard + 40):
                encoded, path = io.BytesIO(), root / "images" / f"{number}.jpg"
                Image.fromarray(rng.integers(256, size=(90, 120, 3), dtype=np.uint8)).save(
                    encoded, "JPEG"
                )
                path.write_bytes(encoded.getvalue()[: 300 if number == 7 else None])
                tar.add(path, path.name)


def noise(sample: dict[str, Any]) -> dict[str, Any]:
    return {**sample, "noise": np.random.random(random.randint(1, 9))}


def loader_for(kind: str, root: Path, workers: int) -> rl.Loader:
    source: Any = rl.TarShards(root, {"image": "jpg"}) if kind in ("shards", "mix") else None
    if kind == "mix":
        keep = ops.Filter(lambda sample: random.random() < 0.7)
        parts = [source, rl.ImageFolder(root / "images")]
        only_image = ops.FlatMap(lambda sample: [{"image": sample["image"]}] * 2)
        source = rl.Mix([rl.Pipeline(part, [keep, only_image]) for part in parts], [2, 1])
    return rl.Loader(
        source or rl.ImageFolder(root / "images"),
        [ops.Decode(), ops.RandomResizedCrop(96), ops.RandomHorizontalFlip(), noise],
        batch_size=16,
        num_workers=workers,
        pad_value={"noise": 0},
        on_error="replace",
        **({"sampler": range(119, -1, -1)} if kind == "sampler" else {"shuffle": True}),
    )


def digests(loader: rl.Loader) -> Iterator[bytes]:
    for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
        yield hashlib.sha256(batch["image"].tobytes() + batch["noise"].tobytes()).digest()


def disturb(trainer: Connection) -> None:
    """Runs in a process of its own, so that a signal can come while the trainer is anywhere."""
    rng = random.Random(0)
    while pids := trainer.recv():
        time.sleep(rng.uniform(0, 0.02))
        pid, kills = rng.choice(pids), rng.random() < 0.7
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL if kills else signal.SIGSTOP)
            time.sleep(0 if kills else rng.uniform(0, 0.05))
            os.kill(pid, signal.SIGCONT)
        trainer.send(kills)


def run(kind: str, root: Path, faults: int) -> bool:
    ours, theirs = multiprocessing.Pipe()
    disturber = multiprocessing.Process(target=disturb, args=(theirs,), daemon=True)
    disturber.start()
    seen, done, kills, longest_s, armed = [], 0, 0, 0.0, False
    with loader_for(kind, root, 3) as loader, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        batches = digests(loader)
        # Waiting for each recovery makes every kill count, and keeps a pid from being stale.
        while done < faults or sum("take over" in str(w.message) for w in caught) < kills:
            started = time.monotonic()
            seen.append(next(batches))
            longest_s = max(longest_s, time.monotonic() - started)
            if armed and ours.poll():
                done, kills, armed = done + 1, kills + ours.recv(), False
            recovered = sum("take over" in str(w.message) for w in caught) >= kills
            pids = [p.pid for p in multiprocessing.active_children() if p is not disturber]
            if not armed and done < faults and recovered and pids:
                ours.send(pids)
                armed = True
    ours.send([])
    disturber.join()
    with loader_for(kind, root, 2) as loader:
        differing = sum(a != b for a, b in zip(seen, digests(loader), strict=False))
    print(
        f"{kind}: {kills} kills and {done - kills} pauses; {differing} of {len(seen):,} batches "
        f"differ; the longest wait was {longest_s:.2f} s"
    )
    return not differing


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", type=int, nargs="?", default=1000, help="for each kind of source")
    faults = parser.parse_args().faults
    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder))
        passed = [
            run(kind, Path(folder), faults) for kind in ("folder", "sampler", "shards", "mix")
        ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
