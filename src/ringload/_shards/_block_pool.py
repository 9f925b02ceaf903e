"""The trainer's pool of blocks: it sends read requests, and collects the filled blocks."""

import heapq
from collections import deque
from typing import NamedTuple

from ringload._core._errors import RingloadError
from ringload._native.memory import BLOCKS, Ring
from ringload._native.pool import Pool
from ringload._native.read_request import ReadRequest
from ringload._shards._assignment import Part
from ringload._shards._summary import SUMMARY_BYTES, Summary, summary_of


class _Sent(NamedTuple):
    ticket: int
    request: ReadRequest


class Filled(NamedTuple):
    request: ReadRequest
    summary: Summary


class BlockPool:
    """One ring's blocks. Requests are collected in the order in which they were sent."""

    def __init__(self, ring: Ring, slots: Pool, workers: int) -> None:
        self.ring, self._slots, self.workers = ring, slots, max(workers, 1)
        self.generation = 0
        """Raise it to have the shard readers start afresh."""
        self._sent: deque[_Sent] = deque()
        self._free: list[int] = []
        self._blocks = 0
        self._abandoned = False

    @property
    def pending(self) -> int:
        return len(self._sent)

    def abandon(self) -> None:
        """Give up all blocks. They are free once no worker can be using them."""
        self._abandoned = True

    def is_open(self) -> bool:
        if self._abandoned:
            while self._sent and self._slots.request_done(self._sent[0].ticket):
                self._sent.popleft()
            if not (self._sent or self._slots.draining()):
                self._free, self._abandoned = list(range(self._blocks)), False
        return not self._abandoned

    def request(self, part: Part, reader: int) -> None:
        if not self._free:
            if self._blocks == BLOCKS:
                raise RingloadError(
                    f"The batches under way span more than {BLOCKS:,} blocks of the stream. "
                    "Use a smaller batch_size, or fewer and larger shards."
                )
            # So that a worker that gets no more memory can at least say so.
            self.ring.block(self._blocks, SUMMARY_BYTES, True)
            self._free, self._blocks = [self._blocks], self._blocks + 1
        block = heapq.heappop(self._free)
        request = ReadRequest(
            self.generation, part.pass_number, part.rank, part.world_size, reader, block
        )
        self._sent.append(_Sent(self._slots.send_request(reader % self.workers, request), request))

    def collect(self) -> Filled | None:
        """The oldest request's block, if it is filled."""
        if not (self._sent and self._slots.request_done(self._sent[0].ticket)):
            return None
        request = self._sent.popleft().request
        return Filled(request, summary_of(self.ring, request.block))

    def free(self, block: int) -> None:
        heapq.heappush(self._free, block)
