"""Sending errands to the workers, and collecting the blocks that they have filled."""

import heapq
from collections import deque

from ringload._core._errors import RingloadError
from ringload._native.memory import BLOCKS, Ring
from ringload._native.pool import Pool
from ringload._shards._assignment import Part
from ringload._shards._readers import SUMMARY_BYTES, summary_of


class Post:
    """One ring's blocks and errands. Errands are collected in the order in which they were sent."""

    def __init__(self, ring: Ring, pool: Pool, workers: int) -> None:
        self.ring, self._pool, self.workers = ring, pool, max(workers, 1)
        self.sent: deque[tuple[int, int, int, int]] = deque()  # Ticket, block, round and lane.
        self.rounds = 0
        self._free: list[int] = []
        self._blocks = 0
        self._abandoned = False

    def abandon(self) -> None:
        """Give up all blocks. They are free once no worker can be using them."""
        self._abandoned = True

    def is_open(self) -> bool:
        if self._abandoned:
            while self.sent and self._pool.request_done(self.sent[0][0]):
                self.sent.popleft()
            if not (self.sent or self._pool.draining()):
                self._free, self._abandoned = list(range(self._blocks)), False
        return not self._abandoned

    def send(self, round: int, part: Part, lane: int) -> None:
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
        ticket = self._pool.send_request(lane % self.workers, round, *part, lane, block)
        self.sent.append((ticket, block, round, lane))

    def collect(self) -> tuple[int, int, list[int]] | None:
        """The round, lane and summary of the oldest errand, if it is done."""
        if not (self.sent and self._pool.request_done(self.sent[0][0])):
            return None
        _, block, round, lane = self.sent.popleft()
        return round, lane, summary_of(self.ring, block)

    def free(self, block: int) -> None:
        heapq.heappush(self._free, block)
