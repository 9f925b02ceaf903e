"""Train a small network on folders of sounds, such as Speech Commands, with SpecAugment.

    python audio_classifier.py commands/train commands/val

It needs the audio extra, and uses a GPU if there is one.
"""

import argparse

import torch
from torch import nn

import ringload as rl
from ringload import ops

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("train")
parser.add_argument("test")
parser.add_argument("--seconds", type=float, default=1)
parser.add_argument("--batch-size", type=int, default=64)
parser.add_argument("--epochs", type=int, default=10)
args = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"


def features(start: str) -> list:
    return [ops.DecodeAudio(16_000, args.seconds, start=start), ops.LogMel(64)]


options = {"batch_size": args.batch_size, "output": "torch", "device": device, "on_error": "skip"}
sounds = rl.AudioFolder(args.train)
masks = [ops.FrequencyMasking(8, value="mean"), ops.TimeMasking(10, count=2, value="mean")]
train = rl.Loader(sounds, [*features("random"), *masks], shuffle=True, **options)
test = rl.Loader(rl.AudioFolder(args.test, classes=sounds.classes), features("center"), **options)

torch.manual_seed(0)
layers: list[nn.Module] = []
for before, after in (64, 96), (96, 128):  # The mels are the channels.
    layers += nn.Conv1d(before, after, 5, stride=2, padding=2), nn.GroupNorm(4, after), nn.ReLU()
head = nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Linear(128, len(sounds.classes))
model = nn.Sequential(*layers, *head).to(device)
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)

for _ in range(args.epochs):
    for batch in train:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch["audio"]), batch["label"]).backward()
        optimizer.step()
print(train.stats())

with torch.no_grad():
    hits = torch.cat([model(batch["audio"]).argmax(dim=1) == batch["label"] for batch in test])
print(f"accuracy {hits.float().mean():.3f}; {len(train.errors) + len(test.errors)} bad samples")
