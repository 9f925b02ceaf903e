"""The order of a mix of indexed sources. Like that of one source, it is a pure function."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringload._collate._repairs import Substitute
from ringload._core._config import Config
from ringload._core._fingerprints import digest_of
from ringload._core._graph import Mixture, Node
from ringload._core._pattern import turn_of
from ringload._core._source_epochs import UsersEpochs
from ringload._native.claims import Claim
from ringload._native.leaves import Array
from ringload._native.memory import Ring
from ringload._native.rows import KEY_TAG_SHIFT, rows_at
from ringload._schedule._by_key import UNTAGGED, LeafRows, setup_of
from ringload._schedule._indexed import IndexedOrder, IndexedSchedule, shuffle_key
from ringload._schedule._order import MAX_SUBSTITUTES, Draws, RowSource, shuffled_range
from ringload._schedule._ranks import Ranks
from ringload._schedule._tasks import Task


def _length(node: Node, sizes: tuple[int, ...]) -> int:
    """Of one pass."""
    if not isinstance(node, Mixture):
        return sizes[node.number]
    return node.pattern.length([_length(part, sizes) for part in node.parts], node.until_all)


def _shape(node: Node) -> str:
    if not isinstance(node, Mixture):
        return "rows"
    return node.pattern.described(map(_shape, node.parts), node.until_all)


@dataclass(frozen=True, kw_only=True)
class MixedOrder(IndexedOrder):
    """A key is a row under its leaf's tag. `indices` numbers the leaves' rows one after another."""

    sizes: tuple[int, ...]

    def users_epochs(self) -> UsersEpochs | None:
        return None

    def check_source(self) -> None:
        for leaf, size in zip(self.graph.leaves, self.sizes, strict=True):
            self._check_length(leaf.source, size)

    def connect(self, ring: Ring, tells_epochs: bool) -> RowSource:
        return _MixedRows(self, tells_epochs)

    def _places(self, position: int, rows: int) -> Array:
        start, stride = self.positions(position)
        places: Array = start + stride * np.arange(rows)
        if stride == 1:
            return places
        rank = self.ranks.rank
        turned: Array = places - rank + turn_of(rank, stride, (places - rank) // stride)
        return turned

    def rows(self, batch: Task | Claim, first: int, count: int) -> Array:
        places = self._places(batch.origin + batch.position, first + count)[first:]
        passes = np.full(count, 0 if self.carries_on else batch.epoch)
        return self._keys(
            self.graph.root, passes, places if self.carries_on else places % self.size
        )

    def _keys(self, node: Node, passes: Array, places: Array) -> Array:
        """Where epochs carry on, each leaf goes through its own passes."""
        if not isinstance(node, Mixture):
            key = shuffle_key(self.draws.seed, node.number) if self.shuffle else None
            rows = rows_at(key, self.sizes[node.number], passes, places)
            rows |= node.number << KEY_TAG_SHIFT
            return rows
        if not (self.carries_on or node is self.graph.root):
            repeats, places = np.divmod(places, _length(node, self.sizes))
            passes = passes + repeats
        keys = np.empty(len(places), np.int64)
        for part, where, inner in node.pattern.split(places):
            keys[where] = self._keys(node.parts[part], passes[where], inner)
        return keys

    def _numbered(self, keys: Array) -> Array:
        rows: Array = np.cumsum([0, *self.sizes])[keys >> KEY_TAG_SHIFT] + (keys & UNTAGGED)
        return rows

    def indices(self, task: Task) -> Array:
        rows = self._numbered(self.rows(task, 0, task.rows))
        if not self.carries_on:
            rows[self._places(task.position, task.rows) >= self.size] = -1
        return rows

    def substitutes(self, task: Task, row: int) -> Iterator[Substitute]:
        leaf = self.rows(task, row, 1).item() >> KEY_TAG_SHIFT
        key, size = self._substitution_key(task, row), self.sizes[leaf]
        rows = shuffled_range(key, size, MAX_SUBSTITUTES)
        keys = rows | leaf << KEY_TAG_SHIFT
        yield from map(Substitute, keys.tolist(), self._numbered(keys).tolist())


class _MixedRows(LeafRows):
    _order: MixedOrder

    fields_remedy = LeafRows.MIXED_FIELDS

    def keys(self, claim: Claim) -> Array:
        if self._ticket != claim.ticket:
            self._ticket, self._keys = claim.ticket, self._order.rows(claim, 0, claim.rows)
        keys: Array = self._keys[claim.first : claim.first + claim.count]
        return keys

    def leaves(self, keys: Array) -> Array:
        return keys >> KEY_TAG_SHIFT


class MixedSchedule(IndexedSchedule):
    def _order_for(
        self, config: Config, ranks: Ranks, draws: Draws, sizes: tuple[int, ...]
    ) -> MixedOrder:
        for leaf in config.graph.leaves:
            if not sizes[leaf.number]:
                raise ValueError(
                    f"Part {leaf.place} of a Mix has no samples. "
                    "Leave it out, or give it the weight 0."
                )
        size = _length(config.graph.root, sizes)
        return MixedOrder(**self._order_fields(config, ranks, draws), size=size, sizes=sizes)

    def setup(self) -> dict[str, Any]:
        parts = [setup_of(leaf.source) for leaf in self.order.graph.leaves]
        return {
            "pipeline": _shape(self.order.graph.root),
            "data": [part["data"] for part in parts],
            "content": digest_of(part["content"].encode() for part in parts),
            "files": [digest for part in parts for digest in part["files"]],
        }
