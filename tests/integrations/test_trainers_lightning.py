"""Lightning takes ringload's loaders as they are."""

import os

import pytest
from support import in_ring
from trainers import Logged, flat, on_ranks

import ringload as rl

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(120)]

SIZE = 23
KINDS = ["Loader", "DataLoader"]


class GatheringLoader(rl.Loader):
    """As in the manual."""

    def state_dict(self):
        import torch

        states = [None] * torch.distributed.get_world_size()
        torch.distributed.all_gather_object(states, super().state_dict())
        return states


def make(kind, source, shuffle):
    if kind == "filtered" and shuffle:
        steps = [rl.ops.Filter(lambda sample: sample["labels"] % 5)]
        options = {"batch_size": 4, "shuffle": True, "steps_per_epoch": 3, "num_workers": 1}
        return GatheringLoader(source, steps, output="torch", **options)
    if kind != "DataLoader":
        return rl.Loader(source, batch_size=4, shuffle=shuffle, output="torch", num_workers=1)
    from ringload.torch import DataLoader

    return DataLoader(source, 4, shuffle, num_workers=1)


def fit(kind, folder, checkpoint=None, ranks=1, limit=None):
    """The batches of three epochs, and the samples read. Checkpoints follow steps and epochs."""
    import lightning
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint

    seen, validated = [], []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            assert in_ring(batch["x"])
            seen.append([self.current_epoch, batch["labels"].tolist()])
            return self.layer(batch["x"][:, :1]).mean()

        def validation_step(self, batch):
            validated.append(batch["labels"].tolist())

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    torch.manual_seed(0)
    saving = {"dirpath": folder / kind, "save_top_k": -1}
    callbacks = [
        ModelCheckpoint(filename="{step}", every_n_train_steps=1, **saving),
        ModelCheckpoint(filename="{epoch}", **saving),
    ]
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=ranks,
        strategy="ddp" if ranks > 1 else "auto",
        max_epochs=3,
        limit_train_batches=limit,
        callbacks=[] if checkpoint else callbacks,
        enable_checkpointing=not checkpoint,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    source = Logged(SIZE, folder / f"{kind}-{checkpoint}-{os.getpid()}.log")
    path = checkpoint and folder / kind / f"{checkpoint}.ckpt"
    trainer.fit(Model(), make(kind, source, True), make(kind, Logged(8), False), ckpt_path=path)
    assert trainer.train_dataloader.stats().batches == len(seen)
    assert flat(validated)[-8 // ranks :] == list(range(trainer.global_rank, 8, ranks))
    trainer.train_dataloader.close(), trainer.val_dataloaders.close()
    return seen, source.reads()


def check(kind, folder, ranks=1, limit=None):
    whole, _ = fit(kind, folder, None, ranks, limit)
    steps = len(whole) // 3
    places = {f"step={steps + 2}": steps + 2, "epoch=0": steps, f"step={steps}": steps}
    for checkpoint, done in places.items():
        rest, reads = fit(kind, folder, checkpoint, ranks, limit)
        if kind == "DataLoader" and ranks == 1:
            # Later epochs are shuffled by torch's global generator, which Lightning does not save.
            left = -done % steps
            assert rest[:left] == whole[done:][:left] and len(rest) == len(whole) - done, checkpoint
        else:
            assert rest == whole[done:], checkpoint
        assert reads[: len(rest[0][1])] == rest[0][1]
    return [flat(rows for number, rows in whole if number == epoch) for epoch in range(3)]


@pytest.mark.parametrize("kind", KINDS)
def test_fit_resumes_within_and_between_epochs(kind, tmp_path):
    epochs = check(kind, tmp_path)
    assert all(sorted(epoch) == list(range(SIZE)) for epoch in epochs)
    assert epochs[0] != epochs[1] != epochs[2]


def test_shortened_epochs_resume(tmp_path):
    assert [len(epoch) for epoch in check("Loader", tmp_path, limit=4)] == [16] * 3


def check_filtered(folder):
    whole, _ = fit("filtered", folder, None, ranks=2)
    return fit("filtered", folder, "step=5", ranks=2)[0] == whole[5:]


def test_two_ranks_resume_a_filtered_stream_from_gathered_states(tmp_path):
    assert on_ranks(2, tmp_path, __name__, "check_filtered") == [True, True]


def check_every_kind(folder):
    return flat(check(kind, folder, ranks=2) for kind in KINDS)


def test_two_ranks_share_each_epoch_and_resume(tmp_path):
    first, second = on_ranks(2, tmp_path, __name__, "check_every_kind")
    assert len(set(map(tuple, first[:3]))) == len(set(map(tuple, first[-3:]))) == 3
    for left, right in zip(first, second, strict=True):
        assert len(left) == len(right) == 12 and set(left + right) == set(range(SIZE))
