"""A data loader whose workers decode straight into shared memory."""

from typing import TYPE_CHECKING

from ringload import ops
from ringload._collate._padding import Pad
from ringload._core._combined import Mix, Pipeline
from ringload._core._errors import FormatError, RingloadError, SampleError, WorkerError
from ringload._core._lazy import lazily
from ringload._core._old_pickles import forward_moved_modules
from ringload._core._version import __version__ as __version__
from ringload._schedule._buckets import LengthBuckets

if TYPE_CHECKING:
    from ringload._loader import Loader
    from ringload.sources._arrays import Arrays
    from ringload.sources._folder import ImageFolder
    from ringload.sources._media_folders import AudioFolder, VideoFolder
    from ringload.sources._sharded_iterable import ShardedIterable
    from ringload.sources.detection._coco import Coco
    from ringload.sources.detection._yolo import Yolo
    from ringload.sources.io._file_cache import FileCache
    from ringload.sources.lines._sources import JsonLines, TextLines
    from ringload.sources.listfile._source import ListFile
    from ringload.sources.tables._arrow import Arrow
    from ringload.sources.tables.parquet._source import Parquet
    from ringload.sources.tar._source import TarShards
    from ringload.sources.tfrecord._features import Feature
    from ringload.sources.tfrecord._source import TFRecords
    from ringload.sources.tokens._source import TokenFile
else:
    __getattr__, __dir__ = lazily(
        __name__,
        Loader="._loader",
        Arrays=".sources._arrays",
        Arrow=".sources.tables._arrow",
        AudioFolder=".sources._media_folders",
        Coco=".sources.detection._coco",
        Feature=".sources.tfrecord._features",
        FileCache=".sources.io._file_cache",
        ImageFolder=".sources._folder",
        JsonLines=".sources.lines._sources",
        ListFile=".sources.listfile._source",
        Parquet=".sources.tables.parquet._source",
        ShardedIterable=".sources._sharded_iterable",
        TarShards=".sources.tar._source",
        TextLines=".sources.lines._sources",
        TFRecords=".sources.tfrecord._source",
        TokenFile=".sources.tokens._source",
        VideoFolder=".sources._media_folders",
        Yolo=".sources.detection._yolo",
    )

__all__ = [
    "Arrays",
    "Arrow",
    "AudioFolder",
    "Coco",
    "Feature",
    "FileCache",
    "FormatError",
    "ImageFolder",
    "JsonLines",
    "LengthBuckets",
    "ListFile",
    "Loader",
    "Mix",
    "Pad",
    "Parquet",
    "Pipeline",
    "RingloadError",
    "SampleError",
    "ShardedIterable",
    "TFRecords",
    "TarShards",
    "TextLines",
    "TokenFile",
    "VideoFolder",
    "WorkerError",
    "Yolo",
    "ops",
]

forward_moved_modules()
