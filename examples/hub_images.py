"""Train a ResNet on the Parquet files of a Hugging Face image data set, as they were downloaded.

    python hub_images.py "data/train-*.parquet"
    python hub_images.py "cifar10/plain_text/train-*.parquet" --image img --size 32

It needs pyarrow and torchvision, but not `datasets`. It uses a GPU if there is one.
"""

import argparse

import torch
import torchvision

import ringload as rl
from ringload import ops

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("files")
parser.add_argument("--image", default="image", metavar="COLUMN")
parser.add_argument("--label", default="label", metavar="COLUMN")
parser.add_argument("--size", type=int, default=224)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--batch-size", type=int, default=128)
args = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"

source = rl.Parquet(args.files, {"image": args.image, "label": args.label})
steps = [
    ops.Decode(),
    ops.RandomResizedCrop(args.size),
    ops.RandomHorizontalFlip(),
    ops.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ops.ToCHW(),
]
options = {"batch_size": args.batch_size, "drop_last": True, "output": "torch", "device": device}
loader = rl.Loader(source, steps, shuffle=True, **options)
if not source.classes:
    parser.error(f"the column {args.label!r} is no ClassLabel")
print(f"{len(source):,} images in {len(source.classes):,} classes")

torch.manual_seed(0)
model = torchvision.models.resnet18(num_classes=len(source.classes)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
for epoch in range(args.epochs):
    total = torch.zeros((), device=device)
    for batch in loader:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"])
        loss.backward()
        optimizer.step()
        total += loss.detach()
    print(f"epoch {epoch}: loss {total / len(loader):.3f}", flush=True)
print(loader.stats())
