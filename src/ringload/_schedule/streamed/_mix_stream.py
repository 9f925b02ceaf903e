"""A mix of which some part is a stream."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ringload._core._errors import Failure, RingloadError
from ringload._core._graph import Mixture
from ringload._core._plain_json import record_from_json
from ringload._native.leaves import Array
from ringload._schedule.streamed._feed import Context, Feed, Passes, Settings, Stream, Taken
from ringload._schedule.streamed._mix_turns import MixTurns, SizedTurns
from ringload._schedule.streamed._segments import MixedPart, Segments

EMPTY_PART = (
    "A part of a Mix has no samples. Leave it out, or give it the weight 0. If it has too few "
    'tokens for one row of Pack, pass mode="fit" or steps_per_epoch.'
)


class MixState(NamedTuple):
    """At `position` of the pattern. Part i has started again `repeats[i]` times in this pass.

    If the weights are shares of the samples' sizes, those of part i add up to `served[i]` so far.
    """

    pass_number: int
    position: int
    repeats: tuple[int, ...]
    parts: tuple[Any, ...]
    served: tuple[int, ...] = ()


class MixStream(Stream[MixState]):
    def __init__(self, mixture: Mixture, parts: list[Stream[Any]], settings: Settings) -> None:
        self.pattern, self.parts = mixture.pattern, parts
        self.until_all = mixture.until_all and not settings.endless
        self.has_sizes = all(part.has_sizes for part in parts)

    def start(self, pass_number: int) -> MixState:
        parts = tuple(part.start(pass_number) for part in self.parts)
        zeros = (0,) * len(parts)
        return MixState(pass_number, 0, zeros, parts, zeros * self.has_sizes)

    def open(self, state: MixState, context: Context) -> Feed[MixState]:
        return _MixFeed(self, state, context)

    def load(self, saved: Any) -> MixState:
        state = record_from_json(MixState, saved)
        parts = (part.load(each) for part, each in zip(self.parts, state.parts, strict=True))
        return state._replace(parts=tuple(parts))

    def take_over(self, states: Sequence[MixState]) -> MixState:
        parts = (
            part.take_over([state.parts[number] for state in states])
            for number, part in enumerate(self.parts)
        )
        return states[0]._replace(parts=tuple(parts))

    def shape(self) -> str:
        return self.pattern.described((part.shape() for part in self.parts), self.until_all)


class _MixFeed(Feed[MixState]):
    def __init__(self, stream: MixStream, state: MixState, context: Context) -> None:
        self._until_all, self._pass_number = stream.until_all, state.pass_number
        self._parts = [
            Passes(part, state.pass_number + repeats, saved, context, stream.until_all)
            for part, repeats, saved in zip(stream.parts, state.repeats, state.parts, strict=True)
        ]
        self._turns = (
            SizedTurns(stream.pattern, state.position, state.served, self._parts)
            if stream.has_sizes
            else MixTurns(stream.pattern, state.position)
        )

    def pump(self, wanted: int) -> None:
        if self.ended:
            return
        turns, parts = self._turns, self._parts
        for number, part in enumerate(parts):
            part.pump(turns.wanted_of(number, wanted))
        turns.update()
        limits = [turns.reach(number, part.ready + 1) - 1 for number, part in enumerate(parts)]
        limit = min(limits)
        short = parts[limits.index(limit)]  # The first that cannot fill its position.
        last = short.feeds[-1]
        if self._until_all:
            unseen = [n for n, part in enumerate(parts) if part.number == self._pass_number]
            end = max([0, *(turns.reach(n, parts[n].feeds[0].ready) for n in unseen)])
            firsts = [parts[number].feeds[0] for number in unseen]
            self.ended = end <= limit and all(feed.ended for feed in firsts)
            if self.ended:
                self.failure = next((feed.failure for feed in firsts if feed.failure), None)
            if self.ended or end < limit:  # Beyond `end`, the epoch is not yet known to go on.
                self.ready = end
                return
        self.ready = limit
        if last.ended and (last.failure or short.has_run_dry or not self._until_all):
            empty = Failure(EMPTY_PART, "read", kind=RingloadError) if short.has_run_dry else None
            self.ended, self.failure = True, last.failure or empty

    def take(self, count: int, into: Taken) -> None:
        places, segments = [], []
        for number, where in self._turns.take(count):
            part, taken, wanted = self._parts[number], Taken([], into.spent), len(where)
            while wanted > (feed := part.feeds[0]).ready:
                wanted -= feed.ready
                feed.take(feed.ready, taken)
                into.spent.extend(part.advance())
            feed.take(wanted, taken)
            places.append(where)
            segments.append(Segments(taken.segments))
        into.segments.append(MixedPart(count, places, segments))
        self.ready -= count

    def sizes(self) -> Array:
        return self._turns.sizes(self.ready)

    def state(self) -> MixState:
        repeats = tuple(part.number - self._pass_number for part in self._parts)
        parts = tuple(part.feeds[0].state() for part in self._parts)
        return MixState(self._pass_number, self._turns.position, repeats, parts, self._turns.served)

    def passes(self) -> list[int]:
        return [number for part in self._parts for number in part.feeds[0].passes()]

    def close(self) -> list[int]:
        return [block for part in self._parts for block in part.close()]
