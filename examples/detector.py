"""Train a small Faster R-CNN from scratch on COCO-style data, and watch its loss fall.

    python detector.py coco/train2017 coco/annotations/instances_train2017.json

It needs torchvision, and uses a GPU if there is one.
"""

import argparse

import torch
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn

import ringload as rl
from ringload import ops

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("images")
parser.add_argument("annotations")
parser.add_argument("--size", type=int, default=320)
parser.add_argument("--batch-size", type=int, default=4)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--steps", type=int, default=20, help="in each epoch")
args = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"

source = rl.Coco(args.images, args.annotations, crowds=False)
steps = [
    ops.Decode(),
    ops.RandomPhotometricDistort(),
    ops.RandomIoUCrop(),
    ops.RandomHorizontalFlip(),
    ops.RandomShortestSize(args.size, 2 * args.size),
    ops.SanitizeBoundingBoxes(),
    ops.Normalize(0, 1),  # The model subtracts its own mean.
    ops.ToCHW(),
]
loader = rl.Loader(
    source,
    steps,
    batch_size=args.batch_size,
    shuffle=True,
    steps_per_epoch=args.steps,
    batch_ops=[ops.TorchvisionBatch()],
    output="torch",
    device=device,
)

torch.manual_seed(0)
model = fasterrcnn_mobilenet_v3_large_320_fpn(
    weights_backbone=None,
    num_classes=max(source.categories) + 1,  # The model keeps class 0 for the background.
    min_size=args.size,
    max_size=2 * args.size,
    box_batch_size_per_image=64,
).to(device)
optimizer = torch.optim.AdamW(model.parameters(), 3e-4)
for epoch in range(args.epochs):
    total = torch.zeros((), device=device)
    for images, targets in loader:
        optimizer.zero_grad()
        loss = sum(model(images, targets).values())
        loss.backward()
        optimizer.step()
        total += loss.detach()
    print(f"epoch {epoch}: loss {total / len(loader):.3f}", flush=True)
print(loader.stats())
