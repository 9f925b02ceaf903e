"""Which share of the data is this process's."""

from dataclasses import dataclass
from typing import Any

from ringload._core._launchers import global_rank


@dataclass(frozen=True)
class Ranks:
    """The loader takes share `rank` of `world_size`.

    `process` of `processes` is its place in the job even where it does not shard.
    """

    rank: int
    world_size: int
    process: int
    processes: int
    may_shard_itself: bool = False
    """The loader takes everything, but the user has not said that all ranks get the same."""


def _own_share(sampler: Any) -> tuple[int, int] | None:
    """The rank and world size of a sampler that shards itself."""
    for part in (sampler, getattr(sampler, "sampler", None)):
        size = getattr(part, "num_replicas", getattr(part, "world_size", None))
        if isinstance(size, int) and isinstance(rank := getattr(part, "rank", None), int):
            return rank, size
    return None


def resolve_ranks(rank: int | None, world_size: int | None, sampler: Any) -> Ranks:
    if own := _own_share(sampler):
        return Ranks(0, 1, *own)
    process, processes = global_rank()
    if world_size == 1 and not rank:
        return Ranks(0, 1, process if rank is None else 0, processes, rank is None)
    if world_size is None and processes > 1 and sampler is not None:
        raise ValueError(
            f"There are {processes} ranks, and the sampler does not seem to shard itself. Pass "
            f"world_size={processes} to give each rank a share of it, or world_size=1 if every "
            "rank is to use all of it."
        )
    if rank is None and world_size not in (None, processes):
        raise ValueError(
            f"world_size is {world_size}, but torch.distributed and the environment show "
            f"{processes}. Pass rank= as well."
        )
    rank, world_size = process if rank is None else rank, world_size or processes
    if rank >= world_size:
        raise ValueError(f"rank {rank} is not among {world_size} ranks. Pass a larger world_size.")
    return Ranks(rank, world_size, rank, world_size)
