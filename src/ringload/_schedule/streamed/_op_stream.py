"""The stream of an expansion: what its ops make of the stream below it.

That stream is cut into *chunks*, which any worker runs. A chunk's samples and draws depend on its
number alone. The outputs are taken in *groups*: those of one chunk or, where they are few or
are to be shuffled, of several.
A state names the group that is partly taken, so only that is made again.
"""

import logging
import sys
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from ringload._core._errors import Failure, RingloadError
from ringload._core._graph import Expansion, leaves_of
from ringload._core._op import name_of
from ringload._core._plain_json import record_from_json
from ringload._core._seeding import SeedUse
from ringload._native.leaves import Array
from ringload._native.rows import KEY_TAG_SHIFT, mix
from ringload._schedule._order import MAX_SUBSTITUTES, shuffled_range
from ringload._schedule.streamed._chunks import (
    Chunk,
    ChunkRequest,
    Forming,
    Group,
    Made,
    OpState,
    Partial,
)
from ringload._schedule.streamed._feed import Context, Feed, Settings, Stream, Taken
from ringload._schedule.streamed._segments import OutputPart, Segments
from ringload._shards._records import TRACE_RECORD, TRACE_SHARD
from ringload._shards._summary import KEY_BITS, Remarks, Summary, labels_of, remarks_of

# Saved states depend on these. Chunks start small, so that little data keeps all workers busy.
_CHUNKS_OF_A_SIZE, _MAX_DOUBLINGS, _CHUNK_BYTES = 8, 16, 1 << 20
_MULTIPLIED_ROWS = 16  # The most in a chunk whose ops may multiply them.
_GROUP_INPUTS, _GROUPS_IN_WINDOW = 1024, 4
_UNSHUFFLED_OUTPUTS = 32  # So that a bad one has substitutes.
_KEY_SHIFT = 11  # What is left of a key is exact as a float, for other readers of JSON.

_MAX_PENDING = 256
# When to give up on ops that keep nothing, and when to say that they may.
_DRY_INPUTS, _DRY_PASSES, _DRY_ITERABLE_INPUTS, _DRY_LOGGED = 1000, 100, 2_000_000, 100_000


class OpStream(Stream[OpState]):
    advice = "Check the function on a sample that it should keep."
    """For ops that keep nothing."""

    def __init__(self, node: Expansion, inner: Stream[Any], settings: Settings) -> None:
        self.node, self.inner, self.settings = node, inner, settings
        leaves = leaves_of(node)
        self.leaves = len(leaves)
        self.leaf = leaves[0].number if len(leaves) == 1 else None
        self.may_never_end = any(leaf.is_iterable for leaf in leaves)
        self.multiplies = not all(op._only_drops for op in node.changers)
        self.names = " and ".join(map(name_of, node.changers))

    def _key(self, salt: int) -> int:
        seed, process = self.settings.seed, self.settings.ranks.process
        return mix(seed, SeedUse.CHUNKS, self.node.number, process, salt) >> _KEY_SHIFT

    def start(self, pass_number: int) -> OpState:
        return OpState((), self.inner.start(pass_number), self._key(pass_number), 0)

    def open(self, state: OpState, context: Context) -> Feed[OpState]:
        return OpFeed(self, state, context)

    def load(self, saved: Any) -> OpState:
        state, load = record_from_json(OpState, saved), self.inner.load
        partials = tuple(each._replace(inner=load(each.inner)) for each in state.partials)
        return state._replace(partials=partials, inner=load(state.inner))

    def take_over(self, states: Sequence[OpState]) -> OpState:
        partials = self._share_of([partial for state in states for partial in state.partials])
        inner = self.inner.take_over([state.inner for state in states])
        key = self._key(mix(states[0].key, states[0].chunk))
        return OpState(tuple(partials), inner, key, 0)

    def _share_of(self, partials: list[Partial]) -> list[Partial]:
        return partials[self.settings.ranks.rank :: self.settings.ranks.world_size]

    def shape(self) -> str:
        return f"{'FlatMap' if self.multiplies else 'Filter'}({self.inner.shape()})"


class OpFeed(Feed[OpState]):
    """Each output is a sample. A subclass may make others of a group's outputs."""

    _chunk_bytes = _CHUNK_BYTES
    _substitutes_behind = MAX_SUBSTITUTES

    def __init__(self, stream: OpStream, state: OpState, context: Context) -> None:
        self._stream, self._context, self._pool = stream, context, context.pool
        self._shuffles = self._needs_whole_group = stream.multiplies and stream.settings.shuffle
        self._state = self._unsent = state
        self._inner: Feed[Any] | None = None
        self._sent_of_partial = 0
        self._pending: deque[Chunk] = deque()
        self._forming = Forming()
        self._groups: deque[Group] = deque()
        self._inputs = self._chunks = self._group_size = self._dry_inputs = 0
        self._samples = 0.0
        self._rows = 1  # Of the latest chunk.
        self._passes = [sys.maxsize] * stream.leaves  # No pass has been begun.
        self._dry_since: list[int] | None = None
        self._is_fresh = not (state.partials or state.chunk)

    def pump(self, wanted: int) -> None:
        while self._pending and (summary := self._pending[0].sent.summary) and not self.ended:
            self._accept(self._pending.popleft(), summary)
        if self.ended:
            return
        inner = self._send(self._shortfall(wanted))
        if inner.ended and not (inner.ready or self._pending):
            self._form_group()
            self.ended, self.failure = True, self.failure or inner.failure
            if self._is_fresh and self._inputs and not (self._samples or self.failure):
                self._give_up("")
            if not self.failure:
                self._end()

    def _end(self) -> None:
        """The last group has been formed."""

    def _shortfall(self, wanted: int) -> int:
        """How many chunks to have under way."""
        workers, share = self._pool.workers, self._stream.node.share
        slack = max(round(2 * workers * share), 1) + 1
        missing = wanted + self._group_size * self._needs_whole_group - self.ready
        missing -= int(self._forming.samples)
        each = self._rows * (self._samples + 1) / (self._inputs + 1)
        in_window = int(self._stream.settings.shuffle_bytes * share) // (4 * _CHUNK_BYTES)
        most = slack + min(self._chunks, max(in_window, 2), _MAX_PENDING)
        chunks = min(slack + int(missing / each), most)
        return max(chunks, slack) if self.ready < wanted else chunks

    def _send(self, chunks: int) -> Feed[Any]:
        """Returns the feed below."""
        while True:
            unsent = self._unsent
            partial = unsent.partials[0] if unsent.partials else None
            if self._inner is None:
                self._inner = self._stream.inner.open((partial or unsent).inner, self._context)
            inner = self._inner
            inner.pump(self._rows * (max(chunks - len(self._pending), 0) * (not partial) + 2))
            if not self._cut(inner, partial, chunks):
                return inner

    def _cut(self, inner: Feed[Any], partial: Partial | None, chunks: int) -> bool:
        """Send the chunks that can be sent. True if a partial's last was among them."""
        while inner.ready and len(self._pending) < chunks and self._pool.has_room():
            unsent = self._unsent
            number = partial.chunk + self._sent_of_partial if partial else unsent.chunk
            rows = 1 << min(number // _CHUNKS_OF_A_SIZE, _MAX_DOUBLINGS)
            rows = min(rows, inner.chunk_rows(self._chunk_bytes))
            self._rows = rows = min(rows, _MULTIPLIED_ROWS) if self._stream.multiplies else rows
            if inner.ready < rows and not inner.ended:
                break
            group = partial or Partial(unsent.inner, unsent.key, number, 0, 0)
            taken, rows = Taken([], []), min(rows, inner.ready)
            inner.take(rows, taken)
            key, segments = mix(group.key, number), Segments(taken.segments)
            sent = self._pool.send(
                ChunkRequest(self._stream.node.number, key, segments), None, True
            )
            self._sent_of_partial += bool(partial)
            is_last = bool(partial and self._sent_of_partial == partial.chunks)
            if not partial:
                self._unsent = OpState((), inner.state(), unsent.key, number + 1)
            elif is_last:
                rest, self._sent_of_partial = unsent.partials[1:], 0
                self._unsent = unsent._replace(partials=rest, joined=unsent.joined and bool(rest))
                if rest or not unsent.joined:
                    taken.spent.extend(inner.close())
                    self._inner = None
            self._pending.append(
                Chunk(sent, rows, group, self._unsent, taken.spent, inner.passes())
            )
            if is_last:
                return True
        return False

    def _accept(self, chunk: Chunk, summary: Summary) -> None:
        self._pool.free(chunk.spent)
        earlier = self._forming.made
        if earlier and len(chunk.passes) == 1 and chunk.passes != earlier[0].chunk.passes:
            self._form_group()  # A pass is finished before the next begins.
        remarks = remarks_of(self._pool.ring, summary)
        self._forming.add(made := Made(chunk, summary, remarks, self._samples_in(summary, remarks)))
        self._chunks += 1
        self._inputs += chunk.inputs
        if failure := self.failure or remarks.failure:
            self.ended, self.failure = True, failure
            return
        self._samples += made.samples
        resumed = chunk.group.chunks
        is_complete = len(self._forming.made) == resumed if resumed else self._is_complete()
        if is_complete:
            self._form_group()
        if not self._is_dry(made):
            self._dry_inputs, self._dry_since = 0, None
        elif not self.failure:
            self._note_dry(chunk)

    def _samples_in(self, summary: Summary, remarks: Remarks) -> float:
        return summary.records

    def _is_dry(self, made: Made) -> bool:
        return made.samples <= len(made.remarks.bad) * self._stream.settings.skips_bad_samples

    def _is_complete(self) -> bool:
        forming = self._forming
        is_enough = forming.outputs >= _UNSHUFFLED_OUTPUTS and not self._shuffles
        return is_enough or forming.inputs >= _GROUP_INPUTS or self._fills_its_share()

    def _fills_its_share(self) -> bool:
        limit = self._stream.settings.shuffle_bytes * self._stream.node.share
        return self._forming.nbytes * _GROUPS_IN_WINDOW >= limit

    def _form_group(self) -> None:
        made, self._forming = self._forming.made, Forming()
        if not made:
            return
        if group := self._deliverable(made, made[0].chunk.group._replace(chunks=len(made))):
            self._groups.append(group)
            self._group_size = len(group.places) - group.taken
            self.ready += self._group_size

    def _deliverable(self, made: list[Made], partial: Partial) -> Group | None:
        """None if nothing of it is left to deliver. It sees to the chunks' blocks either way."""
        blocks, last = [each.summary.block for each in made], made[-1].chunk
        outputs = np.empty((sum(each.summary.records for each in made), 3), np.int64)
        start = 0
        bad: dict[int, Failure] = {}
        for _, summary, remarks, _ in made:
            rows = outputs[start : start + summary.records]
            rows[:, 0] = self._keys_of(summary)
            rows[:, 1:] = labels_of(self._pool.ring, summary)[:, TRACE_SHARD : TRACE_RECORD + 1]
            bad.update((start + n, failure) for n, failure in remarks.bad)
            start += summary.records
        order, places = self._order_of(partial, len(outputs)), np.arange(len(outputs))
        # An outer expansion's chunks must not depend on `on_error`, so it gets the bad ones too.
        if self._stream.settings.skips_bad_samples and not self._stream.node.feeds_chunks:
            failures = []
            if failed := [n for n, failure in bad.items() if failure.is_the_samples_fault]:
                is_bad = np.isin(order, failed)
                failures = [bad[n] for n in order[is_bad & (places >= partial.taken)].tolist()]
                order, places = order[~is_bad], places[~is_bad]
            if excess := self._log(failures, made):
                self.ended, self.failure = True, excess
        taken = int(places.searchsorted(partial.taken))  # Those stay, as substitutes.
        if taken == len(places) or self.failure:
            self._pool.free(blocks)
            return None
        return Group(partial, last.rest, outputs[order], places, blocks, last.passes, taken)

    def _keys_of(self, summary: Summary) -> Array:
        first = self._stream.node.number << KEY_TAG_SHIFT | summary.block << KEY_BITS
        return np.arange(first, first + summary.records)

    def _order_of(self, partial: Partial, outputs: int) -> Array:
        if not (self._shuffles and outputs):
            return np.arange(outputs)
        key = mix(partial.key, partial.chunk, SeedUse.WINDOWS)
        return shuffled_range(key, outputs)

    def _log(self, failures: list[Failure], made: list[Made]) -> Failure | None:
        """A group's bad samples. Returns why the run must end."""
        inputs = sum(each.chunk.inputs for each in made)
        outputs = sum(each.summary.records for each in made)
        return self._context.errors.enter_chunk(failures, max(inputs, outputs))

    def _note_dry(self, chunk: Chunk) -> None:
        """A rank that has been through as many passes as there are ranks has met all the data."""
        stream, before = self._stream, self._dry_inputs
        self._dry_inputs += chunk.inputs
        self._dry_since = [*map(min, self._dry_since or chunk.passes, chunk.passes)]
        passes = min(now - then for now, then in zip(chunk.passes, self._dry_since, strict=True))
        passes -= stream.settings.ranks.world_size
        if passes > _DRY_PASSES or (passes > 0 and self._dry_inputs >= _DRY_INPUTS):
            self._give_up("")
        elif stream.may_never_end and self._dry_inputs >= _DRY_ITERABLE_INPUTS:
            self._give_up(" If that is meant, filter inside the iterable.")
        elif before < _DRY_LOGGED <= self._dry_inputs and not self._samples:
            logging.getLogger("ringload").warning(
                "%s has kept none of the first %s samples.", stream.names, f"{self._dry_inputs:,}"
            )

    def _give_up(self, remedy: str) -> None:
        message = (
            f"{self._stream.names} has kept none of the last {self._dry_inputs:,} samples, so no "
            f"batch can be made. {self._stream.advice}{remedy}"
        )
        self.ended, self.failure = True, Failure(message, "read", kind=RingloadError)

    def take(self, count: int, into: Taken) -> None:
        self.ready -= count
        while count:
            group = self._groups[0]
            length = min(count, len(group.places) - group.taken)
            low = max(group.taken - self._substitutes_behind, 0)
            outputs = group.outputs[low : group.taken + length + MAX_SUBSTITUTES]
            into.segments.append(OutputPart(self._stream.leaf, outputs, group.taken - low, length))
            group.taken += length
            count -= length
            self._state, self._passes = group.state(), group.passes
            if group.taken == len(group.places):
                into.spent.extend(self._groups.popleft().blocks)

    def state(self) -> OpState:
        return self._state

    def passes(self) -> list[int]:
        return self._passes

    def close(self) -> list[int]:
        blocks = [block for group in self._groups for block in group.blocks]
        blocks += [each.summary.block for each in self._forming.made]
        blocks += [block for chunk in self._pending for block in (chunk.sent.block, *chunk.spent)]
        return self._pool.hold(blocks + (self._inner.close() if self._inner else []))
