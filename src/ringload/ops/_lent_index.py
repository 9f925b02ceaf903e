"""A JPEG index for code that decodes by itself, inside a dataset."""

import weakref
from dataclasses import dataclass
from typing import Any

from ringload._core._op import Op, Step
from ringload._native.blobs import BlobStore
from ringload.ops._decode import Decode

_lenders: "weakref.WeakSet[_LentIndex]" = weakref.WeakSet()


def lent_stores() -> tuple[BlobStore, ...]:
    return next((lender.stores for lender in _lenders), ())


@dataclass(frozen=True)
class LendIndex(Op):
    """Changes no sample. While it is in a worker, `open_image` has a JPEG index there."""

    pure = _takes_deferred = True

    def make_step(self) -> Step:
        return lambda sample, _: sample

    def _name_in_stats(self) -> str:
        return "open_image"

    def _blob_store_bytes(self) -> int:
        return Decode()._blob_store_bytes()

    def _bound_to_worker(self, store: BlobStore | None, identify: Any) -> Op:
        return _LentIndex(Decode()._bound_to_worker(store, identify)._stores)


@dataclass(frozen=True, eq=False)
class _LentIndex(LendIndex):
    stores: tuple[BlobStore, ...]

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __post_init__(self) -> None:
        _lenders.add(self)
