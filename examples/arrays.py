"""Pipelines over a dict of arrays: exact channel means, rotation, and padding.

    python arrays.py [IMAGES.npy]

On CIFAR-10's 50,000 training images the means are 125.307, 122.950 and 113.865.
"""

import sys

import numpy as np

import ringload as rl
from ringload import ops

if len(sys.argv) > 1:
    x = np.load(sys.argv[1], mmap_mode="r")
else:
    x = np.random.default_rng(0).integers(256, size=(1000, 32, 32, 3), dtype=np.uint8)
images = rl.Arrays({"x": x})

# Summing integers keeps the result exact, and the short last batch counts like any other.
total = sum(b["x"].sum(axis=(0, 1, 2), dtype=np.int64) for b in rl.Loader(images, batch_size=256))
print("means:", *(f"{mean:.3f}" for mean in total / x[..., 0].size))

steps = [
    ops.ExpandDims(key="x"),
    ops.MinMax(key="x", out="x_out"),
    ops.RandomRotation(180, "bilinear", key="x_out"),
]
batch = next(iter(rl.Loader(images, steps, batch_size=4, shuffle=True, drop_last=True)))
print("rotated:", batch["x_out"].shape, batch["x_out"].dtype)
print("one sample:", ops.Compose(steps)(images[0])["x_out"].shape)

rows = rl.Arrays({"x": [[4, 5], [1, 2, 6], [3]]})
(batch,) = rl.Loader(rows, batch_size=3, pad_value=rl.Pad(0, lengths="length"))
print("padded:", batch["x"].tolist(), batch["length"])
