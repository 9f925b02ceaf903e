"""The built-in sources. Import them from `ringload`."""

from typing import TYPE_CHECKING

from ringload._core._lazy import lazily

if TYPE_CHECKING:
    from ringload.sources._arrays import Arrays
    from ringload.sources._detect import open_path
    from ringload.sources._folder import ImageFolder
    from ringload.sources.listfile._source import ListFile
    from ringload.sources.tar._source import TarShards
    from ringload.sources.tfrecord._features import Feature
    from ringload.sources.tfrecord._source import TFRecords
else:
    __getattr__, __dir__ = lazily(
        __name__,
        "._folder",
        "._arrays",
        ".listfile._source",
        ".tfrecord._source",
        ".tar._source",
        "._detect",
    )

__all__ = ["Arrays", "Feature", "ImageFolder", "ListFile", "TFRecords", "TarShards", "open_path"]
