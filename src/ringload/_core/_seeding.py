"""Keeps user code that draws from the global random generators reproducible."""

import contextlib
import enum
import random
import sys
from collections.abc import Iterator

import numpy as np


class SeedUse(enum.IntEnum):
    """Keeps the uses of one seed apart. Saved states depend on these values."""

    SHUFFLE = 1
    DRAWS = 2
    SHARDS = 3
    WINDOWS = 4
    SUBSTITUTES = 5
    RANKS = 6
    CHUNKS = 7
    JOINED_ROWS = 8


def reseed(key: int) -> None:
    # NumPy and torch would make the same stream from the same 32 bits.
    random.seed(key)
    np.random.seed(key >> 32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(key % 2**63)  # `initial_seed()` must fit an int64.


@contextlib.contextmanager
def generators_restored() -> Iterator[None]:
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch:
            torch.set_rng_state(states[2])
