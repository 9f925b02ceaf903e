"""The public loader. It turns its arguments into a configuration, and leaves the rest to that."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from ringload._core._config import Config, WorkerConfig
from ringload._core._errors import SampleError
from ringload._core._op import flat_ops
from ringload._runtime._coordinator import Coordinator
from ringload.sources.tables._adopt import with_tables_adopted

if TYPE_CHECKING:
    from ringload._stats._report import Stats


class Loader:
    """Iterates over batches that worker processes make from `source` with `ops`.

    A batch has the structure of a sample. Its large arrays are views of shared memory, which is
    reused only when nothing refers to them any more, so batches may be kept and changed freely.
    Workers start at the first `next()`, and stay until `close()` or garbage collection.

    Args:
        source: Anything with `__len__` and `__getitem__`; or a stream, which is shards such as
            `JsonLines`, an iterable or a generator function; or a DataFrame or an Arrow table; or a
            `Mix` of any of these.
        ops: Functions from a sample to a sample, built in or not, applied in order.
        shuffle: Give each epoch its own order, which depends on `seed` and the epoch alone.
        shuffle_bytes: A stream is shuffled within windows of this many bytes of records.
        seed: Also decides the draws of random ops, and of user code that uses the global
            generators of `random`, NumPy or torch.
        pad_value: Pads arrays to the batch's largest. A number or `Pad` for all fields, or a dict
            of those by field name, in which None asks for a list of unpadded arrays.
        sampler, batch_sampler, batch_size, drop_last, collate_fn, worker_init_fn: As in PyTorch.
        batch_ops: Functions from a batch to a batch. They run in a worker, on NumPy arrays that
            they may change in place but must not keep.
        output: "numpy", "torch" or "jax".
        device: Where batches arrive: "cpu", "cuda" or "cuda:N"; for JAX also a device or sharding.
        device_ops: Functions from a batch to a batch that run last, in this process, on `device`.
            `Normalize` and `ToCHW` work here, so that only uint8 is transferred.
        pin_memory: Page-lock the ring, for non-blocking copies of your own.
        num_workers: By default, this rank's share of the usable cores, and more while your own
            code mostly waits. 0 runs in this process.
        start_method: "fork", "forkserver" or "spawn". The last two pickle the source and ops.
        timeout: Seconds to wait for a batch before raising `WorkerError`.
        rank, world_size: Which share of the data to load. They default to torch.distributed's,
            or else to the variables RANK and WORLD_SIZE. `world_size=1` takes everything.
        on_error: For a bad sample: "raise", "skip" it, which shortens the batch, or "replace" it.
        error_budget: The share of all samples so far that may fail before even those two raise.
        steps_per_epoch: Make every epoch this many full batches. Each carries on through the
            data where the one before stopped, reshuffling whenever it has all been used.

    Raises:
        SampleError: From `next()`, in place of a batch with a bad sample. Iteration can go on.
    """

    source: Any
    batch_sampler: Iterable[Iterable[Any]] | None
    batch_size: int | None
    num_workers: int
    _coordinator: Coordinator

    def __init__(
        self,
        source: Any,
        ops: Iterable[Callable[[Any], Any]] = (),
        *,
        batch_size: int = 1,
        shuffle: bool = False,
        shuffle_bytes: int = 256 << 20,
        seed: int = 0,
        drop_last: bool = False,
        pad_value: Any = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        batch_ops: Iterable[Callable[[Any], Any]] = (),
        output: str = "numpy",
        device: Any = None,
        device_ops: Iterable[Callable[[Any], Any]] = (),
        pin_memory: bool = False,
        num_workers: int | None = None,
        worker_init_fn: Callable[[int], None] | None = None,
        start_method: str = "fork",
        timeout: float | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        steps_per_epoch: int | None = None,
        on_error: str = "raise",
        error_budget: float = 0.5,
    ) -> None:
        steps = flat_ops("ops", ops)
        config = Config(
            source=with_tables_adopted(source, steps),
            workers=WorkerConfig.of(num_workers, start_method, timeout),
            ops=steps,
            batch_size=batch_size,
            shuffle=shuffle,
            shuffle_bytes=shuffle_bytes,
            seed=seed,
            drop_last=drop_last,
            pad_value=pad_value,
            sampler=sampler,
            batch_sampler=batch_sampler,
            collate_fn=collate_fn,
            batch_ops=flat_ops("batch_ops", batch_ops),
            output=output,
            device=device,
            device_ops=flat_ops("device_ops", device_ops),
            pin_memory=pin_memory,
            worker_init_fn=worker_init_fn,
            rank=rank,
            world_size=world_size,
            steps_per_epoch=steps_per_epoch,
            on_error=on_error,
            error_budget=error_budget,
        )
        _adopt(self, Coordinator(config))
        self.source = source

    def __iter__(self) -> Iterator[Any]:
        """Iterate over the next epoch: the one after the last that delivered a batch."""
        batches, workers = iter(self._coordinator), self._coordinator.executor.workers
        if workers.is_default:
            self.num_workers = workers.count
        return batches

    def __len__(self) -> int:
        return self._coordinator.batches_in_epoch()

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`, or stay at a position just restored in it.

        An iterator in use follows.
        """
        self._coordinator.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The place behind the last delivered batch, as JSON. Its "epoch" is that batch's."""
        return self._coordinator.state()

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Go on from a saved place: this rank's own state, or a list of the states of all ranks.

        With the list, a stream goes on at once on any number of ranks. Raises ValueError if a
        state is for other data, another order, or a rank whose place says nothing about ours.
        """
        self._coordinator.restore(state)

    @property
    def sampler(self) -> Any:
        """The one given or else, for trainers that tell the epoch only there, our `set_epoch`."""
        config = self._coordinator.config
        own = config.any_sampler is None
        return SimpleNamespace(set_epoch=self.set_epoch) if own else config.sampler

    @property
    def indices(self) -> Any:
        """The source rows of the batch just delivered, as int64, or None before the first.

        -1 marks a row repeated to keep the ranks in step. A sampler's keys come as a list if they
        are not all integers. Several shards have rows only once they are counted.
        """
        return self._coordinator.indices()

    @property
    def errors(self) -> list[SampleError]:
        """What `on_error` has skipped or replaced, and the damaged shards, each once."""
        return self._coordinator.errors.errors()

    def stats(self) -> "Stats":
        """Where the time has gone so far. Print it, or call its `to_dict()`."""
        return self._coordinator.executor.stats()

    def section(self, name: str) -> AbstractContextManager[None]:
        """Time a `with` block as a row of `stats()`. Once torch uses a GPU, it times the device."""
        return self._coordinator.clock.section(str(name))

    def record_stream(self, stream: Any) -> None:
        """Say once that this `torch.cuda.Stream` reads pinned batches in a way that torch hides.

        That is through `data_ptr()`, an extension, compiled code or NumPy output. The loader sees
        torch's own operations, on any stream, without being told.
        """
        self._coordinator.record_stream(stream)

    def close(self) -> None:
        """End the workers and free the ring. Batches that are still held stay valid."""
        self._coordinator.executor.close()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _adopt(loader: Loader, coordinator: Coordinator) -> None:
    loader._coordinator, config = coordinator, coordinator.config
    loader.source, loader.batch_sampler = config.source, config.batch_sampler
    loader.batch_size = config.batch_size if config.batch_sampler is None else None
    loader.num_workers = coordinator.executor.workers.count


def coordinator_of(loader: object) -> Coordinator:
    """How the integrations and the bench get inside a `Loader`, or an adapter that has one."""
    coordinator = getattr(loader, "_coordinator", None)
    if not isinstance(coordinator, Coordinator):
        raise TypeError(f"Expected a ringload loader, not {type(loader).__name__}.")
    return coordinator


def loader_around(coordinator: Coordinator) -> Loader:
    loader = Loader.__new__(Loader)
    _adopt(loader, coordinator)
    return loader
