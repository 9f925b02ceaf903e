"""Makes the Hugging Face Trainer load through ringload."""

from typing import Any

import torch

from ringload._loader import Loader
from ringload.integrations._accelerate import PreparedLoader, data_parallel_share
from ringload.integrations._dataloader import DataLoader
from ringload.sources.tables._hub import is_dataset


class TrainerMixin:
    """Makes a Hugging Face `Trainer` load its data with ringload.

    List it before `transformers.Trainer`, or a subclass of it, among your class's bases::

        class Trainer(TrainerMixin, transformers.Trainer):
            pass

    Datasets are then loaded by `dataloader_num_workers` of ringload's workers, with the Trainer's
    collator, sampler and seed. In place of any dataset, you may pass ringload's `DataLoader` or a
    `Loader` with `output="torch"`. A resumed run goes on in the middle of its epoch.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        bases = cls.__mro__
        for base in bases[: bases.index(TrainerMixin)]:
            if base.__module__ == "transformers.trainer":
                raise TypeError(f"List TrainerMixin first among the bases of {cls.__name__}.")

    # The loaders are not registered with the accelerator, which would keep the workers of every
    # evaluation alive.
    def _get_dataloader(
        self: Any,
        dataset: Any,
        description: str,
        batch_size: int,
        sampler_fn: Any = None,
        is_training: bool = False,
        dataloader_key: str | None = None,
    ) -> PreparedLoader:
        if not isinstance(dataset, Loader | DataLoader):
            dataset = _loader_for(self, dataset, description, batch_size, sampler_fn)
        elif dataset.batch_size not in (None, batch_size):
            name = f"per_device_{'train' if is_training else 'eval'}_batch_size"
            raise ValueError(
                f"The loader has batch_size={dataset.batch_size}, and the Trainer counts with "
                f"{batch_size}. Set {name} to the loader's."
            )
        return PreparedLoader(self.accelerator, dataset)

    def get_resumed_dataloader(self: Any, dataloader: PreparedLoader, num_batches: int) -> Any:
        """Move the loader past its first `num_batches`. The Trainer calls this when it resumes."""
        try:
            updates = -(-len(dataloader) // self.args.gradient_accumulation_steps)
        except TypeError:  # The Trainer takes a stream of unknown length for one long epoch.
            updates = self.args.max_steps
        epoch = self.state.global_step // updates
        dataloader._inner(renew=True).skip_to(epoch, num_batches)
        return dataloader


def _loader_for(
    trainer: Any, dataset: Any, description: str, batch_size: int, sampler_fn: Any
) -> Loader:
    args, collator = trainer.args, trainer.data_collator
    if is_dataset(dataset):
        dataset = trainer._remove_unused_columns(dataset, description=description)
    else:
        collator = trainer._get_collator_with_removed_columns(collator, description=description)

    order: dict[str, Any] = {"batch_size": batch_size, "drop_last": args.dataloader_drop_last}
    streamed = isinstance(dataset, torch.utils.data.IterableDataset)
    sampler = None if streamed or sampler_fn is None else sampler_fn(dataset)
    if type(sampler).__name__ == "BatchRebalanceSampler":
        raise ValueError(
            'ringload does not support train_sampling_strategy="batch_rebalance". '
            'Use "group_by_length".'
        )
    if sampler is not None:
        order["sampler"] = sampler
    rank, world_size = data_parallel_share(trainer.accelerator)
    return Loader(
        dataset,
        collate_fn=collator,
        seed=args.seed if args.data_seed is None else args.data_seed,
        output="torch",
        pin_memory=args.dataloader_pin_memory and args.device.type == "cuda",
        num_workers=args.dataloader_num_workers,
        start_method=args.dataloader_multiprocessing_context or "fork",
        rank=rank,
        world_size=world_size,
        **order,
    )
