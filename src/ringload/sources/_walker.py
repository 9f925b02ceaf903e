"""Finding the files of some kinds below a folder, wherever that lies."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol

from ringload.sources._archives import is_visible
from ringload.sources.io._locations import refuse_loop

_THREADS = 32
_SLOW_S = 0.002  # Threads pay if a listing waits longer. Otherwise they only queue.


class Tree(Protocol):
    root: str
    """As messages show it."""

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        """The names of the subfolders and of the files. Any thread may call it."""


class LocalFolder:
    def __init__(self, root: str) -> None:
        self.root = root

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        folders: list[str] = []
        files: list[str] = []
        with os.scandir(os.path.join(self.root, folder)) as entries:
            for entry in entries:
                (folders if is_visible(entry.name) and entry.is_dir() else files).append(entry.name)
        return folders, files


class _Place(NamedTuple):
    """A folder, and the real paths of those that lead to it."""

    folder: str
    above: tuple[str, ...]


class Walker:
    """It finds all at once. Names are relative to the tree's root, and hidden ones left out."""

    def __init__(self, tree: Tree, endings: tuple[str, ...]) -> None:
        self._tree, self._endings = tree, endings
        self.found: dict[str, list[str]] = {}
        """For each folder, the sorted names of the files that have one of the endings."""
        self.others: list[str] = []
        waiting, is_slow = [_Place("", ())], False
        with ThreadPoolExecutor(_THREADS) as pool:
            while waiting:
                if is_slow:
                    waiting = [each for below in pool.map(self._list, waiting) for each in below]
                    continue
                started = time.monotonic() - time.thread_time()
                waiting += self._list(waiting.pop())
                is_slow = time.monotonic() - time.thread_time() - started > _SLOW_S
        self.others.sort()

    def _list(self, place: _Place) -> list[_Place]:
        folder, above = place
        if isinstance(self._tree, LocalFolder):
            above = (*above, refuse_loop(os.path.join(self._tree.root, folder), above))
        folders, files = self._tree.entries(folder)
        taken, prefix = [], f"{folder}/" if folder else ""
        for name in filter(is_visible, files):
            if name.lower().endswith(self._endings):
                taken.append(name)
            else:
                self.others.append(prefix + name)
        self.found[folder] = sorted(taken)
        return [_Place(prefix + name, above) for name in folders if is_visible(name)]

    def groups(self) -> dict[str, list[str]]:
        """For each folder at the top, all files below it, in torchvision's order."""
        groups: dict[str, list[str]] = {}
        for folder in sorted(filter(None, self.found)):
            names = groups.setdefault(folder.partition("/")[0], [])
            names += [f"{folder}/{name}" for name in self.found[folder]]
        return dict(sorted(groups.items()))
