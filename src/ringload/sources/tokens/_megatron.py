"""Megatron's `.idx` file, of which nothing is kept in memory.

Its header is followed by three tables: each sequence's tokens (int32) and first byte (int64), and
each document's first sequence (int64). That last one ends with the number of sequences.
"""

import os
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ringload._core._errors import FormatError

_HEADER = struct.Struct("<9sQBQQ")  # Magic, version, type, sequences, entries for documents.
_MAGIC = b"MMIDIDX\0\0"
_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}
_SIZE, _WORD, _TWO_WORDS = struct.Struct("<i"), struct.Struct("<q"), struct.Struct("<qq")

_REMEDY = "Copy or write the .bin and the .idx file again, as a pair."

Read = Callable[[str, int, int], bytes]
"""`read(path, offset, nbytes)` gives exactly so many."""


class MegatronIndex(NamedTuple):
    """If it has no table of documents, `entries` is at most 1, and each sequence is one."""

    path: str
    dtype: np.dtype[Any]
    sequences: int
    entries: int
    data_bytes: int

    @property
    def documents(self) -> int:
        return self.entries - 1 if self.entries > 1 else self.sequences

    def _first_sequences(self, document: int, read: Read) -> tuple[int, int]:
        """Of a document, and of the next."""
        if self.entries <= 1:
            return document, document + 1
        table = _HEADER.size + (_SIZE.size + _WORD.size) * self.sequences
        return _TWO_WORDS.unpack(read(self.path, table + _WORD.size * document, _TWO_WORDS.size))

    def _start(self, sequence: int, read: Read) -> int:
        if sequence == self.sequences:
            return self.data_bytes
        at = _HEADER.size + _SIZE.size * self.sequences + _WORD.size * sequence
        return int(_WORD.unpack(read(self.path, at, _WORD.size))[0])

    def _span(self, first: int, stop: int, read: Read) -> tuple[int, int] | None:
        """The first token and the tokens of some sequences, if the tables agree on them."""
        if not 0 <= first <= stop <= self.sequences:
            return None
        sizes = read(self.path, _HEADER.size + _SIZE.size * first, _SIZE.size * (stop - first))
        tokens, width = sum(size for (size,) in _SIZE.iter_unpack(sizes)), self.dtype.itemsize
        start, end = self._start(first, read), self._start(stop, read)
        fits = 0 <= start <= end <= self.data_bytes and end - start == tokens * width
        return (start // width, tokens) if fits and not start % width else None

    def span_of(self, document: int, read: Read) -> tuple[int, int]:
        """Its first token, and how many it has."""
        if (span := self._span(*self._first_sequences(document, read), read)) is None:
            raise ValueError(f"The entries for it in {self.path} contradict each other. {_REMEDY}")
        return span

    def check_documents(self) -> None:
        """Raise if some sequences belong to none."""
        if self.entries > 1:
            first, _ = self._first_sequences(0, _read_once)
            _, stop = self._first_sequences(self.documents - 1, _read_once)
            if (first, stop) != (0, self.sequences):
                raise FormatError(
                    f"The documents of {self.path} have its sequences {first:,} to {stop:,}, and "
                    f"not all {self.sequences:,}. Pass length= to read windows. Or: {_REMEDY}"
                )


def _read_once(path: str, offset: int, nbytes: int) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return os.pread(file.fileno(), nbytes, offset)


def open_index(path: str, data_bytes: int) -> MegatronIndex:
    """`data_bytes` is the size of its `.bin` file."""
    head = _read_once(path, 0, _HEADER.size).ljust(_HEADER.size, b"\0")
    magic, version, code, sequences, entries = _HEADER.unpack(head)
    if (magic, version) != (_MAGIC, 1) or code not in _TYPES:
        raise FormatError(
            f"{path} is no index of tokens as Megatron's mmap format has it. To read windows from "
            "the .bin file alone, move the index away, and pass dtype= and length=."
        )
    needed = _HEADER.size + (_SIZE.size + _WORD.size) * sequences + _WORD.size * entries
    if (size := os.path.getsize(path)) < needed:
        raise FormatError(f"{path} has {size:,} bytes, but its tables need {needed:,}. {_REMEDY}")
    index = MegatronIndex(path, np.dtype(_TYPES[code]), sequences, entries, data_bytes)
    last = index._span(max(sequences - 1, 0), sequences, _read_once)
    if last is None or index._start(0, _read_once):
        raise FormatError(
            f"{path} does not describe the {data_bytes:,} bytes of its .bin file. {_REMEDY}"
        )
    return index
