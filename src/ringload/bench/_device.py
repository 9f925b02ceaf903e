"""The device's side of a benchmark: a stand-in for the model, and the rate of transfers."""

import itertools
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ringload as rl
from ringload.bench._pipeline import endless

_COPIES = 20


@dataclass(frozen=True)
class Transfer:
    bytes_per_second: float
    bare_bytes_per_second: float


def is_cuda(device: str | None) -> bool:
    return bool(device and device.startswith("cuda"))


def simulated_step(device: str | None, step_ms: float) -> Callable[[], float]:
    """Return a step that reports how many seconds of work have finished since the last call."""
    if is_cuda(device) and step_ms:
        return _gpu_step(str(device), step_ms)

    def sleep() -> float:
        start = time.perf_counter()
        if step_ms:
            time.sleep(step_ms / 1000)
        return time.perf_counter() - start

    return sleep


def timed(action: Callable[[], Any]) -> Callable[[], float]:
    """Queue GPU work, and return a function that waits for it and gives its seconds."""
    import torch

    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    action()
    end.record()

    def seconds() -> float:
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000

    return seconds


def _gpu_step(device: str, step_ms: float) -> Callable[[], float]:
    import torch

    torch.cuda.set_device(torch.device(device).index or 0)
    cycles = 50_000_000
    for _ in range(2):  # The first kernel also wakes the GPU up.
        seconds = timed(lambda: torch.cuda._sleep(cycles))()
    cycles = int(cycles * step_ms / 1000 / seconds)
    queued: deque[Callable[[], float]] = deque()

    # As in training, the host runs one step ahead of the GPU.
    def step() -> float:
        queued.append(timed(lambda: torch.cuda._sleep(cycles)))
        return queued.popleft()() if len(queued) > 1 else 0.0

    return step


def measure_transfer(loader: rl.Loader, device: str) -> Transfer:
    """Time the loader's copies in turn with copies from torch's own pinned memory.

    So both kinds share the memory bus with the workers.
    """
    import torch

    def copied() -> tuple[int, float, int]:
        stats = loader.stats().to_dict()
        stage = next(stage for stage in stats["stages"] if stage["name"] == "transfer")
        return stats["transfer_bytes"], stage["seconds"], stage["calls"]

    with loader, torch.cuda.device(device):
        epochs, bare = endless(loader), 0.0
        deque(itertools.islice(epochs, _COPIES), maxlen=0)  # This pins the slots.
        first = copied()
        host = torch.zeros(first[0] // first[2], dtype=torch.uint8).pin_memory()
        target = host.to(device)
        for _ in itertools.islice(epochs, _COPIES):
            torch.cuda.synchronize()
            bare += timed(lambda: target.copy_(host, non_blocking=True))()
        nbytes, seconds, _ = (after - before for before, after in zip(first, copied(), strict=True))
    return Transfer(int(nbytes) / seconds, _COPIES * len(host) / bare)
