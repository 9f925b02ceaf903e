"""Train a small network on folders of 32 x 32 images, such as CIFAR-10.

    python train.py DATA                        # DATA holds train/ and test/
    torchrun --nproc-per-node 2 train.py DATA   # the same run on two ranks

It uses a GPU if there is one. Kill it at any time: the same command goes on from the checkpoint,
also with another number of ranks.
"""

import argparse
import os
from pathlib import Path

import torch
from torch import distributed, nn

import ringload as rl
from ringload import ops

MEAN, STD = (0.491, 0.482, 0.447), (0.247, 0.243, 0.262)


def network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in (3, 16), (16, 32), (32, 64):
        layers += nn.Conv2d(before, after, 3, padding=1, bias=False), nn.BatchNorm2d(after)
        layers += nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 4 * 4, classes))


def accuracy(model: nn.Module, loader: rl.Loader, device: str) -> float:
    model.eval()
    counts = torch.zeros(2, device=device)
    with torch.no_grad():
        for batch in loader:
            real = torch.from_numpy(loader.indices >= 0).to(device)  # Not a repeat for evenness.
            right = model(batch["image"]).argmax(1) == batch["label"]
            counts += torch.stack([(right & real).sum(), real.sum()])
    if distributed.is_initialized():
        distributed.all_reduce(counts)
    model.train()
    return float(counts[0] / counts[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=96, help="of all ranks together")
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    parser.add_argument("--save-every", type=int, default=20, metavar="STEPS")
    args = parser.parse_args()

    rank, ranks = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))
    device = f"cuda:{os.getenv('LOCAL_RANK', '0')}" if torch.cuda.is_available() else "cpu"
    if device != "cpu":
        torch.cuda.set_device(device)
    if ranks > 1:
        distributed.init_process_group("gloo" if device == "cpu" else "nccl")

    options = {"batch_size": args.batch_size // ranks, "output": "torch", "device": device}
    augment = [ops.RandomCrop(32, padding=4), ops.RandomHorizontalFlip()]
    finish = [ops.Normalize(MEAN, STD), ops.ToCHW()]
    source = rl.ImageFolder(args.data / "train")
    train = rl.Loader(source, [ops.Decode(), *augment, *finish], shuffle=True, **options)
    test = rl.Loader(rl.ImageFolder(args.data / "test"), [ops.Decode(), *finish], **options)

    torch.manual_seed(0)
    model = network(len(source.classes)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    parts = {"model": model, "optimizer": optimizer, "loader": train}
    if args.checkpoint.exists():
        for name, state in torch.load(args.checkpoint, map_location=device).items():
            parts[name].load_state_dict(state)
    parallel = nn.parallel.DistributedDataParallel(model) if ranks > 1 else model

    def save() -> None:
        if rank == 0:  # The loader's state is the same on every rank.
            partial = args.checkpoint.with_suffix(".partial")
            torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
            partial.replace(args.checkpoint)

    for epoch in range(train.state_dict()["epoch"], args.epochs):
        train.set_epoch(epoch)
        for step, batch in enumerate(train, 1):
            optimizer.zero_grad()
            nn.functional.cross_entropy(parallel(batch["image"]), batch["label"]).backward()
            optimizer.step()
            if step % args.save_every == 0:
                save()
        save()
        score = accuracy(model, test, device)
        if rank == 0:
            print(f"epoch {epoch}: {score:.1%} of the test images are right", flush=True)
    if rank == 0:
        print(train.stats())
    if ranks > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
