"""What the trainer sends through the ring to have a stream read."""

from typing import NamedTuple


class ReadRequest(NamedTuple):
    """Put the next records of shard reader `reader` into `block`.

    The readers are those of `rank` among `world_size` in pass `pass_number`. A request of a newer
    `generation` starts them afresh.
    """

    generation: int
    pass_number: int
    rank: int
    world_size: int
    reader: int
    block: int
