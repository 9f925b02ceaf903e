"""What the indexed and the sampled schedule have in common: a source that is read by key."""

from dataclasses import dataclass
from typing import Any

from ringload._core._datasets import as_indexed
from ringload._core._errors import Origin
from ringload._core._fingerprints import content_of, files_of, fingerprint_of
from ringload._core._indexed import Reader
from ringload._core._seeding import reseed
from ringload._core._source_epochs import UsersEpochs, tell_epoch, untold
from ringload._native.memory import Ring
from ringload._native.rows import mix
from ringload._schedule._order import Order, RowSource


@dataclass(frozen=True, kw_only=True)
class KeyedOrder(Order):
    @property
    def is_pure(self) -> bool:
        return as_indexed(self.source).pure

    def users_epochs(self) -> UsersEpochs:
        return UsersEpochs(self.source)

    def connect(self, ring: Ring, told: list[Any]) -> RowSource:
        return KeyedRows(self, told)


class KeyedRows(RowSource):
    def __init__(self, order: Order, told: list[Any]) -> None:
        super().__init__()
        self._order, self._source, self._told = order, as_indexed(order.source), told
        self.is_pure, self.is_pytorch_style = self._source.pure, self._source._is_pytorch_style

    def open_reader(self) -> Reader:
        return self._source.open_reader()

    def set_epoch(self, epoch: int) -> None:
        """The source's draws are the same in every worker and rank."""
        if parts := untold(self._told, epoch):
            reseed(mix(self._order.draws.seed, epoch))
            tell_epoch(parts, epoch)
        self._order.check_source()

    def _origin(self, key: Any) -> Origin:
        return self._source.sample_origin(key)


def setup_of(source: Any) -> dict[str, Any]:
    return {
        "data": fingerprint_of(source),
        "content": content_of(source),
        "files": files_of(source),
    }
