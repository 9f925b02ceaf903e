"""What all schedules need of the sources that are read by key."""

from dataclasses import dataclass, replace
from typing import Any

from ringload._core._datasets import as_indexed
from ringload._core._errors import Origin
from ringload._core._fingerprints import content_of, files_of, fingerprint_of
from ringload._core._indexed import Reader
from ringload._core._seeding import reseed
from ringload._core._source_epochs import UsersEpochs, parts_with_epochs, tell_epoch, untold
from ringload._native.blobs import BlobStore
from ringload._native.claims import Claim
from ringload._native.memory import Ring
from ringload._native.rows import KEY_TAG_SHIFT, mix
from ringload._schedule._order import Order, RowSource

UNTAGGED = (1 << KEY_TAG_SHIFT) - 1
"""The bits of a key that lie below its producer's number."""


@dataclass(frozen=True, kw_only=True)
class KeyedOrder(Order):
    def users_epochs(self) -> UsersEpochs | None:
        return UsersEpochs(self.source)

    def connect(self, ring: Ring, tells_epochs: bool) -> RowSource:
        return LeafRows(self, tells_epochs)


class LeafRows(RowSource):
    """Reads the graph's indexed leaves. If it has several producers, a key has its leaf's tag."""

    MIXED_FIELDS = (
        "Give the parts of the Mix the same fields with a Pipeline, or pass a collate_fn."
    )

    def __init__(self, order: Order, tells_epochs: bool) -> None:
        super().__init__()
        self._order, leaves = order, order.graph.leaves
        self._indexed = {
            each.number: as_indexed(each.source) for each in leaves if each.stream is None
        }
        self._places = {leaf.number: leaf.place for leaf in leaves}
        self._told = {
            leaf.number: parts_with_epochs(leaf.source) if tells_epochs else [] for leaf in leaves
        }
        self.tells_epochs = any(self._told.values())
        self.is_pytorch_style = any(each._is_pytorch_style for each in self._indexed.values())

    def open_reader(self, producer: int, store: BlobStore | None) -> Reader:
        return self._indexed[producer]._open_with(store)

    def set_epoch(self, claim: Claim) -> None:
        for leaf in self._indexed:
            self._tell(leaf, claim.epoch)
        self._order.check_source()

    def _tell(self, leaf: int, epoch: int) -> None:
        """The source's draws are the same in every worker and rank."""
        if parts := untold(self._told[leaf], epoch):
            reseed(mix(self._order.draws.seed, epoch))
            tell_epoch(parts, epoch)

    def _origin(self, key: Any, exact: bool) -> Origin:
        is_tagged = len(self._order.graph.producers) > 1
        leaf, row = divmod(key, 1 << KEY_TAG_SHIFT) if is_tagged else (0, key)
        return self._in_part(leaf, self._indexed[leaf].sample_origin(row))

    def _in_part(self, leaf: int, origin: Origin) -> Origin:
        if origin.path or not (part := self._places[leaf]):
            return origin
        places = origin.place, f"part {part} of the Mix"
        return replace(origin, place=", ".join(filter(None, places)))


def setup_of(source: Any) -> dict[str, Any]:
    return {
        "data": fingerprint_of(source),
        "content": content_of(source),
        "files": files_of(source),
    }
