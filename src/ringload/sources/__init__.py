"""The built-in sources. Import them from `ringload`."""

from typing import TYPE_CHECKING

from ringload._lazy import lazily

if TYPE_CHECKING:
    from ringload.sources._arrays import Arrays
    from ringload.sources._detect import open_path
    from ringload.sources._features import Feature
    from ringload.sources._folder import ImageFolder
    from ringload.sources._list import ListFile
    from ringload.sources._tar import TarShards
    from ringload.sources._tfrecords import TFRecords
else:
    __getattr__, __dir__ = lazily(
        __name__, "._folder", "._arrays", "._list", "._tfrecords", "._tar", "._detect"
    )

__all__ = ["Arrays", "Feature", "ImageFolder", "ListFile", "TFRecords", "TarShards", "open_path"]
