"""A stream's epochs, and finding a position in them."""

import warnings
from typing import Any

import numpy as np

from ringload._collate._error_log import ErrorLog
from ringload._core._config import Config
from ringload._core._fingerprints import checked_fingerprint, digest_of
from ringload._core._graph import Expansion, Leaf, Node
from ringload._core._sharded import ShardedSource
from ringload._native.leaves import Array
from ringload._schedule._by_key import setup_of
from ringload._schedule._order import Draws
from ringload._schedule._protocol import Saved, Schedule, Sharing
from ringload._schedule._ranks import Ranks
from ringload._schedule._tasks import Bookmark, Position, Task, TaskQueue
from ringload._schedule.streamed._bookmarks import Bookmarks, Restored
from ringload._schedule.streamed._feed import Settings, Stream
from ringload._schedule.streamed._index_stream import IndexStream
from ringload._schedule.streamed._join_stream import JoinStream
from ringload._schedule.streamed._mix_stream import MixStream
from ringload._schedule.streamed._op_stream import OpStream
from ringload._schedule.streamed._order import StreamedOrder
from ringload._schedule.streamed._queue import Anchor, StreamedQueue
from ringload._schedule.streamed._shard_stream import ShardStream
from ringload._shards._readers import damage_of
from ringload._stats._clock import Clock

_SPARE_WINDOWS = 1.5  # A whole window is freed at once, and is soon needed again.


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
    """Positions count this rank's samples."""

    kind = "stream"
    state_version = 2

    def __init__(
        self, config: Config, ranks: Ranks, draws: Draws, clock: Clock, errors: ErrorLog
    ) -> None:
        graph, endless = config.graph, bool(config.steps_per_epoch)
        if ranks.world_size > 1 and not (endless or isinstance(graph.root, Leaf)):
            raise ValueError(
                f"With Filter, FlatMap, Pack or a Mix of streams, each of {ranks.world_size} ranks "
                "has an unknown length, so they would fall out of step. Pass steps_per_epoch."
            )
        self._settings = Settings(
            seed=config.seed,
            shuffle=config.shuffle,
            shuffle_bytes=config.shuffle_bytes,
            ranks=ranks,
            endless=endless,
            skips_bad_samples=config.on_error != "raise",
        )
        self._clock, self._errors = clock, errors
        self._streamed_share = sum(leaf.share for leaf in graph.leaves if leaf.stream is not None)
        self._shards: dict[int, ShardStream] = {}
        self._root = root = self._stream_of(graph.root)
        self._plain = root if isinstance(root, ShardStream) else None
        """The root, if it is a source by itself. Counts then say where every rank is."""
        only = (
            next(iter(self._shards.values()))
            if len(graph.leaves) == len(self._shards) == 1
            else None
        )
        order = StreamedOrder(
            graph=graph,
            ranks=ranks,
            draws=draws,
            shard_starts={
                leaf.number: s for leaf in graph.leaves if (s := self._starts(leaf)) is not None
            },
            readers=self._readers_of(only) if only else None,
        )
        super().__init__(order, config)
        self.step_items = self.batch_size
        self._process = ranks.process if order.is_iterable and ranks.may_shard_itself else 0
        self._bookmarks = Bookmarks(root, self._plain, self._settings, self._process)
        self._restored: Restored | None = None
        self._queue: StreamedQueue | None = None
        self._epoch_start: Anchor | None = None
        self._has_warned = False

    def __getstate__(self) -> dict[str, Any]:
        latest = self._queue.head_anchor() if self._queue else self._epoch_start
        return {**vars(self), "_queue": None, "_epoch_start": latest}

    def _stream_of(self, node: Node) -> Stream[Any]:
        settings = self._settings
        if isinstance(node, Expansion) and node.join:
            return JoinStream(node, self._stream_of(node.inner), settings, self._clock)
        if isinstance(node, Expansion):
            return OpStream(node, self._stream_of(node.inner), settings)
        if not isinstance(node, Leaf):
            return MixStream(node, [*map(self._stream_of, node.parts)], settings)
        if (source := node.stream) is None:
            return IndexStream(node, settings)
        stream = ShardStream(node, settings, node.share / self._streamed_share)
        stream.counts = _counts_for(source, settings.ranks.world_size, settings.endless)
        for shard, error in sorted(source._damage_in_counting.items()):
            failure = damage_of(error, source, node.number, shard)
            if excess := self._errors.enter_shard(failure, source.count_shards()):
                raise excess.exception()
        self._shards[node.number] = stream
        return stream

    def _starts(self, leaf: Leaf) -> Array | None:
        stream = self._shards.get(leaf.number)
        if stream and stream.counts is None and stream.source.count_shards() > 1:
            return None
        return np.cumsum([0, *(stream.counts or [] if stream else [])])

    @staticmethod
    def _readers_of(stream: ShardStream) -> int:
        return len(stream.assignment.readers(stream.start(0).stretches[0].cursor.plan))

    def _anchor_for(self, position: Position, *known: Anchor | None) -> Anchor:
        """The latest that is not beyond the position."""
        number = 0 if self.steps else position.epoch
        anchors = [
            anchor
            for anchor in (
                *known,
                self._queue and self._queue.head_anchor(),
                self._restored and self._restored.anchor,
                self._epoch_start,
            )
            if anchor and anchor.total <= position.total and (self.steps or anchor.epoch == number)
        ]
        if not anchors:
            return Anchor(position.epoch, 0, self._root.start(number))
        return max(anchors, key=lambda anchor: anchor.total)

    def queue(self, position: Position) -> TaskQueue:
        if self._restored and self._restored.is_undone_at(position, self._queue is not None):
            self._restored = self._queue = self._epoch_start = None  # `set_epoch` has left it.
        if self.steps and self.is_over(position):  # As after a resume with smaller batches.
            position = self.following(position, True)
        anchor = self._anchor_for(position)
        if self._plain and self._plain.counts and self.steps and anchor.total < position.total:
            state = self._plain.dealer.advanced(anchor.state, position.total - anchor.total)
            anchor = Anchor(position.epoch, position.total, state)
        self._epoch_start = anchor if self.steps else None
        spare_bytes = int(_SPARE_WINDOWS * self._settings.shuffle_bytes)
        # User code may act on being iterated, so it is not started on an epoch ahead of time.
        reads_on = not (self.steps or self.order.is_iterable)
        if any(getattr(leaf.stream, "_is_remote", False) for leaf in self.order.graph.leaves):
            reads_on &= position.epoch > 0
        self._queue = StreamedQueue(
            self, self._root, anchor, position, spare_bytes, self._errors, self._warn_once, reads_on
        )
        return self._queue

    def _warn_once(self, warning: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(warning, stacklevel=2)

    def _items(self) -> int:
        if self._plain is None:
            raise TypeError(
                "The length of this stream is not known, because of Filter, FlatMap, Pack or a "
                "Mix of streams. Pass steps_per_epoch."
            )
        counts = self._plain.counts or self._plain.source._counts_at_hand()
        if counts is None:
            raise TypeError(
                "The length of this stream is not known. Call the source's count(), if it has "
                "one, or pass steps_per_epoch."
            )
        return -(-sum(counts) // self.order.ranks.world_size)

    def is_over(self, position: Position) -> bool:
        is_known = self.steps or (self._plain and self._plain.counts)
        return bool(is_known and super().is_over(position))

    def last_step_rows(self, last: Task | None) -> int | None:
        return last.rows % self.batch_size if last and self.order.ranks.world_size == 1 else None

    def _setup_of(self, leaf: Leaf) -> dict[str, Any]:
        if (stream := self._shards.get(leaf.number)) is None:
            setup = setup_of(leaf.source)
            return {**setup, "names": setup["data"], "interleave": 0}
        return {
            "data": stream.source._state_summary(),
            "content": checked_fingerprint(stream.source),
            "names": stream.source._names_summary(),
            "interleave": stream.assignment.most_readers,
        }

    def setup(self) -> dict[str, Any]:
        parts, settings = [*map(self._setup_of, self.order.graph.leaves)], self._settings
        joined = {name: [part[name] for part in parts] for name in parts[0] if name != "files"}
        if len(parts) > 1:
            joined["content"] = [digest_of([ascii(joined["content"]).encode()])]
        return {
            "pipeline": None if self._plain else self._root.shape(),
            **{name: each if len(each) > 1 else each[0] for name, each in joined.items()},
            "files": [],
            "shuffle_bytes": settings.shuffle_bytes if settings.shuffle else None,
            "skips_damage": any(stream.source.skip_damaged for stream in self._shards.values()),
        }

    def sharing(self) -> Sharing:
        ranks = self.order.ranks
        processes = ranks.processes if self.order.is_iterable and ranks.may_shard_itself else 1
        return Sharing(ranks.world_size, is_global=False, processes=processes, hands_over=True)

    def bookmark(self, position: Position, last: Task | None, over: bool) -> Bookmark | None:
        restored, shared = self._restored, None
        if restored and not restored.is_undone_at(position, False):
            shared = restored.shared
        anchor = self._anchor_for(position, *(last.bookmark if last else ()))
        return self._bookmarks.write(anchor, shared)

    def resume(self, saved: Saved) -> Position:
        restored = self._bookmarks.read(saved)
        self._restored, self._queue, self._epoch_start = restored, None, None
        return restored.position
