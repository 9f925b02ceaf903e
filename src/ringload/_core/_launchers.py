"""What the program that started this job says about its ranks, and about those on this machine."""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

_LOCAL_SIZES = (
    "LOCAL_SIZE",  # DeepSpeed
    "OMPI_COMM_WORLD_LOCAL_SIZE",  # Open MPI
    "MPI_LOCALNRANKS",  # MPICH, Intel MPI
    "MV2_COMM_WORLD_LOCAL_SIZE",  # MVAPICH
)
_SLURM_SIZES = ("SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE")
_NVIDIA_GPUS = Path("/proc/driver/nvidia/gpus")


class LocalRanks(NamedTuple):
    """How many ranks share this machine. They have `variable` set, and their launcher has not."""

    size: int
    variable: str


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def global_rank() -> tuple[int, int]:
    """The rank of this process, and the world size."""
    distributed: Any = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank, size = _number("RANK"), _number("WORLD_SIZE")
    return (0, 1) if rank is None or size is None else (rank, size)


def _world_size() -> int:
    return max(global_rank()[1], _number("WORLD_SIZE") or 1)  # Lightning sets no RANK.


def local_ranks() -> LocalRanks:
    # Inner launchers come first: torchrun may itself have been started by mpirun or srun.
    if size := _number("LOCAL_WORLD_SIZE"):
        return LocalRanks(size, "LOCAL_WORLD_SIZE")
    for variable in _LOCAL_SIZES:
        if (size := _number(variable) or 1) > 1:
            return LocalRanks(size, variable)
    if (slurm := _slurm_tasks()) is not None:
        if slurm.size > 1:
            return slurm
        if _world_size() == _number("SLURM_NTASKS"):  # No task has started ranks of its own.
            return slurm
    return LocalRanks(_estimated_size(), "LOCAL_RANK")


def _slurm_tasks() -> LocalRanks | None:
    # A batch script is told the job's tasks too, but is one process until it calls srun.
    if os.environ.get("ENVIRONMENT") == "BATCH" and _SLURM_SIZES[0] not in os.environ:
        return None
    for variable in _SLURM_SIZES:
        node = _number("SLURM_NODEID") or 0
        # "2(x3),1" is two tasks on each of three nodes, and one on the fourth.
        groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get(variable, ""))
        for tasks, nodes in groups:
            node -= int(nodes or 1)
            if node < 0 or len(groups) == 1:
                return LocalRanks(max(1, int(tasks)), variable)
    return None


def _estimated_size() -> int:
    """Lightning and `torch.multiprocessing.spawn` give only the world size."""
    rank, world_size = global_rank()[0], _world_size()
    local_rank, node = _number("LOCAL_RANK"), _number("NODE_RANK")
    if world_size == 1 or os.environ.get("MASTER_ADDR") in ("localhost", "127.0.0.1"):
        return world_size
    if node and local_rank is not None and rank > local_rank:
        return max((rank - local_rank) // node, local_rank + 1)
    gpus = _visible_gpus()
    if local_rank is None:
        return min(world_size, gpus or 1)
    return max(min(world_size, gpus or world_size), local_rank + 1)


def _visible_gpus() -> int:
    """Counted without the driver, which a process that will fork must not start."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return len([name for name in listed.split(",") if name.strip() not in ("", "-1")])
    return len(os.listdir(_NVIDIA_GPUS)) if _NVIDIA_GPUS.is_dir() else 0


def launcher_cores(variable: str) -> str:
    """The cores of the nearest ancestor that lacks `variable`, as a list such as "0-7,16"."""
    pid = os.getppid()
    with contextlib.suppress(OSError, KeyError):
        while pid:
            lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
            status = dict(line.partition(":")[::2] for line in lines)
            if not _has_variable(pid, variable):
                return status["Cpus_allowed_list"]
            pid = int(status["PPid"])
    return ""


def _has_variable(pid: int, variable: str) -> bool:
    try:
        return f"\0{variable}=".encode() in b"\0" + Path(f"/proc/{pid}/environ").read_bytes()
    except PermissionError:  # Another user's, such as SLURM's daemon.
        return False
