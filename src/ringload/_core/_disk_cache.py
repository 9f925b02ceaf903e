"""Where ringload keeps what it can compute again, and how it writes there."""

import os
import tempfile
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("RINGLOAD_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ringload")


def write_whole(path: Path, content: bytes) -> None:
    """Readers find the old file or the new one, also after a crash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    fd, temporary = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with open(fd, "wb") as file:
            file.write(content)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise
