"""Which files hold tokens, and where in each they lie."""

import math
import os
import re
import struct
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ringload._core._errors import FormatError
from ringload.sources.io._locations import Listing, listings, local_path
from ringload.sources.io._side_files import data_files_in
from ringload.sources.tokens._megatron import MegatronIndex, open_index

_is_named = re.compile(r"(?i)\.(?:bin|npy|tokens|ds)$").search
# Megatron's orders of samples, and datatrove's notes.
_is_side_file = re.compile(r"(?:_(?:idx|index)\.npy|\.ds\.metadata)$").search
# Any bytes would pass for tokens, so only the name can tell these.
_is_other_format = re.compile(
    r"(?i)\.(?:gz|zstd?|bz2|xz|zip|npz|tar|pt|pth|pkl|safetensors|parquet|arrow|jsonl?|txt|csv)$"
).search

# llm.c's header has 256 int32: one of these pairs of magic and version, and the number of tokens.
_LLMC_TYPES = {(20240520, 1): "<u2", (20240801, 7): "<u4"}
_LLMC_MAGICS = (20240520, 20240522, 20240801)
_LLMC_START, _LLMC_HEADER_BYTES = struct.Struct("<iiI"), 1024

_AGAIN = "Copy or write it again."


class Tokens(NamedTuple):
    """A file with `tokens` of this type from byte `offset`. A `row` of a 2-D array has so many."""

    path: str
    offset: int
    tokens: int
    dtype: np.dtype[Any]
    row: int = 0
    megatron: MegatronIndex | None = None
    is_bare: bool = False


def token_files(paths: Any, dtype: np.dtype[Any] | None) -> list[Tokens]:
    given = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
    found = (path for listing in listings(map(_data_path, given), None) for path in _in(listing))
    if not (files := [_opened(path, dtype) for path in found]):
        raise FormatError("The list of files is empty. Name at least one.")
    return files


def _data_path(path: Any) -> str:
    """Megatron names a pair by its prefix."""
    name = local_path(path, "TokenFile")
    if name.endswith(".idx"):
        return name.removesuffix(".idx") + ".bin"
    is_pair = os.path.exists(f"{name}.idx") and not os.path.isfile(name)
    # Megatron makes a folder of the prefix, for its cache.
    return f"{name}.bin" if is_pair else name


def _in(listing: Listing) -> list[str]:
    if listing.kind == "file":
        return listing.files
    files = [path for path in listing.files if not _is_side_file(path)]
    paired = {f"{path[:-4]}.bin" for path in files if path.endswith(".idx")}
    if missing := paired.difference(files):
        raise FormatError(
            f"{min(missing)[:-4]}.idx has no .bin file beside it. Add that, or remove the index."
        )
    is_named = {*map(os.path.basename, paired)}.__contains__ if paired else _is_named
    return data_files_in(listing, files, "TokenFile", is_named, lambda _: False, ["npy"])


def _opened(path: str, dtype: np.dtype[Any] | None) -> Tokens:
    if _is_other_format(path):
        raise FormatError(
            f"By its name, {path} is compressed or is no token file. Unpack it, or save the ids "
            "with np.save. For text, use JsonLines, TextLines or Parquet with ops.Tokenize."
        )
    with open(path, "rb") as file:
        size, head = os.fstat(file.fileno()).st_size, file.read(_LLMC_START.size)
        if path.endswith(".bin") and os.path.lexists(beside := f"{path[:-4]}.idx"):
            index = open_index(beside, size)
            found = Tokens(path, 0, size // index.dtype.itemsize, index.dtype, megatron=index)
        elif head.startswith(np.lib.format.MAGIC_PREFIX):
            found = _npy(path, file, size)
        elif len(head) == _LLMC_START.size and _LLMC_START.unpack(head)[0] in _LLMC_MAGICS:
            found = _llmc(path, head, size)
        else:
            found = _bare(path, size, dtype)
    if found.dtype.kind not in "iu":
        raise FormatError(f"{path} holds {found.dtype}, and token ids are integers. Convert it.")
    if dtype is not None and dtype.name != found.dtype.name:
        raise FormatError(
            f"{path} says that it holds {found.dtype}, not {dtype}. Leave out dtype=."
        )
    return found


def _npy(path: str, file: BinaryIO, size: int) -> Tokens:
    formats = np.lib.format
    try:
        file.seek(0)
        is_first = formats.read_magic(file)[0] == 1
        read = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
        shape, by_columns, dtype = read(file)
    except Exception as error:  # NumPy lets those of Python's parser through.
        raise FormatError(f"The header of {path} is damaged ({error}). {_AGAIN}") from None
    if len(shape) not in (1, 2) or min(shape) < 0 or (by_columns and len(shape) == 2):
        raise FormatError(
            f"{path} has the shape {shape}{' in Fortran order' * by_columns}. Save the tokens with "
            "one axis, or as a C-contiguous array with a row for each document."
        )
    found = Tokens(path, file.tell(), math.prod(shape), dtype, shape[1] if len(shape) == 2 else 0)
    return _whole(found, size) if dtype.kind in "iu" else found


def _llmc(path: str, head: bytes, size: int) -> Tokens:
    magic, version, tokens = _LLMC_START.unpack(head)
    if (magic, version) not in _LLMC_TYPES:
        raise FormatError(
            f"{path} has an llm.c header with the magic {magic} and the version {version}, which "
            "is not one for training tokens. Leave it out, or save its tokens with np.save."
        )
    found = Tokens(path, _LLMC_HEADER_BYTES, tokens, np.dtype(_LLMC_TYPES[magic, version]))
    if size == found.offset + 4 * tokens > found.offset:  # Forks keep GPT-2's magic for wider ids.
        found = found._replace(dtype=np.dtype("<u4"))
    return _whole(found, size)


def _whole(found: Tokens, size: int) -> Tokens:
    if size != (expected := found.offset + found.tokens * found.dtype.itemsize):
        raise FormatError(
            f"{found.path} has {size:,} bytes, but its header announces {found.tokens:,} tokens of "
            f"{found.dtype}, which makes {expected:,}. {_AGAIN}"
        )
    return found


def _bare(path: str, size: int, dtype: np.dtype[Any] | None) -> Tokens:
    if dtype is None:
        raise FormatError(
            f"{path} has no header and no .idx file, so the type of its tokens is not known. Pass "
            'the dtype= that it was written with: "uint16" for nanoGPT, and usually "uint32" for '
            "a vocabulary of more than 65,536."
        )
    if size % dtype.itemsize:
        raise FormatError(
            f"{path} has {size:,} bytes, which is no whole number of {dtype}. Check dtype=, and "
            "whether the file is cut short."
        )
    return Tokens(path, 0, size // dtype.itemsize, dtype, is_bare=True)
