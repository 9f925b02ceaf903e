"""The built-in sources. Import them from `ringload`."""

from ringload.sources._arrays import Arrays
from ringload.sources._detect import open_path
from ringload.sources._features import Feature
from ringload.sources._folder import ImageFolder
from ringload.sources._list import ListFile
from ringload.sources._tar import TarShards
from ringload.sources._tfrecords import TFRecords

__all__ = ["Arrays", "Feature", "ImageFolder", "ListFile", "TFRecords", "TarShards", "open_path"]
