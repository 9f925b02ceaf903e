"""Compare the source and the op of examples/ with their built-in twins. It needs h5py."""

from __future__ import annotations

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import ringload as rl
from ringload import ops
from workloads import small_images

TURNS, TURN_SECONDS = 31, 0.15
AIM = 0.97


def rate(batches: Iterator[Any], seconds: float, ready: int) -> float:
    """Batches a second, after those that may be `ready` beforehand."""
    for _ in range(ready):
        next(batches)
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        next(batches)
        count += 1
    return count / elapsed


def ratio(
    first: dict[str, Any], second: dict[str, Any], seconds: float = TURN_SECONDS, ready: int = 40
) -> float:
    """The median, over short turns, of the first loader's rate to the second's."""
    options = {"batch_size": 64, "shuffle": True, "num_workers": 2, "steps_per_epoch": 10**9}
    with rl.Loader(**first, **options) as a, rl.Loader(**second, **options) as b:
        running, ratios = [iter(a), iter(b)], []
        for turn in range(TURNS):
            rates = {side: rate(running[side], seconds, ready) for side in (turn % 2, 1 - turn % 2)}
            ratios.append(rates[0] / rates[1])
    return median(ratios)


def main() -> None:
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    import h5py
    from gain_op import RandomGain
    from hdf5_source import Hdf5

    with tempfile.TemporaryDirectory() as folder:
        columns = dict(zip(("image", "label"), small_images(), strict=True))
        with h5py.File(f"{folder}/data.h5", "w") as file:
            for name, column in columns.items():
                file[name] = column
                np.save(f"{folder}/{name}.npy", column)
        hdf5 = Hdf5(f"{folder}/data.h5", list(columns))
        mapped = rl.Arrays({name: np.load(f"{folder}/{name}.npy", "r") for name in columns})
        for label, steps in ("no ops", []), ("a flip", [ops.RandomHorizontalFlip()]):
            found = ratio({"source": hdf5, "ops": steps}, {"source": mapped, "ops": steps})
            print(f"Hdf5 against Arrays on mapped .npy files, {label}: {found:.2f} (aim {AIM})")

    clips = np.random.default_rng(0).integers(-8000, 8000, (2000, 160, 100), np.int16)
    source, gain = rl.Arrays({"audio": clips}), RandomGain(key="audio")
    ours = {"source": source, "ops": [gain]}
    found = ratio(ours, {"source": source, "ops": [ops.Normalize(0, 32768, 1, key="audio")]})
    print(f"RandomGain against Normalize, 16,000 values a sample: {found:.2f} (aim {AIM})")

    def as_function(sample: dict[str, Any]) -> dict[str, Any]:
        return {
            "audio": sample["audio"] * np.float32(10 ** (np.random.uniform(-6, 6) / 20) / 32768)
        }

    found = ratio(ours, {"source": source, "ops": [as_function]})
    print(f"RandomGain against the same as a plain function: {found:.2f}")


if __name__ == "__main__":
    main()
