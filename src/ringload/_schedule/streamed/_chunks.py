"""An expansion's chunks and groups: in requests, in saved states, and on their way."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ringload._native.leaves import Array
from ringload._schedule.streamed._segments import Segments
from ringload._shards._block_pool import Sent
from ringload._shards._summary import Remarks, Summary


class ChunkRequest(NamedTuple):
    """Run the ops of expansion `number` on these samples, with the draws of `key`."""

    number: int
    key: int
    rows: Segments


class Partial(NamedTuple):
    """A group of which `taken` outputs are gone: `chunks` from number `chunk`, cut from `inner`.

    Under a `JoinOp` the group has `size` places, of which the first `head` end an earlier row.
    Those from `stop` on are another rank's.
    """

    inner: Any
    key: int
    chunk: int
    chunks: int
    taken: int
    head: int = 0
    size: int = 0
    stop: int = 0


class OpState(NamedTuple):
    """After the `partials` come the chunks from number `chunk`, cut from `inner`.

    If `joined`, the last partial ends just where `inner` stands.
    """

    partials: tuple[Partial, ...]
    inner: Any
    key: int
    chunk: int
    joined: bool = False


class Chunk(NamedTuple):
    """A request that is under way. If it starts a group, `group` says where, with no chunks yet.

    `rest` is the state behind it. The `spent` blocks of the stream below are free once it is done.
    """

    sent: Sent
    inputs: int
    group: Partial
    rest: OpState
    spent: list[int]
    passes: list[int]


class Made(NamedTuple):
    """A chunk that is done, and whose outputs will give about so many `samples`."""

    chunk: Chunk
    summary: Summary
    remarks: Remarks
    samples: float


@dataclass
class Forming:
    """The chunks of a group that is not complete, and their sums."""

    made: list[Made] = field(default_factory=list)
    inputs: int = 0
    outputs: int = 0
    nbytes: int = 0
    samples: float = 0

    def add(self, made: Made) -> None:
        self.made.append(made)
        self.inputs += made.chunk.inputs
        self.outputs += made.summary.records
        self.nbytes += made.summary.seen
        self.samples += made.samples


@dataclass
class Group:
    """`outputs` has a row for each sample that is to be delivered, and `places` where that ends.

    With `has_tail`, something is left of it after the last. `sizes` are those of joined rows.
    """

    partial: Partial
    rest: OpState
    outputs: Array
    places: Array
    blocks: list[int]
    passes: list[int]
    taken: int
    has_tail: bool = False
    sizes: Array = field(default_factory=lambda: np.empty(0, np.int64))

    def state(self) -> OpState:
        """Behind the samples that are taken, of which there is at least one."""
        rest = self.rest
        if self.taken == len(self.places) and not self.has_tail:
            return rest
        partial = self.partial._replace(taken=self.places.item(self.taken - 1) + 1)
        follows = partial.key == rest.key and partial.chunk + partial.chunks == rest.chunk
        joined = rest.joined or (follows and not rest.partials)
        return rest._replace(partials=(partial, *rest.partials), joined=joined)
