"""A data loader whose workers decode straight into shared memory."""

from typing import TYPE_CHECKING

from ringload import ops
from ringload._batch._padding import Pad
from ringload._errors import FormatError, RingloadError, SampleError, WorkerError
from ringload._lazy import lazily
from ringload._order._buckets import LengthBuckets

if TYPE_CHECKING:
    from ringload._loader import Loader
    from ringload.sources import Arrays, Feature, ImageFolder, ListFile, TarShards, TFRecords
else:
    __getattr__, __dir__ = lazily(__name__, ".sources", "._loader")

__all__ = [
    "Arrays",
    "Feature",
    "FormatError",
    "ImageFolder",
    "LengthBuckets",
    "ListFile",
    "Loader",
    "Pad",
    "RingloadError",
    "SampleError",
    "TFRecords",
    "TarShards",
    "WorkerError",
    "ops",
]
