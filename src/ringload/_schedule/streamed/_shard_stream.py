"""The stream of a sharded source: its blocks are grouped into *windows*, and those are shuffled."""

import warnings
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringload._core._config import at_least
from ringload._core._errors import Failure, RingloadError
from ringload._core._graph import Leaf
from ringload._core._plain_json import record_from_json
from ringload._native.leaves import Array
from ringload._native.memory import BLOCKS
from ringload._native.rows import mix
from ringload._schedule.streamed._cursors import ENDLESS, Cursor, ShardState, Stretch, WindowEnd
from ringload._schedule.streamed._feed import MAX_CHUNK_ROWS, Context, Feed, Settings, Stream, Taken
from ringload._schedule.streamed._handover import MAX_EMPTY_PASSES, Dealer
from ringload._schedule.streamed._segments import WindowPart
from ringload._schedule.streamed._turns import Filled, ReaderTurns
from ringload._shards._assignment import BY_RECORDS, FILLER, Plan, ShardAssignment
from ringload._shards._summary import BLOCK, BOUNDS_BYTES, TABLE_COLUMNS, Summary

# Saved states depend on these.
_MAX_WINDOW_BLOCKS = BLOCKS // 8
_PAGE_BYTES = 4096  # No block takes less.
_MIN_CHUNK_BYTES = 64 << 10
_MAX_ITERABLE_CHUNK_ROWS = 128

_NO_RECORDS = (
    "The stream has no records for this rank, so {} Leave empty shards out, pass shuffle=True, or "
    "use fewer ranks."
)


class ShardStream(Stream[ShardState]):
    """`counts` has the records of each shard, if the order may depend on them."""

    def __init__(self, leaf: Leaf, settings: Settings, share: float) -> None:
        assert leaf.stream is not None
        at_least(1, "shards_at_once()", leaf.stream.shards_at_once(settings.shuffle))
        if leaf.stream._own_ranks > 1 and settings.ranks.world_size > 1:
            warnings.warn(
                "The data set is already divided by split_dataset_by_node, and the loader divides "
                "this rank's part again. Leave that call out, or pass world_size=1.",
                stacklevel=2,
            )
        self.leaf, self.source, self.settings = leaf.number, leaf.stream, settings
        self.assignment = ShardAssignment(
            source=leaf.stream,
            seed=mix(settings.seed, leaf.number) if leaf.number else settings.seed,
            shuffle=settings.shuffle,
            window_bytes=max(int(settings.shuffle_bytes * share), 1),
            share=share,
            rotates=bool(leaf.feeds_chunks or leaf.place or not leaf.stream._has_released_order),
        )
        self.dealer = Dealer(self.assignment, settings.endless)
        self.counts: list[int] | None = None

    def start(self, pass_number: int) -> ShardState:
        rank, world_size = self.settings.ranks.rank, self.settings.ranks.world_size
        return self.start_of(pass_number, rank, world_size)

    def start_of(self, pass_number: int, rank: int, world_size: int) -> ShardState:
        ends_together = world_size > 1 and not self.settings.endless
        plan = self.assignment.own_plan(pass_number, rank, world_size)
        plan = Plan(pass_number, rank, world_size, BY_RECORDS) if ends_together else plan
        owed = -(-sum(self.assignment.counts()) // world_size) if ends_together else 0
        return ShardState((Stretch(Cursor(plan)),), pass_number + 1, rank, world_size, owed)

    def open(self, state: ShardState, context: Context) -> Feed[ShardState]:
        return _ShardFeed(self, state, context)

    def load(self, saved: Any) -> ShardState:
        return record_from_json(ShardState, saved)

    def take_over(self, states: Sequence[ShardState]) -> ShardState:
        ranks = self.settings.ranks
        handover = self.dealer.collect(states, even=not self.settings.endless)
        return self.dealer.share(handover, ranks.rank, ranks.world_size)

    def shape(self) -> str:
        return "shards"


@dataclass
class _Window:
    """Places `taken` to `stop` of a table of block summaries are yet to be taken.

    `state` is that of the feed at the window's start, and `after` that at its end.
    """

    blocks: Array
    key: int | None
    taken: int
    stop: int
    others: int
    """The records that are not for this rank."""
    record_bytes: int
    state: ShardState
    after: ShardState


class _ShardFeed(Feed[ShardState]):
    def __init__(self, stream: ShardStream, state: ShardState, context: Context) -> None:
        self._stream, self._context, self._pool = stream, context, context.pool
        self._assignment = stream.assignment
        self._state: ShardState | None = state
        self._unformed = state._replace(window=None)  # Behind the windows so far.
        self._turns: ReaderTurns | None = None
        self._windows: deque[_Window] = deque()
        self._forming: list[Summary] = []
        self._forming_bytes = self._forming_records = 0
        self._held = 0  # The records that are ready, and the others in their windows.
        self._mean_records = self._mean_bytes = 0.0
        self._arrived = self._empty_passes = 0  # Records of this stretch; own passes in a row.
        self._is_own_pass = False
        first = state.stretches[0].cursor.plan.pass_number if state.stretches else state.next_pass
        self._pass_number = first

    def pump(self, wanted: int) -> None:
        while not self.ended and (turns := self._turns or self._next_stretch(wanted)):
            while turns.live and (blocks := self._shortfall(wanted)):
                if (filled := turns.next_block()) is None:
                    return turns.request(blocks, self._mean_bytes or self._assignment.block_bytes)
                self._accept(turns, filled)
            if turns.live:
                return turns.request(0, self._mean_bytes)
            self._end_stretch(turns)

    def _shortfall(self, wanted: int) -> int:
        """How many more blocks would cover `wanted` and the next window, and keep workers busy."""
        assignment = self._assignment
        blocks = slack = max((2 * self._pool.workers + 4) * assignment.share, 2)
        if self._mean_records:
            if assignment.shuffle:
                blocks += min(assignment.window_bytes / self._mean_bytes, _MAX_WINDOW_BLOCKS)
            blocks += (wanted - self._held - self._forming_records) / self._mean_records
        # The means are estimates, and without enough at hand nothing would move.
        return int(blocks) if blocks >= 1 else int(slack) * (self.ready < wanted)

    def _next_stretch(self, wanted: int) -> ReaderTurns | None:
        state, stream = self._unformed, self._stream
        if not state.stretches:
            if stream.settings.endless:
                if self.ready >= self._arrived + wanted or not self._shortfall(wanted):
                    return None  # A window's worth of a small stream would be hundreds of passes.
                state = stream.start_of(state.next_pass, state.rank, state.world_size)
            elif state.owed:
                plan = Plan(state.next_pass - 1, state.rank, state.world_size, FILLER)
                state = state._replace(stretches=(Stretch(Cursor(plan), 0, state.owed),))
            else:
                self.ended = True
                return None
        self._unformed, self._arrived, stretch = state, 0, state.stretches[0]
        plan = stretch.cursor.plan
        own = self._assignment.own_plan(plan.pass_number, state.rank, state.world_size)
        self._is_own_pass = stretch == Stretch(Cursor(own))
        self._turns = ReaderTurns(
            self._assignment, stream.leaf, stream.counts, stretch.cursor, self._pool
        )
        return self._turns

    def _accept(self, turns: ReaderTurns, filled: Filled) -> None:
        summary, remarks = filled
        if remarks.warning:
            self._context.warn(remarks.warning)
        self.failure = remarks.failure
        if remarks.damage:
            shards = self._stream.source.count_shards()
            self.failure = self._context.errors.enter_shard(remarks.damage, shards)
        if records := summary.records:
            nbytes = max(summary.content_bytes + BOUNDS_BYTES * records, _PAGE_BYTES)
            weight = 0.25 if self._mean_records else 1
            self._mean_records += weight * (records - self._mean_records)
            self._mean_bytes += weight * (nbytes - self._mean_bytes)
            self._forming.append(summary)
            self._forming_bytes += nbytes
            self._forming_records += records
            self._arrived += records
        else:
            self._pool.free([summary.block])
        is_full = self._forming_bytes >= self._assignment.window_bytes
        is_full |= len(self._forming) >= _MAX_WINDOW_BLOCKS or not self._assignment.shuffle
        is_full |= self._unformed.stretches[0].cursor.plan.kind == FILLER
        if self._forming and (is_full or self.failure or not turns.live):
            self._form_window(turns)
        if self.failure:
            turns.live.clear()

    def _form_window(self, turns: ReaderTurns) -> None:
        """Of its records, only those that lie in the stretch are delivered."""
        state, records = self._unformed, self._forming_records
        (cursor, start, stop), later = state.stretches[0], state.stretches[1:]
        end = WindowEnd(turns.cursor(cursor.window + 1), records)
        kept = range(start, min(stop, records))
        if stop <= records:
            turns.live.clear()
        rest = Stretch(end.cursor, max(start - records, 0), stop - records * (stop != ENDLESS))
        owed = max(state.owed - len(kept), 0)
        self._unformed = after = state._replace(stretches=(rest, *later), owed=owed)
        blocks = np.array([summary[:TABLE_COLUMNS] for summary in self._forming], np.int64)
        if kept:
            key = self._assignment.window_key(cursor.plan, cursor.window)
            after = after if turns.live or self.failure else after._replace(stretches=later)
            before, size = state._replace(window=end), self._forming_bytes // records
            self._windows.append(
                _Window(blocks, key, start, kept.stop, records - len(kept), size, before, after)
            )
            self.ready += len(kept)
            self._held += records
        else:
            self._pool.free(blocks[:, BLOCK].tolist())
        self._forming, self._forming_bytes, self._forming_records = [], 0, 0

    def _end_stretch(self, turns: ReaderTurns) -> None:
        self._pool.free(turns.close())
        state, self._turns = self._unformed, None
        self._unformed = state._replace(stretches=state.stretches[1:])
        stream, problem = self._stream, None
        if self._arrived:
            self._empty_passes = 0
        elif state.stretches[0].cursor.plan.kind == FILLER and state.owed:
            problem = "it cannot keep in step with the others."
        elif self._is_own_pass and stream.settings.endless:
            self._empty_passes += 1
            dealt_anew = self._assignment.shuffle and stream.source.count_shards() > 1
            dealt_anew |= self._assignment.rotates and state.world_size > 1
            if self._empty_passes > MAX_EMPTY_PASSES * dealt_anew:
                problem = "steps_per_epoch cannot be met."
        if problem and not self.failure:
            self.failure = Failure(_NO_RECORDS.format(problem), "read", kind=RingloadError)
        self.ended = bool(self.failure)

    def take(self, count: int, into: Taken) -> None:
        self.ready -= count
        parts, in_order = [], True
        while count:
            window = self._windows[0]
            length = min(count, window.stop - window.taken)
            part = WindowPart(self._stream.leaf, window.blocks, window.key, window.taken, length)
            parts.append(part)
            in_order &= window.key is None and not window.others
            window.taken += length
            count -= length
            self._state = None
            self._held -= length
            self._pass_number = window.state.stretches[0].cursor.plan.pass_number
            if window.taken == window.stop:
                into.spent.extend(self._windows.popleft().blocks[:, BLOCK].tolist())
                self._state = window.after
                self._held -= window.others
        if in_order and len(parts) > 1:  # Each has only one block, and one part is less work.
            blocks = np.concatenate([part.blocks for part in parts])
            parts = [parts[0]._replace(blocks=blocks, length=sum(part.length for part in parts))]
        into.segments.extend(parts)

    def state(self) -> ShardState:
        if self._state:
            return self._state
        window = self._windows[0]
        stretches, next_pass, rank, world_size, owed, end = window.state
        cursor, start, stop = stretches[0]
        stretches = Stretch(cursor, window.taken, stop), *stretches[1:]
        owed = max(owed - (window.taken - start), 0)
        return ShardState(stretches, next_pass, rank, world_size, owed, end)

    def chunk_rows(self, most_bytes: int) -> int:
        most = _MAX_ITERABLE_CHUNK_ROWS if self._stream.source._is_iterable else MAX_CHUNK_ROWS
        window = self._windows[0]
        nbytes = min(max(self._assignment.block_bytes, _MIN_CHUNK_BYTES), most_bytes)
        rows = max(min(nbytes // max(window.record_bytes, 1), most), 1)
        left = window.stop - window.taken
        return left if 2 * left < 3 * rows else rows

    def passes(self) -> list[int]:
        return [self._pass_number]

    def close(self) -> list[int]:
        blocks = [block for window in self._windows for block in window.blocks[:, BLOCK].tolist()]
        blocks += [summary.block for summary in self._forming]
        return blocks + (self._turns.close() if self._turns else [])
