"""The warning about user code with a random generator that no seed of ours reaches."""

import contextlib
import functools
import random
import sys
import types
import warnings
from typing import Any

import numpy as np

from ringload._core._config import Config
from ringload._core._hub_streams import HubStream
from ringload._core._op import name_of


def warn_of_own_generators(config: Config) -> None:
    sources = (
        leaf.source for leaf in config.graph.leaves if not isinstance(leaf.stream, HubStream)
    )
    for code in (*sources, *config.graph.ops, config.collate_fn, *config.batch_ops):
        if getattr(code, "rng", None) is not True and _owns_generator(code):
            warnings.warn(
                f"{name_of(code)} has a random generator of its own. Every worker gets a copy, so "
                "its draws repeat between workers and depend on timing. Draw from the global "
                "generators, or from the one that ops.Map(fn, rng=True) supplies.",
                stacklevel=4,
            )


def _owns_generator(code: Any, depth: int = 3) -> bool:
    """Whether a generator of its own shows among the attributes or variables of user code."""
    torch = sys.modules.get("torch")
    if isinstance(code, random.Random | np.random.RandomState | np.random.Generator):
        return code is not vars(random)["_inst"] and code is not vars(np.random.mtrand)["_rand"]
    if torch and isinstance(code, torch.Generator):
        return code is not torch.default_generator
    return depth > 0 and any(_owns_generator(part, depth - 1) for part in _parts(code)[:64])


def _parts(code: Any) -> list[Any]:
    if isinstance(code, list | tuple):
        return list(code[:16])
    if isinstance(code, functools.partial):
        return [code.func, *code.args, *code.keywords.values()]
    if isinstance(code, type | types.ModuleType):
        return []
    if isinstance(code, types.FunctionType):
        parts = [code.__globals__.get(name) for name in code.__code__.co_names]
        for cell in code.__closure__ or ():
            with contextlib.suppress(ValueError):
                parts.append(cell.cell_contents)
        return parts
    return list(getattr(code, "__dict__", {}).values())
