"""The stream of an expansion that ends in a `JoinOp`: rows, which are cut from its outputs.

The op lays out each group's outputs. Those layouts follow each other, and a row is the next
`length` of them, so it may start in one group and end in a later one. A partial's `taken` is a
place in its group's layout. To shuffle, the rows that lie wholly inside a group change places.
"""

import logging
from typing import Any

import numpy as np

from ringload._core._graph import Expansion
from ringload._core._join_op import GAP
from ringload._core._op import name_of
from ringload._core._seeding import SeedUse
from ringload._native.leaves import Array
from ringload._native.rows import KEY_TAG_SHIFT, mix
from ringload._schedule._order import shuffled_range
from ringload._schedule.streamed._chunks import Group, Made, OpState, Partial
from ringload._schedule.streamed._feed import Context, Feed, Settings, Stream, Taken
from ringload._schedule.streamed._op_stream import OpFeed, OpStream
from ringload._schedule.streamed._shares import evenly
from ringload._shards._pieces import PIECE_BYTES
from ringload._shards._records import TRACE_RECORD, TRACE_SHARD, TRACE_VARIANT, TRACE_WORDS
from ringload._shards._summary import KEY_BITS, Remarks, Summary, labels_of
from ringload._stats._clock import Clock
from ringload._stats._counters import JoinCount

# Saved states depend on these. The ops before a join are slow for their bytes, and a worker makes
# no row while it runs a chunk.
_CHUNK_BYTES = 128 << 10
_SHUFFLED_OUTPUTS, _MAX_CHUNKS = 128, 512

# The columns of a table of pieces. The trace of the piece's sample follows.
KEY, START, STOP, TRACE = range(4)


class JoinStream(OpStream):
    has_sizes = True
    advice = "Check that the samples are not empty, and that any filter keeps some."

    def __init__(
        self, node: Expansion, inner: Stream[Any], settings: Settings, clock: Clock
    ) -> None:
        super().__init__(node, inner, settings)
        assert node.join
        self.op, self._clock = node.join, clock
        self.multiplies = not all(op._only_drops for op in node.changers[:-1])
        self.name = f"{node.place}: {name_of(self.op)}" if node.place else name_of(self.op)

    def counts(self) -> JoinCount:
        return self._clock.joins.setdefault(self.node.number, JoinCount(self.name))

    def open(self, state: OpState, context: Context) -> Feed[OpState]:
        return _JoinFeed(self, state, context)

    def _share_of(self, partials: list[Partial]) -> list[Partial]:
        """By rows, since a group may be all that is left of a small data set."""
        length, ranks, mine = self.op.length, self.settings.ranks, []
        rows = [-((each.taken - each.stop) // length) for each in partials]
        for at, part in evenly(rows, ranks.rank, ranks.world_size):
            start, stop = (partials[at].taken + row * length for row in (part.start, part.stop))
            mine.append(partials[at]._replace(taken=start, stop=min(stop, partials[at].stop)))
        return mine

    def shape(self) -> str:
        inner = super().shape() if len(self.node.changers) > 1 else self.inner.shape()
        return f"{name_of(self.op)} of {inner}"


def _ends(pieces: Array) -> Array:
    ends: Array = (pieces[:, STOP] - pieces[:, START]).cumsum()
    return ends


def _size_of(pieces: Array) -> int:
    return int((pieces[:, STOP] - pieces[:, START]).sum())


def _cut(pieces: Array, first: int, step: int) -> tuple[Array, Array]:
    """The pieces, cut at place `first` and after each further `step`; and where each then ends."""
    before = _ends(pieces)
    places = np.arange(first or step, before[-1] if len(before) else 0, step)
    ends = np.union1d(before, places)
    whole = before.searchsorted(ends)
    parts = pieces[whole]
    parts[:, STOP] -= before[whole] - ends
    parts[:, START] = parts[:, STOP] - np.diff(ends, prepend=0)
    return parts, ends


def _shuffled(pieces: Array, partial: Partial, length: int) -> Array:
    """Only whole rows move. The group's head and its tail belong to the rows around it."""
    pieces, ends = _cut(pieces, partial.head, length)
    if (rows := (partial.size - partial.head) // length) < 2:
        return pieces
    key = mix(partial.key, partial.chunk, SeedUse.JOINED_ROWS)
    places = np.concatenate([[-1], shuffled_range(key, rows), [rows]])
    order: Array = places[(ends - 1 - partial.head) // length + 1].argsort(kind="stable")
    return pieces[order]


class _JoinFeed(OpFeed):
    _stream: JoinStream

    _chunk_bytes = _CHUNK_BYTES
    _substitutes_behind = 0  # A resume does not make those rows again.

    def __init__(self, stream: JoinStream, state: OpState, context: Context) -> None:
        super().__init__(stream, state, context)
        self._length, self._rows_at_once = stream.op.length, stream.op.rows_at_once()
        self._needs_whole_group = bool(stream.settings.shuffle or self._rows_at_once)
        self._carry: list[Array] = []
        """The pieces that have not filled a row yet."""
        self._carry_size = 0
        self._carry_blocks: set[int] = set()

    def _samples_in(self, summary: Summary, remarks: Remarks) -> float:
        return int(np.frombuffer(remarks.sizes, np.int64).sum()) / self._length

    def _is_dry(self, made: Made) -> bool:
        return not made.samples

    def _is_complete(self) -> bool:
        forming = self._forming
        is_varied = forming.outputs >= _SHUFFLED_OUTPUTS or self._fills_its_share()
        is_enough = is_varied or not self._stream.settings.shuffle
        return (is_enough and forming.samples >= self._rows_at_once) or (
            len(forming.made) >= _MAX_CHUNKS
        )

    def _deliverable(self, made: list[Made], partial: Partial) -> Group | None:
        blocks = [each.summary.block for each in made]
        # Before any row of the group, so that a state from here holds whatever the repair is.
        failures = [failure for each in made for _, failure in each.remarks.bad]
        skips = self._stream.settings.skips_bad_samples
        fatal = (each for each in failures if not (skips and each.is_the_samples_fault))
        if failure := next(fatal, None) or self._log(failures, made):
            self.ended, self.failure = True, failure
            self._pool.free(blocks)
            return None

        partial, pieces = self._left_of(partial, self._laid_out(made, partial))
        if not len(pieces):
            self._pool.free(blocks)
            return None
        carried = self._carry_size
        self._carry.append(pieces)
        self._carry_blocks.update(blocks)
        rows, self._carry_size = divmod(carried + _size_of(pieces), self._length)
        if not rows:
            return None

        pieces, ends = _cut(np.concatenate(self._carry), 0, self._length)
        used = int(ends.searchsorted(rows * self._length, "right"))
        block, outputs, sizes = self._write_rows(pieces[:used], ends[:used], rows)
        self._carry, keys = [pieces[used:]], pieces[used:, KEY]
        needed = set((keys[keys != GAP] % (1 << KEY_TAG_SHIFT) >> KEY_BITS).tolist())
        spent, self._carry_blocks = [block, *sorted(self._carry_blocks - needed)], needed
        places = np.arange(1, rows + 1) * self._length + (partial.taken - carried - 1)
        last, has_tail = made[-1].chunk, bool(self._carry_size)
        return Group(partial, last.rest, outputs, places, spent, last.passes, 0, has_tail, sizes)

    def _left_of(self, partial: Partial, pieces: Array) -> tuple[Partial, Array]:
        """The partial with all that a state needs, and its pieces in the order of delivery."""
        size = _size_of(pieces)
        if not partial.size:
            partial = partial._replace(head=-self._carry_size % self._length, size=size, stop=size)
        elif size != partial.size:
            logging.getLogger("ringload").warning(
                "%s gets other samples than before the resume, so about %s rows may repeat or miss "
                "some. Check that the ops before it give the same results in every run.",
                self._stream.name,
                f"{partial.size // self._length + 1:,}",
            )
            stop = size if partial.stop == partial.size else min(partial.stop, size)
            partial = partial._replace(size=size, stop=stop)
        if self._stream.settings.shuffle:
            pieces = _shuffled(pieces, partial, self._length)
        if partial.taken:
            pieces, ends = _cut(pieces, partial.taken, max(partial.stop - partial.taken, 1))
            pieces = pieces[(ends > partial.taken) & (ends <= partial.stop)]
        return partial, pieces

    def _laid_out(self, made: list[Made], partial: Partial) -> Array:
        """The group's pieces, as the op arranges them."""
        sizes = np.frombuffer(b"".join(each.remarks.sizes for each in made), np.int64)
        order = self._order_of(partial, len(sizes))
        if not len(order := order[sizes[order] > 0]):
            return np.empty((0, TRACE + TRACE_WORDS), np.int64)
        arranged = self._stream.op.arrange(sizes[order])
        arranged = arranged[arranged[:, STOP] > arranged[:, START]]
        self._check(arranged[arranged[:, KEY] != GAP], sizes[order])
        keys = np.concatenate([self._keys_of(each.summary) for each in made])
        traces = np.concatenate([labels_of(self._pool.ring, each.summary) for each in made])
        samples = order[arranged[:, KEY]]
        keys = np.where(arranged[:, KEY] == GAP, GAP, keys[samples])
        return np.column_stack([keys, arranged[:, START:], traces[samples]])

    def _check(self, pieces: Array, sizes: Array) -> None:
        samples, starts, stops = pieces.T
        covered = np.bincount(samples, stops - starts, len(sizes))
        if (covered != sizes).any() or (starts < 0).any() or (stops > sizes[samples]).any():
            name = type(self._stream.op).__name__
            raise ValueError(f"{name}.arrange must place all of each sample, and that only once.")

    def _write_rows(self, pieces: Array, ends: Array, count: int) -> tuple[int, Array, Array]:
        """Returns their block, their outputs and their sizes. A row has its first piece's trace."""
        is_real = pieces[:, KEY] != GAP
        pieces, rows = pieces[is_real], (ends[is_real] - 1) // self._length
        bounds = rows.searchsorted(np.arange(count + 1))
        if not np.diff(bounds).all():
            raise ValueError(f"{type(self._stream.op).__name__}.arrange has left a row empty.")
        traces = pieces[bounds[:-1], TRACE:]
        traces[:, TRACE_VARIANT] += pieces[bounds[:-1], START] << KEY_BITS
        summary = self._pool.write(pieces[:, :TRACE].tobytes(), bounds * PIECE_BYTES, traces)
        outputs = np.column_stack(
            [self._keys_of(summary), traces[:, TRACE_SHARD : TRACE_RECORD + 1]]
        )
        return summary.block, outputs, np.diff(_ends(pieces)[bounds[1:] - 1], prepend=0)

    def _end(self) -> None:
        counts, left = self._stream.counts(), self._carry_size
        if left and not counts.remainder:
            logging.getLogger("ringload").warning(
                "%s leaves out the last %s tokens of this pass, which do not fill a row. With "
                "steps_per_epoch, they would start the next row.",
                self._stream.name,
                f"{left:,}",
            )
        counts.remainder = left

    def sizes(self) -> Array:
        ready = [group.sizes[group.taken :] for group in self._groups]
        return np.concatenate([np.empty(0, np.int64), *ready])

    def take(self, count: int, into: Taken) -> None:
        counts, tokens = self._stream.counts(), int(self.sizes()[:count].sum())
        counts.rows += count
        counts.tokens += tokens
        counts.padding += count * self._length - tokens
        super().take(count, into)

    def close(self) -> list[int]:
        return super().close() + self._pool.hold(sorted(self._carry_blocks))
