"""Telling shards from the indexes, statistics and notes that tools write beside them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ringload._core._errors import printable

_SIDE_ENDINGS = frozenset(
    """count crc csv done dvc html idx index jpeg jpg json jsonl license lock log md mdsum mdsums
    meta npy npz parquet pbtxt pdf pkl png py readme sh sha shasum shasums tfindex tsv txt xml yaml
    yml""".split()  # noqa: SIM905
)
# These may start like a shard, and are still none.
_is_leftover = re.compile(
    r"(?i)(?:\.(?:aria2|bak|crdownload|incomplete|old|orig|part|partial|(?:gs)?tmp)|~)$"
).search
_FILES_OPENED = 3


class Sorted(NamedTuple):
    shards: list[str]
    unknown: list[str]
    """Neither shards nor side files, so the user must hear of them."""


def _ending(path: str) -> str:
    """Files with the same one are taken to be of a kind. "part-7" has none, "vocab" its name."""
    name = re.sub(r"\.(?:gz|bz2|xz|zstd?)$", "", _file_name(path).lower())
    if re.search(r"(?i)(?:/(?:idx|index)(?:es|_files)?/[^/.]+|[-_](?:idx|index))$", path):
        return "idx"
    ending = re.sub(r"\d", "", name.rpartition(".")[2])
    numbered = "." not in name and ending != name and ending not in _SIDE_ENDINGS
    return "" if numbered else ending


def _file_name(path: str) -> str:
    inside_archive = re.match(r"(?:\w+::)*(\w+://[^:]*)::", path)
    return (inside_archive[1] if inside_archive else path).rpartition("/")[2]


def sort_out(
    files: list[str],
    is_named: Callable[[str], object],
    starts_well: Callable[[str], bool | None],
    only_named: bool,
    own_endings: Iterable[str] = (),
) -> Sorted:
    """A name that says so makes a shard, however damaged. Of other kinds, a few files are opened.

    `starts_well` gives None for an empty file. With `only_named`, that is a last resort.
    `own_endings` are those of the format, which beside other shards mark side files.
    """
    side_endings = _SIDE_ENDINGS.difference(own_endings)
    # TensorBoard's logs are TFRecord files too.
    files = [path for path in files if not _file_name(path).startswith("events.out.tfevents.")]
    kinds = defaultdict(list)
    for path in files:
        if not _is_leftover(_file_name(path)):
            kinds[_ending(path)].append(path)
    shards = {
        path
        for ending, paths in kinds.items()
        for path in paths
        if ending not in side_endings and is_named(_file_name(path))
    }
    side: set[str] = set()
    closed = only_named and bool(shards)
    for ending, paths in kinds.items():
        if shards.issuperset(paths):
            continue
        starts = [False] if closed else [starts_well(path) for path in paths[:_FILES_OPENED]]
        if any(starts) or (ending not in side_endings and False not in starts):
            shards.update(paths)
        elif ending in side_endings:
            side.update(paths)
    unknown = [path for path in files if path not in shards and path not in side]
    if not shards and (damaged := [path for path in unknown if not _is_leftover(path)]):
        return Sorted(damaged, [])  # Reading them says what is wrong.
    return Sorted([path for path in files if path in shards], unknown)


def tally(names: Iterable[str]) -> str:
    """Such as "3 files (2 .txt, 1 .heic), such as a.txt"."""
    names = list(names)
    endings = Counter(re.findall(r"(?s)\.[^./]+$|$", name.lower())[0] for name in names)
    kinds = [
        f"{count:,} {ending or 'without extension'}" for ending, count in endings.most_common()
    ]
    listed = ", ".join(kinds[:6] + ["and others"] * (len(kinds) > 6))
    return printable(f"{len(names):,} file{'s' * (len(names) > 1)} ({listed}), such as {names[0]}")
