"""A loader as Accelerate expects one that it has prepared itself."""

import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch
from accelerate.state import GradientState
from accelerate.utils import broadcast_object_list, send_to_device

from ringload._core._errors import RingloadError
from ringload._loader import Loader, coordinator_of, loader_around
from ringload._runtime._coordinator import Coordinator
from ringload._stats._report import Stats
from ringload.integrations._dataloader import DataLoader
from ringload.integrations._rank_states import RankStates


def prepare(accelerator: Any, loader: Any) -> "PreparedLoader":
    """Prepare a ringload loader for Accelerate, in place of `accelerator.prepare(loader)`.

    Call it on every rank, before the loader's first batch. From then on, use only the result.

    Args:
        accelerator: An `accelerate.Accelerator`.
        loader: A `Loader`, or ringload's `DataLoader`.

    Returns:
        A loader of this rank's share, whose batches are on the accelerator's device. It takes part
        in `accumulate`, `gather_for_metrics`, `save_state` and `load_state`. It has a `Loader`'s
        `len()`, `set_epoch`, `state_dict`, `load_state_dict`, `indices`, `stats`, `section`,
        `record_stream` and `close`.
    """
    prepared = loader if isinstance(loader, PreparedLoader) else PreparedLoader(accelerator, loader)
    number = len(accelerator._dataloaders)
    accelerator.prepare_data_loader(prepared)
    if prepared._rank_states is None:
        states = prepared._rank_states = RankStates(number, accelerator.process_index)
        alive = weakref.ref(prepared)  # Hooks outlive `free_memory`.

        def save(models: Any, weights: Any, folder: str) -> None:
            if (kept := alive()) is not None:
                states.write(folder, kept.state_dict())

        accelerator.register_save_state_pre_hook(save)
        accelerator.register_load_state_pre_hook(lambda models, folder: states.read(folder))
    return prepared


def data_parallel_share(accelerator: Any) -> tuple[int, int]:
    """Ranks that split one model or one sequence between them need the same batches."""
    mesh, peers = accelerator._prepare_device_mesh(), 1
    for name in ("tp", "cp"):
        if mesh is not None and name in mesh.mesh_dim_names:
            peers *= mesh[name].size()
    return accelerator.process_index // peers, accelerator.num_processes // peers


class PreparedLoader:
    """Reads one batch ahead, because Accelerate must know the last batch while it is in use.

    `indices` and `state_dict()` are those of the batch handed out.
    """

    _is_accelerate_prepared = use_stateful_dataloader = True

    def __init__(self, accelerator: Any, loader: Any) -> None:
        if accelerator.split_batches:
            raise ValueError(
                "ringload does not split batches. Leave out split_batches=True, and divide "
                "batch_size by the number of ranks."
            )
        self._given, self._share = loader, data_parallel_share(accelerator)
        self._world_size = self._share[1]
        if isinstance(loader, Loader):
            self.dataset, self._share = (
                loader.source,
                coordinator_of(loader).given_share(*self._share),
            )
            seed = coordinator_of(loader).sampler_seed(loader.state_dict()["setup"]["seed"])
        elif isinstance(loader, DataLoader):
            self.dataset = loader.dataset
            if self._world_size > 1 and isinstance(self.dataset, torch.utils.data.IterableDataset):
                raise ValueError(
                    "A DataLoader cannot share an IterableDataset between ranks. Use "
                    "ringload.Loader, with steps_per_epoch if the dataset has no length."
                )
            seed = coordinator_of(loader).sampler_seed(torch.initial_seed())
        else:
            raise TypeError(
                f"Expected a ringload.Loader or a ringload.torch.DataLoader, not {type(loader)}. "
                "Pass anything else to accelerator.prepare()."
            )
        self._seed = broadcast_object_list([seed])[0]
        self._inner()
        # Among CPU ranks the device is "cpu:0", and torch would copy every batch to it.
        places = accelerator.device_placement and accelerator.device.type != "cpu"
        self._device = accelerator.device if places else None
        self._non_blocking = accelerator.non_blocking
        self.batch_size = loader.batch_size
        self.end_of_dataloader = False
        self.indices: Any = None
        self._state: dict[str, Any] | None = None
        self._rank_states: RankStates | None = None

    def _inner(self, renew: bool = False) -> Coordinator:
        """A DataLoader makes a new one after `close()`, and on `renew` if it has been changed."""
        renews = renew and isinstance(self._given, DataLoader)
        coordinator: Coordinator = self._given._current() if renews else coordinator_of(self._given)
        coordinator.share_contiguously(*self._share, self._seed)
        return coordinator

    def _public(self, renew: bool = False) -> Loader:
        """The user's own `Loader`, whose methods may be overridden, or else one like it."""
        coordinator = self._inner(renew)
        return self._given if isinstance(self._given, Loader) else loader_around(coordinator)

    def __iter__(self) -> Iterator[Any]:
        self._inner(renew=True)
        batches, gradients = iter(self._given), GradientState()
        self.end_of_dataloader, self._state = False, None
        gradients._add_dataloader(self)
        try:
            # Another iterator may run between two batches, so what is read ahead stays in here.
            ahead = self._read(batches)
            while ahead:
                batch, self.indices, self._state = ahead
                placed, self.end_of_dataloader = self._placed(batch), False
                try:
                    ahead = self._read(batches)
                except Exception:  # The good batch before it comes first.
                    yield placed
                    raise
                if not ahead:
                    self.end_of_dataloader, self._state = True, None
                yield placed
        finally:
            gradients._remove_dataloader(self)

    def _read(self, batches: Iterator[Any]) -> tuple[Any, Any, dict[str, Any]] | None:
        """The next batch with its indices and the state behind it, or None at the end."""
        for batch in batches:
            return batch, self._given.indices, self._present_state()
        return None

    def _placed(self, batch: Any) -> Any:
        if self._device is None:
            return batch
        return send_to_device(batch, self._device, non_blocking=self._non_blocking)

    @property
    def remainder(self) -> int:
        """Where `gather_for_metrics` cuts the results of the last step."""
        if not self.end_of_dataloader:
            return -1
        rows = self._inner().last_step_rows(self._world_size)
        if rows and isinstance(self._given, DataLoader) and self._given.batch_sampler is None:
            rows = None if self._world_size > 1 else 0  # Each item is a batch of unknown size.
        if rows is None:
            warnings.warn(
                "gather_for_metrics cannot drop the rows that even out the ranks here. That needs "
                "an indexed source, a batch size, and no sampler that shards itself.",
                stacklevel=2,
            )
        return rows or 0

    def __len__(self) -> int:
        iterable = isinstance(self.dataset, torch.utils.data.IterableDataset)
        return len(self._given if iterable else self._public())

    def set_epoch(self, epoch: int) -> None:
        self._public(renew=True).set_epoch(epoch)
        self._state = None

    def state_dict(self) -> dict[str, Any]:
        self._inner()
        return self._state or self._present_state()

    def _present_state(self) -> dict[str, Any]:
        state: dict[str, Any] = self._given.state_dict()
        return state if "epoch" in state else {**state, "epoch": state["loader"]["epoch"]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._inner(renew=True)
        self._given.load_state_dict(
            self._rank_states.completed(state) if self._rank_states else state
        )
        self._state = None

    @property
    def _coordinator(self) -> Coordinator:
        """Where `time_layers` finds the clock, as in a DataLoader."""
        return self._inner()

    def stats(self) -> Stats:
        return self._public().stats()

    def section(self, name: str) -> AbstractContextManager[None]:
        return self._public().section(name)

    def record_stream(self, stream: Any) -> None:
        self._given.record_stream(stream)

    def close(self) -> None:
        self._given.close()

    @property
    def sampler(self) -> Any:
        """`skip_first_batches` asks for this, to put a stock DataLoader in our place."""
        raise _NoSampler(
            "skip_first_batches cannot take a ringload loader. Leave it out: load_state has "
            "already restored the position. The Trainer needs ringload.huggingface.TrainerMixin, "
            "and a version of transformers that has Trainer.get_resumed_dataloader."
        )


class _NoSampler(RingloadError, AttributeError):
    pass
