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

    A batch has the structure of a sample: numbers and arrays are stacked, and strings and other
    objects come as lists. Large arrays are views of shared memory. That memory is reused only when
    nothing refers to it, so you may keep and change batches.

    Workers start at the first `next()`. They stay until `close()`, the end of a `with` block, or
    garbage collection. Messages are warnings, or go to the logger "ringload".

    Args:
        source: Where samples come from. It may be anything with `__len__` and `__getitem__`; a
            DataFrame or an Arrow table; a stream, which is shards such as `JsonLines`, an iterable
            or a generator function; or a `Mix` of any of these.
        ops: Functions from a sample to a sample, your own or from `ringload.ops`. Workers apply
            them in order.
        batch_size: The number of samples in a batch, on each rank.
        shuffle: Give each epoch its own order, which depends only on `seed` and the epoch.
        shuffle_bytes: A stream is shuffled within windows of this many bytes of records. The
            default is 256 MiB.
        seed: Decides the order and all random draws: those of the ops, and those that your code
            takes from the global generators of `random`, NumPy or torch.
        drop_last: Leave out an epoch's last batch if it is not full.
        pad_value: Pad arrays to the largest shape in the batch. Pass a number or a `Pad` for all
            fields, or a dict of those by field name. In the dict, None asks for a list of unpadded
            arrays.
        sampler: Yields the index of each sample, as in PyTorch. It replaces `shuffle`.
        batch_sampler: Yields a list of indices for each batch, as in PyTorch. It replaces
            `batch_size`, `shuffle`, `drop_last` and `sampler`.
        collate_fn: Makes a batch from a list of samples, as in PyTorch. It replaces `pad_value`.
        batch_ops: Functions from a batch to a batch that run in a worker. They get NumPy arrays,
            which they may change in place but must not keep.
        output: The type of a batch's arrays: "numpy", "torch" or "jax".
        device: Where batches arrive: "cpu", "cuda" or "cuda:N". For JAX it may also be a device or
            a sharding.
        device_ops: Functions from a batch to a batch that run last, in your process, on `device`.
            `Normalize` and `ToCHW` work here, so that only uint8 is transferred.
        pin_memory: Deliver batches in page-locked memory, for your own non-blocking copies.
        num_workers: The number of worker processes. 0 loads in your process. The default is this
            rank's share of the usable cores, and more if your dataset or ops mostly wait. In a
            worker, thread pools such as BLAS's have one thread.
        worker_init_fn: Called in each new worker with the worker's number, as in PyTorch.
        start_method: "fork", "forkserver" or "spawn". The last two pickle the source and the ops.
        timeout: The seconds to wait for a batch before raising `WorkerError`. It also limits the
            loader's waits for the GPU. None waits for a batch without limit.
        rank: Which share of the data to load. The default comes from torch.distributed, or else
            from the variable `RANK`.
        world_size: The number of ranks that share the data. The default comes from
            torch.distributed, or else from `WORLD_SIZE`. Pass 1 to load all of the data.
        steps_per_epoch: Make every epoch this many full batches. An epoch goes on in the data where
            the previous epoch stopped. The data is reshuffled whenever it is used up.
        on_error: What to do with a bad sample: "raise" an error, "skip" the sample, which shortens
            the batch, or "replace" it with another sample.
        error_budget: The share of all samples so far that may fail under "skip" or "replace".
            Beyond it the loader raises, once at least 32 samples have failed.

    Attributes:
        source: The source that was given. Like the attributes below, it is only for reading.
        batch_sampler: The batch sampler that was given, or None.
        batch_size: The number of samples in a batch, or None with a batch sampler.
        num_workers: The number of workers.

    Raises:
        SampleError: From `next()`, in place of a batch with a bad sample. Iteration can go on.
        FormatError: From `next()`, if a shard is damaged.
        WorkerError: From `next()`, if a worker hangs, cannot start, or keeps dying.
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
        """Iterate over the next epoch, which follows the last epoch that delivered a batch."""
        batches, workers = iter(self._coordinator), self._coordinator.executor.workers
        if workers.is_default:
            self.num_workers = workers.count
        return batches

    def __len__(self) -> int:
        """The number of batches in an epoch, on this rank.

        Raises:
            TypeError: If the number is unknown, as after a `Filter` or for shards that have not
                been counted. `steps_per_epoch` gives any loader a length.
        """
        return self._coordinator.batches_in_epoch()

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch. An iterator that is in use goes there too.

        If `load_state_dict` has just restored a position in that epoch, the position is kept.

        Args:
            epoch: The number of the epoch, counted from 0.
        """
        self._coordinator.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last delivered batch, for `load_state_dict`.

        The result is a small dict that can be saved as JSON. Its "epoch" is that batch's epoch.
        """
        return self._coordinator.state()

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Resume from a saved position. The next iterator gives the rest of that epoch.

        If nothing was left of the epoch, the iterator gives the following epoch.

        Args:
            state: This rank's `state_dict()`, or a list of the states of all ranks. With the list,
                a stream resumes at once on any number of ranks.

        Raises:
            ValueError: If the state is for other data or another order, or if it is from another
                rank and does not tell this rank's position.
        """
        self._coordinator.restore(state)

    @property
    def sampler(self) -> Any:
        """The sampler that was given, or None if a batch sampler was given.

        Without either, it is an object that has only the loader's `set_epoch`. That serves trainers
        which call `loader.sampler.set_epoch(epoch)`.
        """
        config = self._coordinator.config
        own = config.any_sampler is None
        return SimpleNamespace(set_epoch=self.set_epoch) if own else config.sampler

    @property
    def indices(self) -> Any:
        """The source's row for each sample of the latest batch, as an int64 array.

        -1 marks a row that was repeated to keep the ranks in step. A sampler's keys come as a list
        if they are not all integers. The value is None before the first batch, for several shards
        that have not been counted, and for a mix with streams.
        """
        return self._coordinator.indices()

    @property
    def errors(self) -> list[SampleError]:
        """A `SampleError` for each skipped or replaced sample and each damaged shard."""
        return self._coordinator.errors.errors()

    def stats(self) -> "Stats":
        """Return a report of where the time has gone so far. Print it, or call its `to_dict()`."""
        return self._coordinator.executor.stats()

    def section(self, name: str) -> AbstractContextManager[None]:
        """Time a `with` block of your training loop as a row of `stats()`.

        Once torch uses a GPU, the time is measured on the GPU.

        Args:
            name: The name of the row.
        """
        return self._coordinator.clock.section(str(name))

    def record_stream(self, stream: Any) -> None:
        """Name a CUDA stream that reads pinned batches in a way that torch hides.

        Call it once, before the loop, if the stream reads batches through `data_ptr()`, an
        extension, compiled code or NumPy output. The loader then waits for the stream before it
        reuses a batch's memory. torch's own operations need no call, on any stream.

        Args:
            stream: A `torch.cuda.Stream`.
        """
        self._coordinator.record_stream(stream)

    def close(self) -> None:
        """End the workers and free the shared memory. Batches that you still hold stay valid."""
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
