"""What a loader reports about its own run. Nothing here is public but `Loader.stats()`."""

from ringload._stats._gather import gather
from ringload._stats._report import Stats

__all__ = ["Stats", "gather"]
