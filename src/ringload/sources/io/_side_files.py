"""Telling shards from the indexes, statistics and notes that tools write beside them."""

import itertools
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ringload._core._errors import FormatError, printable
from ringload.sources.io import _remote
from ringload.sources.io._locations import Listing

_SIDE_ENDINGS = frozenset(
    """count crc csv done dvc html idx index jpeg jpg json jsonl license lock log md mdsum mdsums
    meta npy npz parquet pbtxt pdf pkl png py readme sh sha shasum shasums tfindex tsv txt xml yaml
    yml""".split()  # noqa: SIM905
)
# These may start like a shard, and are still none.
is_leftover = re.compile(
    r"(?i)(?:\.(?:aria2|bak|crdownload|incomplete|lock|old|orig|part|partial|(?:gs)?tmp)|~)$"
).search
_split_of = re.compile(r"(?:^|[/_.-])(train|test|val|dev)(?:idation|id)?(?=[/_.-])").findall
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
        if not is_leftover(_file_name(path)):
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
    if not shards and (damaged := [path for path in unknown if not is_leftover(path)]):
        return Sorted(damaged, [])  # Reading them says what is wrong.
    return Sorted([path for path in files if path in shards], unknown)


def data_files_in(
    listing: Listing,
    files: list[str],
    reader: str,
    is_named: Callable[[str], object],
    starts_well: Callable[[str], bool | None],
    own_endings: Iterable[str],
) -> list[str]:
    """`sort_out` for some `files` of a folder or glob. The user hears of anything doubtful."""
    shown = _remote.shown(listing.name)
    parts, unknown = sort_out(files, is_named, starts_well, False, own_endings)
    if not parts:
        others = f", only {tally(map(_remote.shown, listing.files))}" if listing.files else ""
        raise FormatError(f"There are no {reader} files at {shown}{others}. Check the path.")
    if unknown:
        warnings.warn(
            f"{reader} has left out {tally(map(_remote.shown, unknown))}. "
            "To read such a file, pass its path too.",
            stacklevel=3,
        )
    shared = shared_folders(parts)
    below = ["/".join(path.split("/")[shared:]) for path in parts]
    if len(splits := {name for path in below for name in _split_of(path)[-1:]}) > 1:
        warnings.warn(
            f"The files at {shown} seem to be of several splits ({', '.join(sorted(splits))}), "
            'and all are read. For one of them, pass a pattern such as "data/train-*".',
            stacklevel=3,
        )
    return parts


def shared_folders(paths: list[str]) -> int:
    levels = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    return len([*itertools.takewhile(lambda names: len({*names}) == 1, levels)])


def tally(names: Iterable[str]) -> str:
    """Such as "3 files (2 .txt, 1 .heic), such as a.txt"."""
    names = list(names)
    endings = Counter(re.findall(r"(?s)\.[^./]+$|$", name.lower())[0] for name in names)
    kinds = [
        f"{count:,} {ending or 'without extension'}" for ending, count in endings.most_common()
    ]
    listed = ", ".join(kinds[:6] + ["and others"] * (len(kinds) > 6))
    return printable(f"{len(names):,} file{'s' * (len(names) > 1)} ({listed}), such as {names[0]}")
