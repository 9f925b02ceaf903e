"""A Caffe Python data layer that feeds CIFAR-10 from a "path label" list.

    layer {
      type: "Python"  top: "data"  top: "label"
      python_param {
        module: "caffe_layer"  layer: "CifarLayer"
        param_str: "{'list': 'train.txt', 'batch_size': 64}"
      }
    }

Packaged Caffe needs an older Python than ringload does, so this has been tested against the
protocol of Caffe's blobs, and not inside Caffe. `python caffe_layer.py LIST` prints one batch.
"""

import ast
import itertools
import sys
from typing import Any

import ringload as rl
from ringload import ops

try:
    from caffe import Layer
except ImportError:
    Layer = object

MEAN_RGB = (125.30, 123.05, 114.06)


def cifar_loader(listing: str, batch_size: int = 64, **options: Any) -> rl.Loader:
    steps = [
        ops.Decode("BGR"),
        ops.RandomHorizontalFlip(),
        ops.Normalize(mean=MEAN_RGB[::-1], std=1, scale=1),
        ops.ToCHW(),
    ]
    # With steps_per_epoch every batch is full, and the list is reshuffled whenever it runs out.
    return rl.Loader(
        rl.ListFile(listing),
        steps,
        batch_size=batch_size,
        shuffle=True,
        steps_per_epoch=1000,
        **options,
    )


class CifarLayer(Layer):
    def setup(self, bottom: Any, top: Any) -> None:
        options = ast.literal_eval(self.param_str)
        loader = cifar_loader(options.pop("list"), **options)
        self.batches = itertools.chain.from_iterable(itertools.repeat(loader))
        top[0].reshape(loader.batch_size, 3, 32, 32)
        top[1].reshape(loader.batch_size)

    def reshape(self, bottom: Any, top: Any) -> None:
        """The shapes never change."""

    def forward(self, bottom: Any, top: Any) -> None:
        batch = next(self.batches)
        top[0].data[...] = batch["image"]
        top[1].data[...] = batch["label"]

    def backward(self, top: Any, propagate_down: Any, bottom: Any) -> None:
        """Data has no gradient."""


if __name__ == "__main__":
    first = next(iter(cifar_loader(sys.argv[1])))
    print(first["image"].shape, first["image"].dtype, first["label"])
