"""SimCLR's two views of each photo, from one decode: python examples/simclr.py FOLDER"""

import sys

import ringload as rl
from ringload import ops

view = [
    ops.RandomResizedCrop(224),
    ops.RandomHorizontalFlip(),
    ops.ColorJitter(0.8, 0.8, 0.8, 0.2, p=0.8),
    ops.RandomGrayscale(0.2),
    ops.GaussianBlur(23, p=0.5),
    ops.Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
    ops.ToCHW(),
]
steps = [ops.Decode(), ops.Views({"a": view, "b": view})]
with rl.Loader(rl.ImageFolder(sys.argv[1]), steps, batch_size=64, shuffle=True) as loader:
    for batch in loader:
        print({name: field.shape for name, field in batch.items()})
