"""From the `output`, `device` and `pin_memory` arguments to an output."""

import re
import warnings
from collections.abc import Callable
from typing import Any

from ringload.outputs import _cuda
from ringload.outputs._device import DeviceOutput, require_gpu
from ringload.outputs._host import Output, ToTorch, to_numpy
from ringload.outputs._jax import ToJax
from ringload.outputs._pinned import PinnedOutput


def output_for(name: str, device: Any, pin_memory: bool) -> Output:
    if name not in ("numpy", "torch", "jax"):
        raise ValueError(f'output must be "numpy", "torch" or "jax", not {name!r}.')
    if name == "jax":
        reason = "JAX stages its copies itself" if pin_memory else None
        return _unpinned(ToJax(device), reason)

    convert: Callable[[Any], Any] = to_numpy if name == "numpy" else ToTorch()
    place = f"cuda:{device}" if type(device) is int else str(device or "cpu")
    if not (match := re.fullmatch(r"(cpu|cuda)(?::(\d+))?", place)):
        raise ValueError(f'device must be "cpu", "cuda" or "cuda:N", not {device!r}.')
    if match[1] == "cpu":
        reason = _cuda.missing(None, may_start=False) if pin_memory else None
        return (
            PinnedOutput(convert, None) if pin_memory and not reason else _unpinned(convert, reason)
        )

    if name == "numpy":
        raise ValueError(f'NumPy arrays cannot be on {place}. Add output="torch" or "jax".')
    index = int(match[2]) if match[2] else None
    require_gpu(index, may_start=False)
    return DeviceOutput(convert, index)


def _unpinned(convert: Callable[[Any], Any], reason: str | None) -> Output:
    output = Output(convert)
    if reason:
        output.warnings.append(f"pin_memory=True has no effect: {reason}.")
        warnings.warn(output.warnings[0], stacklevel=5)
    return output
