"""Which of the Arrow files in a folder of `datasets` are the data set."""

import json
import re
import warnings
from typing import Any

from ringload._core._errors import FormatError
from ringload.sources.io import _remote
from ringload.sources.io._ranges import open_ranges

_STATE = "/state.json"
_is_cache = re.compile(r"/cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow$").search


def data_files(paths: list[str], options: Any) -> list[str]:
    """Without the caches of `map` and `shuffle`, and the shards of an earlier `save_to_disk`."""
    states = (path for path in paths if path.endswith(_STATE))
    named = {path.removesuffix(_STATE): _named_in(path, options) for path in states}

    def belongs(path: str) -> bool:
        folder, _, name = path.rpartition("/")
        return name in names if (names := named.get(folder)) else not _is_cache(path)

    return [*filter(belongs, paths)] or paths


def _named_in(path: str, options: Any) -> set[str]:
    with open_ranges(path, options) as file:
        content = file.read()
    try:
        state = json.loads(content)
        names = {entry["filename"] for entry in state.get("_data_files", ())}
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise FormatError(
            f"Cannot read {_remote.shown(path)}: {error!r}. Restore it, or name the Arrow files."
        ) from None
    if state.get("_format_type") or state.get("_format_columns"):
        warnings.warn(
            f"{_remote.shown(path)} has a format, which Arrow does not apply to files. "
            "For that, pass datasets.load_from_disk(folder).",
            stacklevel=2,
        )
    return names
