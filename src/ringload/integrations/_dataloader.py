"""PyTorch's DataLoader on the ring."""

import copy
import inspect
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch.utils import data

from ringload._core._config import Config, WorkerConfig
from ringload._core._errors import Failure, RingloadError, StateError
from ringload._core._op import flat_ops
from ringload._native.rows import mix
from ringload._runtime._coordinator import Coordinator
from ringload._schedule.sampled._user_sampler import watch_epochs
from ringload._stats._report import Stats
from ringload.integrations._collation import Collation, InProcessBatch, fetches_batches
from ringload.integrations._hub_tables import hub_natively
from ringload.integrations._native import Native
from ringload.integrations._native_datasets import dataset_natively
from ringload.integrations._replicas import Fetched, InProcessSampler, Replica, Replicas
from ringload.integrations._reraising import as_raised
from ringload.outputs import missing_gpu, relaxed_capture
from ringload.sources.tables._hub import is_dataset

_STATE_VERSION = 1
_NO_GPU = "pin_memory=True has no effect without a CUDA GPU."
_STOCK_ARGUMENTS = inspect.signature(data.DataLoader).parameters

_Sample_co = TypeVar("_Sample_co", covariant=True)


class _Singly:
    """A sampler as a batch sampler, for `batch_size=None`."""

    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler

    def __iter__(self) -> Iterator[list[Any]]:
        return ([key] for key in self.sampler)

    def __len__(self) -> int:
        return len(self.sampler)


class _Keys:
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __getitem__(self, key: Any) -> Any:
        return key

    def __len__(self) -> int:
        return len(self._dataset)


class _Built(NamedTuple):
    """The insides, and the attributes of the DataLoader that they were made from."""

    setup: object
    coordinator: Coordinator


def _unchanged(batch: Any) -> Any:
    return batch


class DataLoader(data.DataLoader[_Sample_co], Generic[_Sample_co]):  # type: ignore[misc]
    """A drop-in `torch.utils.data.DataLoader` that loads with ringload's workers.

    It has PyTorch's arguments, order for a seed, batch types and exception types. It adds
    `stats()`, resuming, and recovery from dead workers. Large tensors are views of shared memory,
    which stay valid for as long as you hold them.

    Args:
        dataset: A map-style dataset or an `IterableDataset`.
        batch_size, shuffle, sampler, batch_sampler, drop_last, generator: As in PyTorch.
        num_workers, collate_fn, timeout, persistent_workers: As in PyTorch.
        pin_memory: As in PyTorch, but only for CUDA.
        worker_init_fn: As in PyTorch. Seeding in it does not affect a map-style dataset's random
            draws, which are seeded for each batch.
        multiprocessing_context: As in PyTorch. The default is "fork", unless you have set another
            start method.
        prefetch_factor: As in PyTorch, up to 128 batches in all.
        pin_memory_device: Has no effect.
        in_order: Has no effect. Batches always come in order.
        native: Run the dataset's transforms on ringload's ops, if it is an image folder of
            torchvision or timm, or a `CocoDetection` in `wrap_dataset_for_transforms_v2`. A Hugging
            Face `Dataset` is read in place. A warning names any transform that runs unchanged.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Any = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Any = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        native: bool = False,
    ) -> None:
        given = dict(locals())
        # An older torch lacks some of them.
        super().__init__(**{name: given[name] for name in _STOCK_ARGUMENTS if name in given})
        self.native, self.in_order = native, in_order
        self._pipe_group: Any = None
        self._streams: tuple[Any, ...] = ()
        watch_epochs(self.sampler if self.batch_sampler is None else self.batch_sampler)
        self._built: _Built | None = None
        self._seeded = self._resuming = False
        self._latest: Callable[[], _Iterator | None] | None = None

    def __getstate__(self) -> dict[str, Any]:
        unbuilt = {"_built": None, "_seeded": False, "_resuming": False, "_latest": None}
        return {**vars(self), **unbuilt, "_pipe_group": None, "_streams": ()}

    @property
    def _coordinator(self) -> Coordinator:
        return self._built.coordinator if self._built else self._current()

    def _current(self) -> Coordinator:
        """The coordinator, made again if attributes that it depends on have been changed."""
        native = Native(self.dataset, None)
        if self.native:
            convert = hub_natively if is_dataset(self.dataset) else dataset_natively
            native = convert(self.dataset, self.collate_fn)
        if native.warning and self._built is None:
            warnings.warn(native.warning, stacklevel=3)
        names = "num_workers collate_fn worker_init_fn timeout pin_memory prefetch_factor"
        setup = native.steps, native.collates, [getattr(self, name) for name in names.split()]
        gone = self._built is None or self._built.coordinator.executor.closed
        if gone or (self._built and self._built.setup != setup and not self._resuming):
            if self._built:
                self._built.coordinator.executor.close()
            self._built, self._seeded = _Built(setup, self._build(native)), False
        assert self._built
        return self._built.coordinator

    def _build(self, native: Native) -> Coordinator:
        source = native.source
        workers, batched = self.num_workers, self.batch_sampler is not None
        self._replica = Replica(
            self.dataset,
            workers,
            self.worker_init_fn,
            self.collate_fn,
            self.batch_size,
            self.drop_last,
        )
        iterable = isinstance(self.dataset, data.IterableDataset)
        indices = self.batch_sampler if batched else _Singly(self.sampler)
        fetch = source.__getitems__ if batched and fetches_batches(source) else None
        collate: Any = Collation(self.collate_fn, batched, fetch)
        self._in_process = None if workers else InProcessBatch(None if iterable else collate)
        if native.collates:
            collate = self._in_process = None
        elif iterable and self._in_process:
            source, indices = [0], InProcessSampler(self._replica, self._in_process)
        elif iterable:
            source, indices, collate = (
                Replicas(self._replica),
                None,
                Collation(_unchanged, False, None),
            )
        elif fetch:
            source = _Keys(source)
        self._as_list = collate is None
        context = self.multiprocessing_context or torch.multiprocessing
        pins = self.pin_memory and not missing_gpu(None, may_start=False)
        if self.pin_memory and not pins:
            warnings.warn(_NO_GPU, stacklevel=4)
        self._pins, self._pins_itself = pins, pins and self._in_process is not None
        start_method = context.get_start_method(allow_none=True) or "fork"
        depth = max(1, (self.prefetch_factor or 0) * workers) if workers else None
        config = Config(
            source=source,
            workers=replace(
                WorkerConfig.of(workers, start_method, self.timeout or None), depth=depth
            ),
            ops=flat_ops("ops", native.steps or ()),
            batch_sampler=indices,
            collate_fn=self._in_process or collate,
            output="torch",
            pin_memory=pins and not self._pins_itself,
            worker_init_fn=self._replica,
            world_size=1,
            tells_epochs=False,
        )
        coordinator = Coordinator(config)
        for stream in self._streams:
            coordinator.record_stream(stream)
        return coordinator

    def _seed(self, seed: int, epoch: int, pipe_seed: int | None) -> None:
        """New workers come with it, which see the dataset as it is then."""
        self._replica.pipe_seed = pipe_seed
        self._replica.world_size, self._replica.rank = data.dataloader._get_distributed_settings()
        if not self.num_workers:
            self._replica.shard_pipe(0)
        self._replica.seed, self._replica.epoch, self._seeded = seed, epoch, True
        # Where PyTorch's own draws can be repeated exactly, they are left alone.
        reseeds = self.num_workers > 0 and not isinstance(self.dataset, data.IterableDataset)
        self._coordinator.redraw(seed, epoch, reseeds)

    def _draw_seeds(self, epoch: int) -> None:
        """In PyTorch's order, so that the generator ends up in the same state."""
        pipe_seed = self._draw_pipe_seed()
        if not (self._seeded and self.persistent_workers):
            seed = torch.empty((), dtype=torch.int64).random_(generator=self.generator)
            self._seed(int(seed), epoch, pipe_seed)
            if self.num_workers:
                self._draw_pipe_seed()
        elif pipe_seed is not None:
            self._seed(mix(self._replica.seed, epoch) >> 1, epoch, pipe_seed)

    def _draw_pipe_seed(self) -> int | None:
        """The same on all ranks."""
        if not isinstance(self.dataset, data.IterDataPipe):
            return None
        if self._pipe_group is None and data.dataloader._get_distributed_settings()[0] > 1:
            self._pipe_group = torch.distributed.new_group(backend="gloo")
        return int(data.dataloader._share_dist_seed(self.generator, self._pipe_group))

    def __iter__(self) -> Iterator[Any]:
        if self._latest and (earlier := self._latest()) is not None:
            earlier.step_aside()
        coordinator = self._current()
        if not self._resuming:
            self._draw_seeds(coordinator.upcoming_epoch())
        iterator = _Iterator(self, coordinator)
        self._latest = weakref.ref(iterator)
        return iterator

    @property
    def indices(self) -> Any:
        """The sampler's keys for the latest batch, or None for an `IterableDataset`."""
        iterable = isinstance(self.dataset, data.IterableDataset)
        return None if iterable else self._coordinator.indices()

    def stats(self) -> Stats:
        """Return a report of where the time has gone so far. Print it, or call its `to_dict()`."""
        return self._coordinator.executor.stats()

    def section(self, name: str) -> AbstractContextManager[None]:
        """Time a `with` block of your training loop as the row `name` of `stats()`."""
        return self._coordinator.clock.section(str(name))

    def record_stream(self, stream: Any) -> None:
        """Name a CUDA stream that reads pinned batches unseen, as in `Loader.record_stream`."""
        self._coordinator.record_stream(stream)
        self._streams += (stream,)

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last delivered batch, for `load_state_dict`."""
        state = self._coordinator.state()
        seed = [self._replica.seed, self._replica.epoch] if self._seeded else None
        pipe = {} if self._replica.pipe_seed is None else {"pipe_seed": self._replica.pipe_seed}
        return {"version": _STATE_VERSION, "base_seed": seed, **pipe, "loader": state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a saved position. The next iterator gives the rest of that epoch.

        If the epoch had ended, the iterator gives the following epoch.

        Args:
            state: The `state_dict()` of a ringload `DataLoader`.

        Raises:
            ValueError: If the state is from another kind of loader, or for other data.
        """
        if not isinstance(state, Mapping) or not {"base_seed", "loader"} <= state.keys():
            raise StateError("This is not a ringload DataLoader's state. Pass its state_dict().")
        if state.get("version") != _STATE_VERSION:
            raise StateError(f"The state has version {state.get('version')}. Upgrade ringload.")
        inner = state["loader"]
        self._current().restore(inner)
        if state["base_seed"]:
            seed, epoch = state["base_seed"]
            self._seed(seed, epoch, state.get("pipe_seed"))
        self._resuming = bool(state["base_seed"] and inner["position"] and not inner["ended"])

    def close(self) -> None:
        """End the workers and free the shared memory. A later iterator starts new workers."""
        if self._built:
            self._built.coordinator.executor.close()
        self._resuming = False


class _Iterator:
    def __init__(self, owner: DataLoader[Any], coordinator: Coordinator) -> None:
        self._owner, self._coordinator, self._batches = owner, coordinator, iter(coordinator)
        self._in_process, self._as_list = owner._in_process, owner._as_list
        self._executor, self._started, self._rows = coordinator.executor, False, 0
        self._aside: dict[str, Any] | None = None

    def step_aside(self) -> None:
        """A newer iterator takes the workers, and with them the replicas of an iterable."""
        if self._started and self._coordinator.executor.spec.order.is_iterable:
            self._aside, self._started = self._owner.state_dict(), False

    def __iter__(self) -> "_Iterator":
        return self

    def __len__(self) -> int:
        return len(self._owner)

    def __next__(self) -> Any:
        with self._executor.lock:
            try:
                batch = self._advance()
            except RingloadError as error:
                raise as_raised(error) from None
            if isinstance(self._owner.dataset, data.IterableDataset):
                batch = self._unpack(batch)
        owner = self._owner
        if owner._pins_itself or (owner._pins and _pins_in_its_own_way(batch)):
            return _pinned_by_torch(batch)
        return list(batch) if self._as_list and isinstance(batch, tuple) else batch

    def _advance(self) -> Any:
        if state := self._aside:
            self._aside, self._owner = None, copy.copy(self._owner)
            self._owner.load_state_dict(state)
            self._coordinator = self._owner._coordinator
            self._coordinator.set_epoch(state["loader"]["epoch"])
            self._batches = iter(self._coordinator)
        self._started, self._owner._resuming = True, False
        try:
            batch = next(self._batches)
        except StopIteration:
            self._end()
            raise
        if in_process := self._in_process:
            batch, in_process.batch = in_process.batch, None
        return batch

    def _unpack(self, fetched: Fetched | Failure | Exception) -> Any:
        """What a replica of an iterable has sent."""
        owner = self._owner
        rows, batch = fetched if isinstance(fetched, tuple) else (0, None)
        self._coordinator.clock.recount((owner.batch_size or 1) if self._in_process else 1, rows)
        if not isinstance(fetched, tuple):
            raise as_raised(fetched.exception()) if isinstance(fetched, Failure) else fetched
        self._rows += rows
        if (length := owner._IterableDataset_len_called) is not None and self._rows > length:
            warnings.warn(
                f"Length of IterableDataset {type(owner.dataset).__name__} is {length:,}, but more "
                "samples than that have come. Each worker runs its own copy of the dataset, so "
                "divide the samples by torch.utils.data.get_worker_info(), or correct __len__.",
                stacklevel=3,
            )
        return batch

    def _end(self) -> None:
        executor = self._coordinator.executor
        if self._started and executor.workers.count and not self._owner.persistent_workers:
            self._started = False
            # If another thread has the lock, its iterator is using the workers.
            if (lock := executor.lock).acquire(blocking=False):
                try:
                    executor.end_workers()
                finally:
                    lock.release()

    __del__ = _end


def _pinned_by_torch(batch: Any) -> Any:
    if not torch.cuda.is_available():  # Only starting CUDA could tell.
        warnings.warn(_NO_GPU, stacklevel=3)
        return batch
    with relaxed_capture():
        return data._utils.pin_memory.pin_memory(batch)


def _pins_in_its_own_way(batch: Any) -> bool:
    return hasattr(type(batch), "pin_memory") and not isinstance(batch, torch.Tensor)
