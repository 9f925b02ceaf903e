"""A loader's sources and ops as one tree, whose root gives the rows of the batches.

A *leaf* is a source that reads data. A *mixture* blends nodes. An *expansion* runs the ops up to
the last that changes the number of samples, on chunks of its input. A `JoinOp` always ends one.
Leaves and expansions are the *producers*: each has a number, by which a key says whose sample it
is, and a *route*: the ops that its samples go through before they reach a batch or the next
expansion's output.
"""

from dataclasses import dataclass
from typing import Any

from ringload._core._combined import Mix, unwrapped
from ringload._core._datasets import as_indexed
from ringload._core._indexed import IndexedSource
from ringload._core._join_op import JoinOp
from ringload._core._op import AnyOp, Op, changes_count, name_of
from ringload._core._pattern import Pattern
from ringload._core._sharded import ShardedSource
from ringload._core._streams import as_stream
from ringload._core._targets import Declaration


@dataclass(frozen=True, kw_only=True)
class Producer:
    number: int
    route: tuple[int, ...]
    """The numbers of its ops."""
    feeds_chunks: bool
    """Its route ends in an expansion."""
    share: float
    """Of all samples, by the weights."""
    place: str
    """Such as "1.0" for the first part of a mix's second part. It is empty outside a mix."""


@dataclass(frozen=True, kw_only=True)
class Leaf(Producer):
    source: Any
    stream: ShardedSource | None
    """The source as a stream, unless it is indexed."""
    path: tuple[int, ...]
    """All ops that its samples go through."""

    @property
    def as_read(self) -> IndexedSource | ShardedSource:
        return as_indexed(self.source) if self.stream is None else self.stream

    @property
    def is_pure(self) -> bool:
        return self.as_read.pure

    @property
    def is_iterable(self) -> bool:
        return self.stream is not None and self.stream._is_iterable

    @property
    def name(self) -> str:
        return f"{self.place}: {name_of(self.source)}"


@dataclass(frozen=True, kw_only=True)
class Expansion(Producer):
    inner: "Node"
    changers: tuple[Op, ...]
    """Its ops that change the number of samples."""
    last_op: int
    """The number of the last of those."""

    @property
    def join(self) -> JoinOp | None:
        return last if isinstance(last := self.changers[-1], JoinOp) else None


@dataclass(frozen=True)
class Mixture:
    parts: tuple["Node", ...]
    pattern: Pattern
    until_all: bool


Node = Leaf | Expansion | Mixture


def leaves_of(node: Node) -> list[Leaf]:
    if isinstance(node, Mixture):
        return [leaf for part in node.parts for leaf in leaves_of(part)]
    return leaves_of(node.inner) if isinstance(node, Expansion) else [node]


class Graph:
    """The trainer makes it once, and each worker has a copy.

    The loader's own ops come first in `ops`, since their draws depend on their numbers.
    """

    def __init__(
        self,
        source: Any,
        ops: tuple[AnyOp, ...],
        sampled: bool,
        splits_iterables: bool,
        shuffle: bool,
    ) -> None:
        self._sampled, self._splits_iterables, self._shuffle = sampled, splits_iterables, shuffle
        self.ops: tuple[AnyOp, ...] = ()
        self.op_places: tuple[str, ...] = ()
        self.producers: list[Producer] = []
        self.root = self._node(source, ops, (), (), 1.0, "")
        self.leaves = leaves_of(self.root)

    @property
    def is_indexed(self) -> bool:
        """Whether the sample at any position can be worked out."""
        return all(isinstance(each, Leaf) and each.stream is None for each in self.producers)

    def _node(
        self,
        source: Any,
        ops: tuple[AnyOp, ...],
        route: tuple[int, ...],
        later: tuple[int, ...],
        share: float,
        place: str,
    ) -> Node:
        """After `ops`, the samples go through the ops `route`, and then through those `later`."""
        source, ops = unwrapped(source, ops)
        numbers = tuple(range(len(self.ops), len(self.ops) + len(ops)))
        self.ops, self.op_places = self.ops + ops, self.op_places + (place,) * len(ops)
        return self._node_through(source, numbers, route, later, share, place)

    def _node_through(
        self,
        source: Any,
        numbers: tuple[int, ...],
        route: tuple[int, ...],
        later: tuple[int, ...],
        share: float,
        place: str,
    ) -> Node:
        ops = [self.ops[number] for number in numbers]
        if not (ends := [end for end, op in enumerate(ops, 1) if changes_count(op)]):
            return self._source_node(source, numbers + route, later, share, place)
        start = max([0, *(end for end in ends[:-1] if isinstance(ops[end - 1], JoinOp))])
        own, route = numbers[start : ends[-1]], numbers[ends[-1] :] + route
        inner = self._node_through(source, numbers[:start], own, route + later, share, place)
        expansion = Expansion(
            **self._producer(route, share, place),
            inner=inner,
            changers=tuple(op for op in ops[start:] if isinstance(op, Op) and op.changes_count),
            last_op=own[-1],
        )
        self.producers.append(expansion)
        return expansion

    def _source_node(
        self, source: Any, route: tuple[int, ...], later: tuple[int, ...], share: float, place: str
    ) -> Node:
        if not isinstance(source, Mix):
            leaf = Leaf(
                **self._producer(route, share, place),
                source=source,
                stream=as_stream(source, self._sampled, self._splits_iterables, self._shuffle),
                path=route + later,
            )
            self.producers.append(leaf)
            return leaf
        used = [number for number, weight in enumerate(source.weights) if weight]
        pattern = Pattern([source.weights[number] for number in used])
        prefix = f"{place}." if place else ""
        parts = tuple(
            self._node(source.sources[n], (), route, later, share * fraction, f"{prefix}{n}")
            for n, fraction in zip(used, pattern.shares, strict=True)
        )
        return Mixture(parts, pattern, source.stop == "all")

    def _producer(self, route: tuple[int, ...], share: float, place: str) -> dict[str, Any]:
        return {
            "number": len(self.producers),
            "route": route,
            "feeds_chunks": any(changes_count(self.ops[number]) for number in route),
            "share": share,
            "place": place,
        }

    def unjoined_leaves(self) -> list[Leaf]:
        """Those whose fields may reach a batch in the shapes in which they are read."""
        joins = {number for number, op in enumerate(self.ops) if isinstance(op, JoinOp)}
        return [leaf for leaf in self.leaves if joins.isdisjoint(leaf.path)]

    def targets_before(self, producer: Producer) -> Declaration | None:
        """What is declared for the samples that start on a producer's route."""
        assert isinstance(producer, Leaf | Expansion)
        for leaf in leaves_of(producer):
            done = leaf.path.index(producer.last_op) if isinstance(producer, Expansion) else 0
            ops = (self.ops[number] for number in leaf.path[:done][::-1])
            made = [op._declaration() for op in ops if isinstance(op, Op)]
            made.append(as_indexed(leaf.source)._targets if leaf.stream is None else None)
            if declared := next(filter(None, made), None):
                return declared
        return None

    def store_bytes(self) -> dict[int, int]:
        """The blob stores that are wanted, by an op's number or the complement of a leaf's."""
        ops = {n: op._blob_store_bytes() for n, op in enumerate(self.ops) if isinstance(op, Op)}
        indexed = (leaf for leaf in self.leaves if leaf.stream is None)
        sources = {~leaf.number: as_indexed(leaf.source)._blob_store_bytes() for leaf in indexed}
        return {number: size for number, size in (ops | sources).items() if size}

    def check_ops(self) -> None:
        """Raise if an op cannot follow those before it."""
        for leaf in self.leaves:
            ops = [self.ops[number] for number in leaf.path]
            for number, op in enumerate(ops):
                if isinstance(op, Op):
                    op._check_earlier_ops(ops[:number], not leaf.is_pure, leaf.is_iterable)
        for producer in self.producers:
            multiplier = None
            for op in (self.ops[number] for number in producer.route):
                if isinstance(op, Op) and multiplier and op._keeps_samples:
                    raise ValueError(
                        f"{name_of(op)} cannot stand between {multiplier} and a later Filter, "
                        "FlatMap or Pack. Put it before the first or after the last."
                    )
                if isinstance(op, Op) and op.changes_count and not op._only_drops:
                    multiplier = name_of(op)
