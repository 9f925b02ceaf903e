"""The built-in sources. Import them from `ringload`."""

from ringload.sources._arrays import Arrays
from ringload.sources._folder import ImageFolder
from ringload.sources._list import ListFile

__all__ = ["Arrays", "ImageFolder", "ListFile"]
