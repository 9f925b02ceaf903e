"""A data loader whose workers decode straight into shared memory."""

from ringload import ops
from ringload._batch._padding import Pad
from ringload._errors import FormatError, RingloadError, SampleError, WorkerError
from ringload._loader import Loader
from ringload._order._buckets import LengthBuckets
from ringload.sources import Arrays, Feature, ImageFolder, ListFile, TarShards, TFRecords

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
