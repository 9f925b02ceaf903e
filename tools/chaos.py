"""Kill and pause workers at random, and compare every batch with that of an undisturbed run."""

from __future__ import annotations

import argparse
import contextlib
import hashlib
import itertools
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from chaos_kinds import KINDS, Job

import ringload as rl


def noise(sample: dict[str, Any]) -> dict[str, Any]:
    return {**sample, "noise": np.random.random(random.randint(1, 9))}


def loader_for(job: Job, workers: int) -> rl.Loader:
    return rl.Loader(
        job.source,
        [*job.steps, noise],
        batch_size=16,
        num_workers=workers,
        pad_value={"noise": 0},
        on_error="replace",
        sampler=job.sampler,
        shuffle=job.sampler is None,
    )


def digests(loader: rl.Loader) -> Iterator[bytes]:
    for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
        digest = hashlib.sha256()
        for field in batch.values():
            for part in field if isinstance(field, list) else [field]:
                digest.update(np.asarray(part).tobytes())
        yield digest.digest()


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


def run(kind: str, job: Job, faults: int) -> bool:
    ours, theirs = multiprocessing.Pipe()
    disturber = multiprocessing.Process(target=disturb, args=(theirs,), daemon=True)
    disturber.start()
    seen, done, kills, longest_s, armed = [], 0, 0, 0.0, False
    with loader_for(job, 3) as loader, warnings.catch_warnings(record=True) as caught:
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
    with loader_for(job, 2) as loader:
        differing = sum(a != b for a, b in zip(seen, digests(loader), strict=False))
    print(
        f"{kind}: {kills} kills and {done - kills} pauses; {differing} of {len(seen):,} batches "
        f"differ; the longest wait was {longest_s:.2f} s"
    )
    return not differing


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", type=int, nargs="?", default=1000, help="for each kind of source")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=[*KINDS], help="default: all")
    options, passed = parser.parse_args(), []
    for kind in options.kinds:
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as servers:
            os.environ["RINGLOAD_CACHE"] = os.path.join(folder, ".cache")
            passed.append(run(kind, KINDS[kind](Path(folder), servers), options.faults))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
