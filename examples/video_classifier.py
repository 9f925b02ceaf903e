"""Train a small 3D network on folders of videos, and test it on three clips of each.

    python video_classifier.py kinetics/train kinetics/val

It needs the video extra, and uses a GPU if there is one.
"""

import argparse

import torch
from torch import nn

import ringload as rl
from ringload import ops

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("train")
parser.add_argument("test")
parser.add_argument("--size", type=int, default=112)
parser.add_argument("--batch-size", type=int, default=8)
parser.add_argument("--epochs", type=int, default=10)
args = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"

finish = [ops.Normalize(0.45, 0.225), ops.ToCHW(layout="CTHW")]  # As Conv3d wants it.
options = {"batch_size": args.batch_size, "output": "torch", "device": device, "on_error": "skip"}
videos = rl.VideoFolder(args.train)
augment = [ops.RandomResizedCrop(args.size, scale=(0.3, 1)), ops.RandomHorizontalFlip()]
train = rl.Loader(videos, [ops.DecodeVideo(8, 4), *augment, *finish], shuffle=True, **options)
centre = [
    ops.DecodeVideo(8, 4, "center", clips=3),
    ops.Resize(args.size),
    ops.CenterCrop(args.size),
]
test = rl.Loader(rl.VideoFolder(args.test, classes=videos.classes), [*centre, *finish], **options)

torch.manual_seed(0)
layers: list[nn.Module] = []
for before, after in (3, 16), (16, 32), (32, 64):
    layers += nn.Conv3d(before, after, 3, stride=2, padding=1), nn.GroupNorm(4, after), nn.ReLU()
head = nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(64, len(videos.classes))
model = nn.Sequential(*layers, *head).to(device)
optimizer = torch.optim.AdamW(model.parameters(), 3e-3)

for _ in range(args.epochs):
    for batch in train:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch["video"]), batch["label"]).backward()
        optimizer.step()
print(train.stats())

right = total = 0
with torch.no_grad():
    for batch in test:
        scores = model(batch["video"].flatten(0, 1)).unflatten(0, (-1, 3)).mean(dim=1)
        right += int((scores.argmax(dim=1) == batch["label"]).sum())
        total += len(scores)
print(f"accuracy {right / total:.3f}; {len(train.errors) + len(test.errors)} bad samples")
