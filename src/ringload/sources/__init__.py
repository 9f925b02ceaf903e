"""The built-in sources. Import them from `ringload`."""

from ringload.sources._arrays import Arrays
from ringload.sources._folder import ImageFolder

__all__ = ["Arrays", "ImageFolder"]
