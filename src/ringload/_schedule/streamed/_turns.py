"""Keeping the shard readers of one plan busy, and taking their blocks in turn."""

from collections import deque
from typing import NamedTuple

from ringload._schedule.streamed._cursors import Cursor, ReaderPlace
from ringload._shards._assignment import Place, ShardAssignment
from ringload._shards._block_pool import BlockPool, Sent
from ringload._shards._readers import Opening, ReadRequest
from ringload._shards._summary import Remarks, Summary, remarks_of

_EARLY_REQUESTS = 4  # At a time, of a reader whose turn is yet to come.
_OVERSHOOT = 1.25  # A block ends with a whole record, and the shard has headers too.


class Filled(NamedTuple):
    summary: Summary
    remarks: Remarks


class ReaderTurns:
    """The readers take turns block by block or, for a source that keeps its order, shard by shard.

    `counts` has each shard's records, if they are to be checked.
    """

    def __init__(
        self,
        assignment: ShardAssignment,
        leaf: int,
        counts: list[int] | None,
        cursor: Cursor,
        pool: BlockPool,
    ) -> None:
        self._assignment, self._leaf, self._counts, self._pool = assignment, leaf, counts, pool
        self._plan, self._pieces = cursor.plan, assignment.readers(cursor.plan)
        readers = range(len(self._pieces))
        self._places = list(cursor.readers) or [ReaderPlace() for _ in readers]
        self._sent: list[deque[Sent]] = [deque() for _ in readers]
        self._unopened = set(readers)
        in_turn = [*readers[cursor.turn :], *readers[: cursor.turn]]
        self.live = deque(reader for reader in in_turn if self._is_live(reader))
        """The readers that have more, from the one whose turn it is."""
        self._asking = self.live.copy()
        self._by_shard = assignment.source._keeps_order and not assignment.shuffle
        self._pending = self._taken = 0

    def _is_live(self, reader: int) -> bool:
        return self._places[reader].piece < len(self._pieces[reader])

    def cursor(self, window: int) -> Cursor:
        return Cursor(self._plan, tuple(self._places), self.live[0] if self.live else 0, window)

    def next_block(self) -> Filled | None:
        """None if it is not filled yet."""
        reader = self.live[0]
        sent = self._sent[reader]
        if not sent or (summary := sent[0].summary) is None:
            return None
        sent.popleft()
        self._pending -= 1
        self._taken += 1
        remarks = remarks_of(self._pool.ring, summary)
        piece, place = self._places[reader]
        if summary.ends_piece:
            self._places[reader] = ReaderPlace(piece + 1)
        elif remarks.mark is not None:
            marked = Place(summary.seen, 0, remarks.mark, summary.seen)
            self._places[reader] = ReaderPlace(piece, marked)
        else:
            _, blocks, mark, before = place or self._pieces[reader][piece].place
            self._places[reader] = ReaderPlace(piece, Place(summary.seen, blocks + 1, mark, before))
        if not self._is_live(reader):
            self._asking.remove(self.live.popleft())
            self._pending -= len(sent)
            self._pool.free(self._pool.hold([each.block for each in sent]))
            sent.clear()
        elif summary.ends_piece or not self._by_shard:
            self.live.rotate(-1)
        return Filled(summary, remarks)

    def request(self, blocks: int, block_bytes: float) -> None:
        """Have the next so many under way."""
        # A reader may end at any block, so requests go only about as far ahead as it has come.
        ahead = 2 * self._pool.workers + 4 + self._taken
        if not self._by_shard:
            for _ in range(min(blocks, ahead + len(self.live)) - self._pending):
                if self._send(self._asking[0], False):
                    self._asking.rotate(-1)
            return
        for _ in range(min(blocks, ahead) - len(self._sent[self.live[0]])):
            self._send(self.live[0], True)
        later = [*self.live][1 : self._pool.workers]
        for reader in later:
            sent = self._sent[reader]
            room = int(self._assignment.window_bytes / len(later) / block_bytes) - len(sent)
            latest = [sent[-back].summary for back in range(1, min(len(sent), _EARLY_REQUESTS) + 1)]
            has_ended = any(summary and not summary.seen for summary in latest)
            for _ in range(0 if has_ended else min(room, _EARLY_REQUESTS - latest.count(None))):
                self._send(reader, True)

    def _send(self, reader: int, can_wait: bool) -> bool:
        if not self._pool.has_room():
            return False
        openings = None
        if reader in self._unopened:
            same_worker = range(reader % self._pool.workers, len(self._pieces), self._pool.workers)
            self._unopened.difference_update(same_worker)
            openings = {each: self._opening(each) for each in self.live if each in same_worker}
        request: ReadRequest = self._leaf, reader, openings
        self._sent[reader].append(self._pool.send(request, self._leaf + reader, can_wait))
        self._pending += 1
        return True

    def _opening(self, reader: int) -> Opening:
        pieces, counts = self._places[reader].left_of(self._pieces[reader]), self._counts
        known = {piece.shard: counts[piece.shard] for piece in pieces} if counts else {}
        assignment = self._assignment
        share = assignment.window_bytes // len(self._pieces) if assignment.shuffle else 0
        first_bytes = int(_OVERSHOOT * max(share, assignment.block_bytes))
        return Opening(self._plan.pass_number, pieces, assignment.block_bytes, first_bytes, known)

    def close(self) -> list[int]:
        return self._pool.hold([each.block for sent in self._sent for each in sent])
