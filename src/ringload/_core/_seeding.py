"""Keeps user code that draws from the global random generators reproducible."""

import contextlib
import enum
import functools
import random
import sys
from collections.abc import Iterator
from typing import Any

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


def owns_generator(code: Any, depth: int = 3) -> bool:
    """Whether a generator of its own shows among the attributes or variables of user code."""
    torch = sys.modules.get("torch")
    if isinstance(code, random.Random | np.random.RandomState | np.random.Generator):
        return code is not vars(random)["_inst"] and code is not vars(np.random.mtrand)["_rand"]
    if torch and isinstance(code, torch.Generator):
        return code is not torch.default_generator
    return depth > 0 and any(owns_generator(part, depth - 1) for part in _parts(code)[:64])


def _parts(code: Any) -> list[Any]:
    if isinstance(code, list | tuple):
        return list(code[:16])
    if isinstance(code, functools.partial):
        return [code.func, *code.args, *code.keywords.values()]
    if isinstance(code, type | type(sys)):
        return []
    if isinstance(code, type(_parts)):
        parts = [code.__globals__.get(name) for name in code.__code__.co_names]
        for cell in code.__closure__ or ():
            with contextlib.suppress(ValueError):
                parts.append(cell.cell_contents)
        return parts
    return list(getattr(code, "__dict__", {}).values())
