"""A stream's epochs, and finding a saved position in them."""

import warnings
from typing import Any, NamedTuple

from ringload._core._config import Config, at_least
from ringload._core._fingerprints import checked_fingerprint
from ringload._core._sharded import ShardedSource
from ringload._schedule._order import Draws
from ringload._schedule._protocol import Schedule, Sharing
from ringload._schedule._ranks import Ranks
from ringload._schedule._tasks import Bookmark, Position, Task, TaskQueue
from ringload._schedule.streamed._order import StreamedOrder
from ringload._schedule.streamed._queue import StreamedQueue
from ringload._schedule.streamed._resharding import Resharding, Routes, Stretches
from ringload._shards._assignment import ShardAssignment


class _Restored(NamedTuple):
    total: int
    bookmark: Bookmark


def _counts_for(source: ShardedSource, world_size: int, carries_on: bool) -> list[int] | None:
    """Counts the records if that is the only way to give every rank as many batches."""
    if world_size == 1:
        # An iterable's length is often a guess, so nothing relies on it without need.
        return None if source._is_iterable else source._counts_at_hand()
    if carries_on:  # The batches must not depend on whether counts happen to be cached.
        return None
    if (counts := source._count_all()) is None:
        raise ValueError(
            f"{world_size} ranks cannot share an iterable of unknown length evenly. Pass "
            "steps_per_epoch, or world_size=1 if the iterable shards itself."
        )
    return counts


class StreamedSchedule(Schedule):
    """Positions count this rank's records."""

    kind = "stream"

    def __init__(self, config: Config, ranks: Ranks, draws: Draws, source: ShardedSource) -> None:
        at_least(1, "shards_at_once()", source.shards_at_once(config.shuffle))
        self._source = source
        self._assignment = assignment = ShardAssignment(
            source=source,
            seed=config.seed,
            shuffle=config.shuffle,
            rank=ranks.rank,
            world_size=ranks.world_size,
            window_bytes=config.shuffle_bytes,
            counts=_counts_for(source, ranks.world_size, bool(config.steps_per_epoch)),
        )
        order = StreamedOrder(source=config.source, ranks=ranks, draws=draws, assignment=assignment)
        super().__init__(order, config)
        self.step_items = self.batch_size
        self._stretches = Stretches(assignment)
        self._restored: _Restored | None = None
        self._has_warned = False

    def queue(self, position: Position) -> TaskQueue:
        if position.total < self._stretches.resharding.offset:  # `set_epoch` has gone back.
            self._restored = None
            self._stretches.take_over(Resharding())
        return StreamedQueue(self, self._stretches, position, self._warn_once)

    def _warn_once(self, warning: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(warning, stacklevel=2)

    def _items(self) -> int:
        counts = self._assignment.counts or self._source._counts_at_hand()
        if counts is None:
            raise TypeError(
                "The length of this stream is not known. Call the source's count(), if it has "
                "one, or pass steps_per_epoch."
            )
        return -(-sum(counts) // self._assignment.world_size)

    def is_over(self, position: Position) -> bool:
        return bool((self.steps or self._assignment.counts) and super().is_over(position))

    def last_step_rows(self, last: Task | None) -> int | None:
        return last.rows % self.batch_size if last and self._assignment.world_size == 1 else None

    def setup(self) -> dict[str, Any]:
        source, shuffle = self._source, self._assignment.shuffle
        return {
            "data": source._state_summary(),
            "content": checked_fingerprint(source),
            "files": [],
            "interleave": min(source.shards_at_once(shuffle), source.count_shards()),
            "shuffle_bytes": self._assignment.window_bytes if shuffle else None,
        }

    def sharing(self) -> Sharing:
        ranks = self.order.ranks
        processes = ranks.processes if self.order.is_iterable and ranks.may_shard_itself else 1
        return Sharing(ranks.world_size, is_global=False, processes=processes)

    def bookmark(self, position: Position, last: Task | None, over: bool) -> Bookmark | None:
        if not self.steps:
            return None
        # The ranks may change again before anything is read, as when a process group is made.
        if self._restored and self._restored.total == position.total:
            return self._restored.bookmark
        number, records = self._stretches.find(position.total)
        share = [self._assignment.rank, self._assignment.world_size]
        bookmark = {"pass": number, "start": position.total - records, "share": share}
        if 0 < self._stretches.resharding.offset <= position.total:
            bookmark["handover"] = self._stretches.resharding.to_json()
        return bookmark

    def restore(self, position: Position, bookmark: Bookmark) -> None:
        if not self.steps:
            return
        assignment, stretches, offset = self._assignment, self._stretches, position.total
        rank, world_size = bookmark["share"]
        saved = bookmark.get("handover")
        resharding = Resharding.from_json(saved) if saved else Resharding()
        if offset and world_size != assignment.world_size:
            resharding = Routes(assignment, resharding, world_size).reshard(offset)
        stretches.take_over(resharding)
        self._restored = _Restored(offset, bookmark)
        # The rest spares reading all earlier passes again, just to learn their lengths.
        if world_size != assignment.world_size or not bookmark["pass"]:
            return
        if rank == assignment.rank:
            stretches.starts[bookmark["pass"]] = bookmark["start"]
        elif not self.order.is_iterable:
            reached = Routes(assignment, resharding, world_size).find(assignment.rank, offset)
            stretches.starts[reached.number] = offset - reached.done

    def can_change_ranks(self, position: Position) -> bool:
        return not (self.steps and position.total and self.order.is_iterable)
