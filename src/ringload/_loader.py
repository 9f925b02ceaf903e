"""The public loader: its arguments, checked and handed to the parts that act on them."""

import multiprocessing
import operator
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from ringload._collate._error_policy import Ledger
from ringload._collate._padding import Padding
from ringload._core._errors import SampleError
from ringload._core._op import Op, flat_ops, name_of
from ringload._core._resources import default_workers
from ringload._core._seeding import owns_generator
from ringload._core._source_epochs import UsersEpochs
from ringload._native.meter import Stage
from ringload._runtime._coordinator import Run
from ringload._runtime._epochs import Traversal
from ringload._runtime._executor import Engine
from ringload._runtime._processes import Staffing
from ringload._runtime._spec import Job
from ringload._schedule._tasks import Order
from ringload._shards import as_stream
from ringload._stats._clock import Clock
from ringload.outputs import output_for

if TYPE_CHECKING:
    from ringload._stats._report import Stats


class Loader:
    """Iterates over batches that worker processes make from `source` with `ops`.

    A batch has the structure of a sample. Its large arrays are views of shared memory, which is
    reused only when nothing refers to them any more, so batches may be kept and changed freely.
    Workers start at the first `next()`, and stay until `close()` or garbage collection.

    Args:
        source: Anything with `__len__` and `__getitem__`; or a stream, which is `TFRecords`,
            `TarShards`, an iterable or a generator function.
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
        num_workers: By default, this rank's share of the usable cores. 0 runs in this process.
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

    _tells_epochs = True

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
        sampled = sampler is not None or batch_sampler is not None
        stream = as_stream(source, sampled)
        if stream and sampled:
            raise ValueError("A stream has no indices to sample. Use shuffle=True instead.")
        batch_size = _at_least(1, "batch_size", batch_size)
        if sampler is not None and shuffle:
            raise ValueError("A sampler decides the order. Leave out shuffle=True.")
        if batch_sampler is not None and (
            batch_size != 1 or shuffle or drop_last or sampler is not None
        ):
            raise ValueError(
                "A batch_sampler decides the batches. "
                "Leave out batch_size, shuffle, sampler and drop_last."
            )
        if collate_fn and pad_value is not None:
            raise ValueError("A collate_fn does its own padding. Leave out pad_value.")
        if start_method not in multiprocessing.get_all_start_methods():
            raise ValueError(
                f'start_method must be "fork", "forkserver" or "spawn", not {start_method!r}.'
            )
        if timeout is not None and timeout < 0:
            raise ValueError(f"timeout must be a number of seconds or None, not {timeout!r}.")
        if on_error not in ("raise", "skip", "replace"):
            raise ValueError(f'on_error must be "raise", "skip" or "replace", not {on_error!r}.')
        if not 0 <= error_budget <= 1:
            raise ValueError(f"error_budget must be between 0 and 1, not {error_budget!r}.")

        self.source, self._sampler, self.batch_sampler = source, sampler, batch_sampler
        self.batch_size = batch_size if batch_sampler is None else None
        self.num_workers = (
            default_workers() if num_workers is None else _at_least(0, "num_workers", num_workers)
        )
        self._workers_by_default = num_workers is None
        size = 0 if sampled or stream else len(source)
        if steps_per_epoch is not None:
            steps_per_epoch = _at_least(1, "steps_per_epoch", steps_per_epoch)
            if not (size or sampled or stream):
                raise ValueError("The source is empty, so steps_per_epoch cannot be met.")
        seed, listed = operator.index(seed) % 2**64, sampled or stream is not None
        job = Job(
            source,
            flat_ops("ops", ops),
            Order(
                size,
                seed,
                shuffle,
                listed,
                bool(steps_per_epoch),
                batched=batch_sampler is not None,
            ),
            Padding(pad_value, stream._ragged if stream else ()),
            collate_fn,
            flat_ops("batch_ops", batch_ops),
            worker_init_fn,
            on_error=on_error,
            tells_source=self._tells_epochs,
        )
        _warn_of_own_generators(job)
        self._clock, self._ledger = Clock(), Ledger(error_budget)
        self._engine = Engine(
            job,
            Staffing(self.num_workers, start_method, timeout),
            output_for(output, device, pin_memory),
            flat_ops("device_ops", device_ops),
            self._clock,
            UsersEpochs(source) if self._tells_epochs and not stream else None,
        )
        self._run = Run(
            self._engine,
            stream,
            _at_least(1, "shuffle_bytes", shuffle_bytes),
            batch_sampler if sampler is None else sampler,
            (batch_size, drop_last, collate_fn is not None, steps_per_epoch),
            rank if rank is None else _at_least(0, "rank", rank),
            world_size if world_size is None else _at_least(1, "world_size", world_size),
            self._tells_epochs,
        )

        for number, op in enumerate(job.ops):
            if isinstance(op, Op):
                own_source = self._engine.job.stages()[Stage.READ].python
                op._check_place(job.ops[:number], own_source, stream is not None)

    def __iter__(self) -> Iterator[Any]:
        """Iterate over the next epoch: the one after the last that delivered a batch."""
        if self._workers_by_default and not self._engine.started:
            # Some launchers start the other ranks only after the loader has been made.
            self._engine.restaff(workers=default_workers())
            self.num_workers = self._engine.staffing.workers
        return Traversal(self._run.progress(announce=True), self._engine, self._ledger)

    def __len__(self) -> int:
        return len(self._run.progress().cutting)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`, or stay at a position just restored in it.

        An iterator in use follows.
        """
        with self._engine.lock:
            self._run.progress().set_epoch(_at_least(0, "epoch", epoch))
            if self._engine.users_epochs:
                self._engine.users_epochs.give_way()

    def state_dict(self) -> dict[str, Any]:
        """The place behind the last delivered batch, as JSON. Its "epoch" is that batch's."""
        return self._run.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved place. Raises ValueError if it is for other data or another order."""
        with self._engine.lock:
            self._run.restore(state)

    @property
    def sampler(self) -> Any:
        """The one given or else, for trainers that tell the epoch only there, our `set_epoch`."""
        own = self._sampler is None and self.batch_sampler is None
        return SimpleNamespace(set_epoch=self.set_epoch) if own else self._sampler

    @property
    def indices(self) -> Any:
        """The source rows of the batch just delivered, as int64, or None before the first.

        -1 marks a row repeated to keep the ranks in step. A sampler's keys come as a list if they
        are not all integers. Several shards have rows only once they are counted.
        """
        progress = self._run.progress()
        if progress.last is None:
            return None
        planned = self._engine.job.indices(progress.last)
        return progress.mended.indices(planned) if progress.mended else planned

    @property
    def errors(self) -> list[SampleError]:
        """The samples that `on_error` has skipped or replaced, each once."""
        return self._ledger.errors()

    def stats(self) -> "Stats":
        """Where the time has gone so far. Print it, or call its `to_dict()`."""
        return self._engine.stats()

    def section(self, name: str) -> AbstractContextManager[None]:
        """Time a `with` block as a row of `stats()`. Once torch uses a GPU, it times the device."""
        return self._clock.section(str(name))

    def record_stream(self, stream: Any) -> None:
        """Say once that this `torch.cuda.Stream` reads pinned batches in a way that torch hides.

        That is through `data_ptr()`, an extension, compiled code or NumPy output. The loader sees
        torch's own operations, on any stream, without being told.
        """
        self._engine.record_stream(stream)

    def close(self) -> None:
        """End the workers and free the ring. Batches that are still held stay valid."""
        self._engine.close(True)

    def _restaff(self, **changes: Any) -> None:
        self._workers_by_default &= "workers" not in changes
        self._engine.restaff(**changes)
        self.num_workers = self._engine.staffing.workers

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _at_least(low: int, name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < low:
        raise ValueError(f"{name} must be an integer of at least {low}, not {value!r}.")
    return operator.index(value)


def _warn_of_own_generators(job: Job) -> None:
    for code in (job.source, *job.ops, job.collate_fn, *job.batch_ops):
        if getattr(code, "rng", None) is not True and owns_generator(code):
            warnings.warn(
                f"{name_of(code)} has a random generator of its own. Every worker gets a copy, so "
                "its draws repeat between workers and depend on timing. Rng from the global "
                "generators, or from the one that ops.Map(fn, rng=True) supplies.",
                stacklevel=3,
            )
