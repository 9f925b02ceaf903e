"""Jobs that use only the public names of release 0.1, so that any version can run them.

They read `data/`, through the current folder: pickles and record counts hold absolute paths.
"""

import hashlib
import inspect

import numpy as np

import ringload as rl
from ringload import ops

DATA = "/proc/self/cwd/data"
PUBLIC_MODULES = ("ringload", "ringload.ops", "ringload.torch", "ringload.huggingface")


def numbers():
    for number in range(11):
        yield {"x": np.arange(number % 4 + 1), "label": number}


def invert(image):
    return 255 - image


def add_noise(image, rng):
    return image ^ rng.integers(2, size=image.shape, dtype=np.uint8)


def with_targets(sample):
    return {**sample, "mask": sample["image"][..., 0] // 64, "boxes": np.array([[2.0, 3, 20, 25]])}


def photos():
    return rl.ImageFolder(f"{DATA}/photos")


def table():
    return rl.Arrays({"x": np.arange(33, dtype=np.float32).reshape(11, 3), "label": np.arange(11)})


def on_photos(*steps, **options):
    return {"source": photos(), "ops": [ops.Decode(), ops.Resize((32, 36)), *steps], **options}


def decoded(decode):
    return {"source": photos(), "ops": [decode, ops.CenterCrop(24)]}


def indexed():
    """The other photos are too small to get an index."""
    steps = [ops.Decode(index="cache"), ops.RandomCrop(24)]
    return {"source": rl.ImageFolder(f"{DATA}/large"), "ops": steps}


def ragged():
    return rl.Arrays({"x": [np.arange(n % 5 + 1) for n in range(11)], "label": np.arange(11)})


TENSORS = {"x": rl.Feature((None,), "float32"), "label": rl.Feature((), "int64")}
TARGETS = {"key": ("image", "mask"), "boxes": "boxes"}

# Each gives the arguments of a loader, beside those of `loader_of`.
JOBS = {
    "ImageFolder": lambda: {"source": photos()},
    "ListFile": lambda: {"source": rl.ListFile(f"{DATA}/photos.csv")},
    "ListFile of columns": lambda: {
        "source": rl.ListFile({"path": list(photos().paths), "label": [0.5, 2] * 4}, DATA)
    },
    "Arrays": lambda: {"source": table()},
    "TFRecords": lambda: {"source": rl.TFRecords(f"{DATA}/records"), "pad_value": 0},
    "TFRecords with features": lambda: {"source": rl.TFRecords(f"{DATA}/records", TENSORS)},
    "TFRecords, raw": lambda: {"source": rl.TFRecords(f"{DATA}/records", raw=True)},
    "TarShards": lambda: {"source": rl.TarShards(f"{DATA}/tars")},
    "TarShards with fields": lambda: {"source": rl.TarShards(f"{DATA}/tars", {"label": "cls"})},
    "a list": lambda: {"source": [*numbers()], "pad_value": -1},
    "a generator": lambda: {"source": numbers, "pad_value": -1},
    "a sampler": lambda: {"source": table(), "shuffle": False, "sampler": [7, 1, 4, 4, 0, 9, 2]},
    "LengthBuckets": lambda: {
        "source": ragged(),
        "batch_sampler": rl.LengthBuckets([n % 5 + 1 for n in range(11)], 3, seed=2),
        "batch_size": 1,
        "shuffle": False,
        "pad_value": 0,
    },
    "Pad": lambda: {"source": ragged(), "pad_value": rl.Pad(9, multiple=4, lengths="n")},
    "rank 1 of 2": lambda: {"source": table(), "rank": 1, "world_size": 2},
    "rank 1 of 2 of a stream": lambda: {
        "source": rl.TarShards(f"{DATA}/tars"),
        "rank": 1,
        "world_size": 2,
    },
    "steps_per_epoch": lambda: {"source": table(), "steps_per_epoch": 3},
    "steps_per_epoch of a stream": lambda: {
        "source": rl.TarShards(f"{DATA}/tars"),
        "steps_per_epoch": 3,
    },
    "Decode": lambda: decoded(ops.Decode()),
    "Decode to grey": lambda: decoded(ops.Decode("L", index=False)),
    "Decode to BGR": lambda: decoded(ops.Decode("BGR")),
    "Decode with an index": indexed,
    "Resize": lambda: on_photos(ops.Resize(20, "bicubic")),
    "CenterCrop": lambda: on_photos(ops.CenterCrop((40, 20), fill=7)),
    "RandomCrop": lambda: on_photos(ops.RandomCrop(24, 4, padding_mode="reflect")),
    "RandomResizedCrop": lambda: {
        "source": photos(),
        "ops": [ops.Decode(), ops.RandomResizedCrop(24)],
    },
    "RandomHorizontalFlip": lambda: on_photos(ops.RandomHorizontalFlip()),
    "RandomVerticalFlip": lambda: on_photos(ops.RandomVerticalFlip()),
    "RandomRotation": lambda: on_photos(ops.RandomRotation(30, "bilinear")),
    "masks and boxes": lambda: on_photos(with_targets, ops.RandomResizedCrop(16, **TARGETS)),
    "Normalize": lambda: on_photos(ops.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.4))),
    "ToCHW": lambda: on_photos(ops.ToCHW()),
    "ExpandDims": lambda: on_photos(ops.ExpandDims(0)),
    "MinMax": lambda: on_photos(ops.MinMax(out="scaled")),
    "Map": lambda: on_photos(ops.Map(invert, key="image")),
    "Map with rng": lambda: on_photos(ops.Map(add_noise, key="image", rng=True)),
    "Compose": lambda: on_photos(ops.Compose([ops.RandomCrop(8), ops.RandomVerticalFlip()])),
    "Cache": lambda: on_photos(ops.Cache(1 << 20), ops.RandomCrop(8)),
    "ColorJitter": lambda: on_photos(ops.ColorJitter(0.4, 0.4, 0.4, 0.1)),
    "RandomGrayscale": lambda: on_photos(ops.RandomGrayscale(0.5)),
    "GaussianBlur": lambda: on_photos(ops.GaussianBlur(5)),
    "TrivialAugmentWide": lambda: on_photos(ops.TrivialAugmentWide()),
    "RandAugment": lambda: on_photos(ops.RandAugment()),
    "RandomErasing": lambda: on_photos(ops.RandomErasing(0.8)),
    "RandomChoice": lambda: on_photos(ops.RandomChoice([ops.RandomCrop(8), ops.Resize((8, 8))])),
    "Views": lambda: on_photos(ops.Views({"a": ops.RandomCrop(8), "b": ops.RandomCrop(8)})),
    "MixUp": lambda: on_photos(batch_ops=[ops.MixUp(num_classes=2)]),
    "CutMix": lambda: on_photos(batch_ops=[ops.CutMix(num_classes=2)]),
}


def loader_of(arguments, num_workers=0):
    usual = {"batch_size": 3, "shuffle": True, "shuffle_bytes": 8 << 10, "seed": 5}
    return rl.Loader(**usual | arguments, num_workers=num_workers)


def _plain(value):
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, dict):
        return [(key, _plain(item)) for key, item in value.items()]
    return [*map(_plain, value)] if isinstance(value, list | tuple) else value


def digests(loader):
    """Of each batch in two epochs."""
    batches = (batch for _ in range(2) for batch in loader)
    return [hashlib.sha256(ascii(_plain(batch)).encode()).hexdigest()[:12] for batch in batches]


def _parameters(function):
    if type(function) is type and function.__module__.startswith("ringload._native"):
        return None  # Python cannot see an extension's parameters.
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def signatures(module):
    """The parameters of all that a module exports, and of the public methods that it defines."""
    found = {}
    for name in module.__all__:
        value = getattr(module, name)
        is_error = inspect.isclass(value) and issubclass(value, Exception)
        found[name] = _parameters(value) if callable(value) and not is_error else None
        for cls in value.__mro__ if inspect.isclass(value) else ():
            for member, method in vars(cls).items() if "ringload" in cls.__module__ else ():
                if not member.startswith("_"):
                    is_method = inspect.isfunction(method)
                    found.setdefault(f"{name}.{member}", _parameters(method) if is_method else None)
    return found
