"""One epoch over a list of "img1.jpg 3" lines, on all cores: python examples/list_file.py LIST"""

import sys

import ringload as rl
from ringload import ops

source = rl.ListFile(sys.argv[1])
steps = [ops.Decode(), ops.RandomResizedCrop(224), ops.RandomHorizontalFlip()]
with rl.Loader(source, steps, batch_size=64, shuffle=True) as loader:
    for batch in loader:
        print(batch["image"].shape, batch.get("label"))
