"""Keeping what deterministic ops produce, once for all workers."""

import hashlib
import operator
import pickle
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ringload._core._join_op import JoinOp
from ringload._core._launchers import local_ranks
from ringload._core._op import AnyOp, Op, Step, is_pure, name_of
from ringload._core._resources import available_memory
from ringload._native.blobs import BlobStore
from ringload._native.leaves import pickled
from ringload._native.meter import Event, count
from ringload._native.samples import realize


@dataclass(frozen=True)
class Cache(Op):
    """Keeps what the source and the earlier ops produce for each sample, in shared memory.

    When a sample comes again, it is not read and those ops do not run. Samples that do not fit are
    computed each time. A random built-in op before `Cache` is refused.

    Args:
        max_bytes: The most memory to use. At most three quarters of the available memory is used.
        deterministic: Your promise that the Python code before this op, your own dataset included,
            always gives the same result for a sample. Such code is refused without it.
    """

    max_bytes: int
    _: KW_ONLY
    deterministic: bool = False

    pure = _takes_deferred = _keeps_samples = True

    def __post_init__(self) -> None:
        size = int(self.max_bytes) if isinstance(self.max_bytes, float) else self.max_bytes
        if operator.index(size) <= 0:
            raise ValueError(f"max_bytes must be positive, such as 8 << 30, not {self.max_bytes}.")
        object.__setattr__(self, "max_bytes", size)

    def draws_randomly(self) -> bool:
        return False

    def _check_earlier_ops(
        self, earlier: Sequence[AnyOp], own_source: bool, iterable: bool
    ) -> None:
        if iterable:
            raise ValueError(
                "Cache knows a sample by its place, and an iterable may change its order. "
                "Make the source indexable, for instance with list()."
            )
        for op in earlier:
            if isinstance(op, Cache):
                raise ValueError("A loader takes one Cache. Keep only the later one.")
            if isinstance(op, JoinOp):
                raise ValueError(
                    f"The rows of {name_of(op)} differ from pass to pass. Put Cache before it."
                )
            if isinstance(op, Op) and op.draws_randomly():
                raise ValueError(
                    f"{name_of(op)} is random, and Cache would repeat its first draw for ever. "
                    "Put Cache before it."
                )
        unknown = ["the source"] * own_source + [name_of(op) for op in earlier if not is_pure(op)]
        if unknown and not self.deterministic:
            raise ValueError(
                f"Cache cannot tell whether {' and '.join(unknown)} always give the same result. "
                "If so, pass deterministic=True; if not, put Cache earlier."
            )

    def _blob_store_bytes(self) -> int:
        return min(self.max_bytes, available_memory() * 3 // (4 * local_ranks().size))

    def _bound_to_worker(self, store: BlobStore | None, identify: Callable[[Any], bytes]) -> Op:
        return _OpenCache(store, identify) if store else self

    def make_step(self) -> Step:
        return lambda sample, _: realize(sample, False)


class _OpenCache(Op):
    """An entry is a sample's arrays, the pickle of the rest with their sizes, and its length."""

    pure = _takes_deferred = True

    def __init__(self, store: BlobStore, identify: Callable[[Any], bytes]) -> None:
        self._store, self._identify, self._recall_sample = store, identify, self._find
        self._key = b""
        self._refused_bytes = 1 << 62

    def _digest(self, key: Any) -> bytes:
        return hashlib.blake2b(self._identify(key), digest_size=16).digest()

    def _holds_sample(self, key: Any) -> bool:
        return self._store.get(self._digest(key)) is not None

    def _find(self, key: Any) -> Any:
        self._key = self._digest(key)
        if (content := self._store.get(self._key)) is None:
            return None
        memory, start, buffers = memoryview(content), 0, []
        sizes, skeleton = pickle.loads(memory[-8 - int.from_bytes(memory[-8:], "little") : -8])
        for size in sizes:
            buffers.append(memory[start : start + size])
            start += size + -size % 8
        count(Event.CACHE_HITS)
        return pickle.loads(skeleton, buffers=buffers)

    def _keep(self, sample: Any, _: Any) -> Any:
        sample = realize(sample, False)
        buffers: list[pickle.PickleBuffer] = []
        skeleton = pickled(sample, buffers.append)
        arrays = [buffer.raw() for buffer in buffers]
        nbytes = len(skeleton) + sum(map(len, arrays))
        if nbytes < self._refused_bytes:
            rest = pickle.dumps(([len(array) for array in arrays], skeleton))
            parts = [part for array in arrays for part in (array, bytes(-len(array) % 8))]
            if self._store.put(
                self._key, b"".join([*parts, rest, len(rest).to_bytes(8, "little")])
            ):
                count(Event.CACHE_STORED)
                return sample
            self._refused_bytes = nbytes
        count(Event.CACHE_FULL)
        return sample

    def make_step(self) -> Step:
        return self._keep
