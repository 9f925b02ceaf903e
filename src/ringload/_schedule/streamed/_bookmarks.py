"""A stream's part of a saved state, and finding this rank's place from the states of any ranks.

A bookmark of version 2 has these keys.

    share       the rank, the world size, and the process if an iterable may have sharded itself
    total       this rank's samples up to `stream`; any more up to the position are read and dropped
    stream      `record_to_json` of the root's state, or None at the start
    handover    the latest change of ranks, as a `Shared`, or None
    counts      a digest of the shards' counts, if the order depends on them

Version 1 has none unless epochs carry on. Then it has `share`, without the process, and
says that pass number `pass` starts after `start` samples.
"""

import logging
from typing import Any, NamedTuple

from ringload._core._errors import StateError
from ringload._core._fingerprints import digest_of
from ringload._core._plain_json import record_from_json, record_to_json
from ringload._schedule._protocol import START_OVER, Saved
from ringload._schedule._tasks import Bookmark, Position
from ringload._schedule.streamed._cursors import ShardState
from ringload._schedule.streamed._feed import Settings, Stream
from ringload._schedule.streamed._handover import Handover
from ringload._schedule.streamed._queue import Anchor
from ringload._schedule.streamed._shard_stream import ShardStream

_PASS_ALL = "save the state of every rank, and pass the list of all of them to load_state_dict"


class Shared(NamedTuple):
    """The ranks changed after `total` samples. `handover` is None if no rank knows all of it."""

    total: int
    handover: Handover | None


class Restored(NamedTuple):
    position: Position
    anchor: Anchor | None
    shared: Shared | None
    endless: bool

    def is_undone_at(self, position: Position, has_begun: bool) -> bool:
        """Whether the position lies before the change of ranks, or in an epoch without it."""
        if not self.endless:
            again = has_begun and not position.taken
            if again or position.epoch != self.position.epoch:
                return True
        return self.shared is not None and position.total < self.shared.total


class Bookmarks:
    """`plain` is the `root`, if that is a sharded source by itself."""

    def __init__(
        self, root: Stream[Any], plain: ShardStream | None, settings: Settings, process: int
    ) -> None:
        self._root, self._plain, self._endless = root, plain, settings.endless
        self._rank, self._world_size = settings.ranks.rank, settings.ranks.world_size
        self._share = [self._rank, self._world_size, process]

    def write(self, anchor: Anchor, shared: Shared | None) -> Bookmark:
        by_counts = self._plain and not self._endless and (self._world_size > 1 or shared)
        return {
            "share": list(self._share),
            "total": anchor.total,
            "stream": record_to_json(anchor.state),
            "handover": record_to_json(shared),
            "counts": self._counts_digest() if by_counts else None,
        }

    def _counts_digest(self) -> str:
        assert self._plain
        return digest_of([ascii(self._plain.assignment.counts()).encode()])

    def read(self, saved: Saved) -> Restored:
        position = saved.position
        marks = [self._of_version_2(mark, saved) for mark in saved.bookmarks]
        if marks[0]["counts"] and not saved.ended and marks[0]["counts"] != self._counts_digest():
            raise StateError(
                "The shards have other numbers of records than when the state was saved, and the "
                f"ranks' shares of this epoch depend on those. Restore the files. {START_OVER}"
            )
        by_share = {tuple(mark["share"]): mark for mark in marks}
        if (own := by_share.get(tuple(self._share))) is not None:
            return Restored(position, self._anchor(own, position), self._shared(own), self._endless)
        is_at_start = not position.total and not any(mark["handover"] for mark in marks)
        if is_at_start or (saved.ended and not self._endless):
            return Restored(position, None, None, self._endless)
        by_rank = {mark["share"][0]: mark for mark in marks}
        if saved.world_size != self._world_size and len(by_rank) == saved.world_size:
            everyone = [by_rank[rank] for rank in range(saved.world_size)]
            if all(mark["total"] == position.total for mark in everyone):
                return self._take_over(saved, [self._root.load(m["stream"]) for m in everyone])
        return self._from_counts(saved, marks[0], sorted(by_rank))

    def _anchor(self, mark: Bookmark, position: Position) -> Anchor | None:
        if not 0 <= mark["total"] <= position.total:
            raise ValueError(mark["total"])
        state = None if mark["stream"] is None else self._root.load(mark["stream"])
        return None if state is None else Anchor(position.epoch, mark["total"], state)

    @staticmethod
    def _shared(mark: Bookmark) -> Shared | None:
        return record_from_json(Shared, mark["handover"]) if mark["handover"] else None

    def _take_over(self, saved: Saved, states: list[Any]) -> Restored:
        """From the places of all former ranks."""
        if self._plain is None or len(states) > 1:
            return self._changed(saved.position, self._root.take_over(states), None)
        # Any one of the new ranks' states is then to serve them all, as the one of before does.
        is_between = saved.ended or not saved.position.taken
        even = not self._endless or (is_between and not self._plain.source._is_iterable)
        return self._dealt(saved.position, self._plain.dealer.collect(states, even))

    def _dealt(self, position: Position, handover: Handover) -> Restored:
        assert self._plain
        state = self._plain.dealer.share(handover, self._rank, self._world_size)
        return self._changed(position, state, handover)

    def _changed(self, position: Position, state: Any, handover: Handover | None) -> Restored:
        if not self._endless:  # The position says how much of the epoch is left.
            assert self._plain
            whole = -(-sum(self._plain.assignment.counts()) // self._world_size)
            position = position._replace(taken=max(whole - state.owed, 0))
        anchor = Anchor(position.epoch, position.total, state)
        return Restored(position, anchor, Shared(position.total, handover), self._endless)

    def _from_counts(self, saved: Saved, mark: Bookmark, ranks: list[int]) -> Restored:
        """Without the places that are needed, they are found from the start of the run or epoch."""
        plain, position, shared = self._plain, saved.position, self._shared(mark)
        is_same = saved.world_size == self._world_size
        if plain is None or (shared and shared.handover is None):
            raise self._refusal(saved, ranks, "Each rank's place is known only to itself")
        if self._endless and plain.source._is_iterable and not is_same:
            raise self._refusal(saved, ranks, "The ranks stop inside an iterable")
        if position.taken and not saved.ended and saved.version > 1:
            logging.getLogger("ringload").warning(
                "This state is rank %d's, so the shards are read again to find the places of other "
                "ranks. To spare that, %s.",
                ranks[0],
                _PASS_ALL,
            )
        first = shared.total if shared else 0

        def start_of(rank: int) -> ShardState:
            if shared and shared.handover:
                return plain.dealer.share(shared.handover, rank, saved.world_size)
            return plain.start_of(0 if self._endless else position.epoch, rank, saved.world_size)

        def reached(rank: int) -> ShardState:
            return plain.dealer.advanced(start_of(rank), position.total - first)

        if not is_same:
            states = [*map(reached, range(saved.world_size))]
            return self._dealt(position, plain.dealer.collect(states, even=True))
        anchor = Anchor(position.epoch, first, start_of(self._rank))
        if self._endless and not plain.source._is_iterable:
            anchor = Anchor(position.epoch, position.total, reached(self._rank))
        return Restored(position, anchor, shared, self._endless)

    def _refusal(self, saved: Saved, ranks: list[int], reason: str) -> StateError:
        then, now, position = saved.world_size, self._world_size, saved.position
        whose = f"rank {ranks[0]}" if len(ranks) == 1 else f"only {len(ranks)}"
        if then == now:
            return StateError(
                f"The state is from {whose} of {then} ranks, or from another process, and this is "
                f"rank {self._rank}. {reason}. Give each rank its own state, or {_PASS_ALL}."
            )
        if len(ranks) == then:
            return StateError(
                f"The states are from {then} ranks, and there are now {now}. They were taken "
                "after set_epoch had skipped ahead, or by an earlier ringload. Resume on "
                f"{then} ranks, and save them again after a batch."
            )
        return StateError(
            f"The state is from {whose} of {then} ranks, and there are now {now}. {reason}. "
            f"Resume on {then} ranks. Or call set_epoch({position.epoch + bool(position.taken)}) "
            "instead, if some samples may be repeated and others missed in this pass. To change "
            f"the ranks without that, {_PASS_ALL}."
        )

    def _of_version_2(self, mark: Bookmark | None, saved: Saved) -> Bookmark:
        if saved.version > 1:
            if not isinstance(mark, dict):
                raise ValueError(mark)
            return mark
        assert self._plain  # The setup has been compared.
        if not self._endless:  # It served every rank, which read its epoch again.
            share = [self._rank, saved.world_size, self._share[2]]
            return {"share": share, "total": 0, "stream": None, "handover": None, "counts": None}
        if mark is None or "handover" in mark:
            raise ValueError(mark)
        rank, world_size = mark["share"]
        state = self._plain.start_of(int(mark["pass"]), rank, world_size)
        return {
            "share": [rank, world_size, self._share[2]],
            "total": mark["start"],
            "stream": record_to_json(state),
            "handover": None,
            "counts": None,
        }
