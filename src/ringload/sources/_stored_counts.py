"""The files in the cache folder that keep each shard's number of records for later runs."""

import contextlib
import hashlib
import json
import warnings
from pathlib import Path

from ringload._core._disk_cache import cache_folder, write_whole

_VERSION = 1


def count_file(identity: list[str]) -> Path:
    name = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
    return cache_folder() / "counts" / f"{name}.json"


def load_count(entry: Path) -> int | None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads(entry.read_bytes())
        if stored["version"] == _VERSION and stored["records"] >= 0:
            return int(stored["records"])
    return None


def store_count(entry: Path, count: int) -> None:
    try:
        write_whole(entry, json.dumps({"version": _VERSION, "records": count}).encode())
    except OSError as error:
        warnings.warn(
            f"Cannot keep the counts ({error.strerror}), so the next run counts again. "
            "Set RINGLOAD_CACHE to a folder that can be written.",
            stacklevel=1,
        )
