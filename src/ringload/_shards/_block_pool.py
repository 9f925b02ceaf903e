"""The trainer's pool of blocks: it sends requests, and notices the blocks that are filled."""

import heapq
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ringload._core._errors import RingloadError
from ringload._core._sharded import Block
from ringload._native.leaves import Array
from ringload._native.memory import BLOCKS, Ring
from ringload._native.pool import REQUESTS, Pool
from ringload._shards._summary import (
    NO_REMARKS,
    BlockWriter,
    Summary,
    remarks_of,
    spans_between,
    summary_of,
    write_request,
)

_SPARE_BYTES = 16 << 20


@dataclass(slots=True)
class Sent:
    """A request, the `number`-th of its pool. It has a `summary` once it is done."""

    block: int
    ticket: int
    number: int
    summary: Summary | None = None


class BlockPool:
    """One ring's blocks. A block keeps its memory for its next use, unless too much lies idle."""

    def __init__(self, ring: Ring, slots: Pool, workers: int) -> None:
        self.ring, self._slots, self.workers = ring, slots, max(workers, 1)
        self.spare_bytes = 0
        """How much memory may lie idle, beyond a constant."""
        self._pending: list[deque[Sent]] = [deque() for _ in range(self.workers)]
        self._shared = [0] * self.workers  # How many of those any worker could have had.
        self._sent = self._oldest = 0  # The numbers of the next request, and the first undone.
        # Blocks that are read into and those for outputs differ in size, and so stay apart.
        self._free: tuple[list[int], list[int]] = [], []
        self._is_anyones: list[bool] = []
        self._held: dict[int, int] = {}  # For a block, the request before which it is not free.
        self._waiting: list[int] = []
        self._backed: list[int] = []
        self._used: list[int] = []
        self._idle_bytes = 0
        self._abandoned = False

    def abandon(self) -> None:
        """Give up all blocks. They are free once no worker can be using them."""
        self._abandoned = True

    def is_open(self) -> bool:
        """Also notes the requests that are done."""
        self._oldest = self._sent
        for worker, pending in enumerate(self._pending):
            while pending and self._slots.request_done(pending[0].ticket):
                sent = pending.popleft()
                self._shared[worker] -= self._is_anyones[sent.block]
                sent.summary = summary = summary_of(self.ring, sent.block)
                self._account(sent.block, summary.backed_bytes, summary.used_bytes)
            if pending and pending[0].number < self._oldest:
                self._oldest = pending[0].number
        if self._abandoned and not (self._oldest < self._sent or self._slots.draining()):
            self._free, self._held, self._abandoned = ([], []), {}, False
            self._waiting = list(range(len(self._backed)))
        if self._waiting and not self._abandoned:
            waiting, self._waiting = self._waiting, []
            self.free(waiting)
        return not self._abandoned

    def has_room(self) -> bool:
        return self._sent - self._oldest < REQUESTS

    def send(self, request: Any, worker: int | None, can_wait: bool = False) -> Sent:
        """To that worker, counting round them, or else to one that has few such requests."""
        block = self._free_block(is_anyones := worker is None)
        backed = write_request(self.ring, block, self._backed[block], request)
        self._account(block, backed, backed)
        if worker is None:
            worker = min(
                range(self.workers), key=lambda n: (self._shared[n], len(self._pending[n]))
            )
        worker %= self.workers
        self._shared[worker] += is_anyones
        ticket = self._slots.send_request(worker, block, can_wait)
        sent = Sent(block, ticket, self._sent)
        self._pending[worker].append(sent)
        self._sent += 1
        return sent

    def write(self, content: bytes, bounds: Array, labels: Array) -> Summary:
        """Fill a block here in the trainer, with records that follow each other."""
        number, block = self._free_block(True), Block(0)
        writer = BlockWriter(self.ring, Summary(number, backed_bytes=self._backed[number]), block)
        block._append(content)
        block._keep_only(spans_between(bounds))
        writer.close(Summary(number, len(labels)), NO_REMARKS, labels)
        summary = summary_of(self.ring, number)
        self._account(number, summary.backed_bytes, summary.used_bytes)
        if failure := remarks_of(self.ring, summary).failure:
            raise failure.exception()
        return summary

    def _free_block(self, is_anyones: bool) -> int:
        if free := self._free[is_anyones]:
            return heapq.heappop(free)
        if len(self._backed) == BLOCKS:
            raise RingloadError(
                f"The batches under way span more than {BLOCKS:,} blocks of the stream. "
                "Use a smaller batch_size, or fewer and larger shards."
            )
        self._is_anyones.append(is_anyones)
        self._backed.append(0)
        self._used.append(0)
        return len(self._backed) - 1

    def used_bytes(self, blocks: list[int]) -> int:
        return sum(map(self._used.__getitem__, blocks))

    def hold(self, blocks: list[int]) -> list[int]:
        """Keep these from being used again before all requests so far are done. Returns them."""
        self._held.update(dict.fromkeys(blocks, self._sent))
        return blocks

    def free(self, blocks: Iterable[int]) -> None:
        for block in blocks:
            if self._held and self._held.get(block, 0) > self._oldest:
                self._waiting.append(block)
                continue
            self._held.pop(block, None)
            self._account(block, self._backed[block], 0)
            heapq.heappush(self._free[self._is_anyones[block]], block)

    def _account(self, block: int, backed: int, used: int) -> None:
        self._idle_bytes += backed - used - (self._backed[block] - self._used[block])
        if self._idle_bytes > self.spare_bytes + _SPARE_BYTES:
            self._idle_bytes -= backed
            backed = self.ring.resize_block(block, backed, used)
            self._idle_bytes += backed
        self._backed[block], self._used[block] = backed, used
