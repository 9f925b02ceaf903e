"""What every kind of stream offers, and a feed that goes on through passes."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from ringload._collate._error_log import ErrorLog
from ringload._core._errors import Failure
from ringload._native.leaves import Array
from ringload._schedule._ranks import Ranks
from ringload._schedule.streamed._segments import Segment
from ringload._shards._block_pool import BlockPool

# The first is for samples whose size is not known. Saved states depend on both.
CHUNK_ROWS, MAX_CHUNK_ROWS = 64, 1024

State = TypeVar("State")
"""What a feed has left. It is made of named tuples, and never changes."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What all streams of a loader have in common."""

    seed: int
    shuffle: bool
    shuffle_bytes: int
    ranks: Ranks
    endless: bool
    """A feed goes on from pass to pass, as under `steps_per_epoch`. Otherwise it gives one."""
    skips_bad_samples: bool


class Context(NamedTuple):
    """What feeds work with. `warn` hears what a source has left out."""

    pool: BlockPool
    errors: ErrorLog
    warn: Callable[[str], None]


class Taken(NamedTuple):
    """Samples, and the blocks that are free once they and all earlier ones have been used."""

    segments: list[Segment]
    spent: list[int]


class Feed(Generic[State]):
    """A stream that is being read, in the trainer. It lives no longer than one worker pool."""

    ready = 0
    """How many samples can be taken now."""
    ended = False
    """None will follow those."""
    failure: Failure | None = None
    """Why it has ended early."""

    def pump(self, wanted: int) -> None:
        """Take in what has arrived, and ask for a little more than to have `wanted` ready."""
        raise NotImplementedError

    def take(self, count: int, into: Taken) -> None:
        """At most `ready`."""
        raise NotImplementedError

    def state(self) -> State:
        """Behind the last sample taken, whatever has been read ahead."""
        raise NotImplementedError

    def chunk_rows(self, most_bytes: int) -> int:
        """How many of the next samples are worth a request. It is asked only if some are ready.

        A leaf's are of one pass.
        """
        return CHUNK_ROWS

    def sizes(self) -> Array:
        """Of the samples that are ready, if the stream `has_sizes`. None of them is 0."""
        raise NotImplementedError

    def passes(self) -> list[int]:
        """For each leaf, the pass of the last sample taken."""
        raise NotImplementedError

    def close(self) -> list[int]:
        """The blocks that it still has, to be freed like spent ones."""
        return []


class Stream(Generic[State]):
    """The order of one node of the graph, for this rank. It pickles with the schedule."""

    has_sizes = False
    """Its samples are joined rows, each with a size such as its number of tokens."""

    def start(self, pass_number: int) -> State:
        raise NotImplementedError

    def open(self, state: State, context: Context) -> Feed[State]:
        """The state may be another rank's."""
        raise NotImplementedError

    def load(self, saved: Any) -> State:
        """From `record_to_json` of a state."""
        raise NotImplementedError

    def take_over(self, states: Sequence[State]) -> State:
        """This rank's share of what is left in the states of all former ranks' endless feeds."""
        raise NotImplementedError

    def shape(self) -> str:
        """What a saved state must agree on, beside the data."""
        raise NotImplementedError


class Passes:
    """The feeds of pass `number`, from `state`, and of the next ones, which are read ahead."""

    def __init__(
        self, stream: Stream[Any], number: int, state: Any, context: Context, reads_on: bool
    ) -> None:
        self.number, self._stream, self._context = number, stream, context
        self._reads_on = reads_on
        self.feeds = deque([stream.open(state, context)])
        self._is_fresh = state == stream.start(number)
        self._first_state = self.feeds[0].state()

    @property
    def ready(self) -> int:
        return sum(feed.ready for feed in self.feeds)

    @property
    def has_run_dry(self) -> bool:
        """Whether the last feed is of a whole pass without a sample."""
        last = self.feeds[-1]
        is_untouched = self._is_fresh and last.state() == self._first_state
        return last.ended and not last.ready and is_untouched

    def pump(self, wanted: int) -> None:
        for feed in self.feeds:
            feed.pump(wanted)
            wanted -= feed.ready
        while self._reads_on and feed.ended and (wanted > 0 or len(self.feeds) == 1):
            if feed.failure or self.has_run_dry:
                break
            feed = self._open_next()
            feed.pump(wanted)
            wanted -= feed.ready

    def _open_next(self) -> Feed[Any]:
        feed = self._stream.open(self._stream.start(self.number + len(self.feeds)), self._context)
        self._is_fresh, self._first_state = True, feed.state()
        self.feeds.append(feed)
        return feed

    def advance(self) -> list[int]:
        """Go to the next pass. Returns the blocks of this one."""
        if len(self.feeds) == 1:
            self._open_next()
        self.number += 1
        return self.feeds.popleft().close()

    def close(self) -> list[int]:
        return [block for feed in self.feeds for block in feed.close()]
