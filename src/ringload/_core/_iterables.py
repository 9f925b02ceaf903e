"""Any iterable as a `ShardedSource`."""

import pickle
from collections.abc import Generator, Iterator, Sized
from typing import Any

from ringload._core._errors import Origin, RingloadError
from ringload._core._plain_json import value_from_json, value_to_json
from ringload._core._sharded import Block, Mark, Parser, ShardedSource
from ringload._native.leaves import pickled

_MAX_BLOCK_SAMPLES = 128
_SMALL_STATE_BYTES = 4 << 10
WHOLE_ITERABLE = "an iterable"


def has_state(iterable: Any) -> bool:
    methods = (getattr(iterable, name, None) for name in ("state_dict", "load_state_dict"))
    return all(map(callable, methods))


class IterableSource(ShardedSource):
    """One shard, whose records are pickled samples. A subclass may have more.

    A mark has the next block's limit, and the states of the iterable and of its iterator.
    """

    _is_iterable = True
    _trusts_states = _has_released_order = True

    def __init__(self, iterable: Any) -> None:
        self._iterable, self._started = iterable, False
        self._can_replay = not isinstance(iterable, Iterator) or has_state(iterable)

    def count_shards(self) -> int:
        return 1

    def _iterable_of(self, shard: int, pass_number: int, resumes: bool, seed: int) -> Any:
        source = self._iterable
        if self._started and isinstance(source, Iterator) and not resumes:
            raise RingloadError(
                "The source is an iterator, which can be read only once. "
                "Pass the function that makes it, or an iterable."
            )
        self._started = True
        return source if hasattr(source, "__iter__") else source()

    def _read_in_pass(
        self, shard: int, block: Block, number: int, mark: Mark = None
    ) -> Generator[Mark, None, None]:
        # Blocks are small at first, so that a slow source soon gives a batch.
        limit, outer, inner = mark or (1, None, None)
        iterable = self._iterable_of(shard, number, mark is not None, block._seed)
        if outer is not None:
            iterable.load_state_dict(value_from_json(outer[0]))
        samples: Any = iter(iterable)
        if inner is not None:
            samples.load_state_dict(value_from_json(inner[0]))
        owners = [each if has_state(each) else None for each in (iterable, samples)]
        owners[1] = None if samples is iterable else owners[1]
        keeps_states = self._trusts_states and any(each is not None for each in owners)
        owed_bytes = 0  # A large state is taken only as often as the samples outweigh it.
        for sample in _Begun(samples):
            block.add(pickled(sample))
            if len(block._bounds) < 2 * limit and block._used < block._target:
                continue
            limit, mark = min(2 * limit, _MAX_BLOCK_SAMPLES), None
            owed_bytes -= block._used
            if keeps_states and owed_bytes <= _SMALL_STATE_BYTES:
                try:
                    states = (o if o is None else [value_to_json(o.state_dict())] for o in owners)
                    mark = [limit, *states]
                    owed_bytes = len(pickle.dumps(mark))
                except (TypeError, NotImplementedError) as error:
                    keeps_states = False
                    block.warn(
                        f"The iterable's state_dict() cannot be saved ({error}), so a resume reads "
                        "it again from its start. Keep only containers, numbers, text and arrays."
                    )
            yield mark

    def open_parser(self) -> Parser:
        return Parser(pickle.loads)

    def record_origin(self, shard: int, record: int) -> Origin:
        return Origin(record, place=f"shard {shard}" if self.count_shards() > 1 else None)

    def known_record_counts(self) -> list[int] | None:
        is_sized = self.count_shards() == 1 and isinstance(self._iterable, Sized)
        return [len(self._iterable)] if is_sized else None

    def data_fingerprint(self) -> str | None:
        inner = self._iterable
        return inner.data_fingerprint() if isinstance(inner, ShardedSource) else None

    def _state_summary(self) -> str:
        shards = self.count_shards()
        return WHOLE_ITERABLE if shards == 1 else f"an iterable of {shards:,} shards"

    def _count_all(self) -> list[int] | None:
        return self.known_record_counts()  # Iterating may have effects, or never end.


class _Begun:
    """Lets `for` use an iterator without calling its `__iter__` again, which may rewind it."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self._iterator = iterator

    def __iter__(self) -> Iterator[Any]:
        return self._iterator
