"""A data loader whose workers decode straight into shared memory."""

from ringload import ops
from ringload._buckets import LengthBuckets
from ringload._errors import FormatError, RingloadError, SampleError, WorkerError
from ringload._loader import Loader
from ringload._padding import Pad
from ringload.sources import Arrays, ImageFolder, ListFile

__all__ = [
    "Arrays",
    "FormatError",
    "ImageFolder",
    "LengthBuckets",
    "ListFile",
    "Loader",
    "Pad",
    "RingloadError",
    "SampleError",
    "WorkerError",
    "ops",
]
