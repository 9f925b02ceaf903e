"""Windows and documents of token files, read where they lie."""

import bisect
import itertools
import operator
import warnings
from typing import Any

import numpy as np

from ringload._core._columns import Allocate
from ringload._core._config import at_least
from ringload._core._errors import FormatError, Origin
from ringload._core._fingerprints import digest_of, file_digest, spread
from ringload._core._indexed import IndexedSource, Reader
from ringload._native.leaves import Array
from ringload.sources.io._open_files import OpenFiles
from ringload.sources.tokens._files import Tokens, token_files

_KEY = "input_ids"
_INT64 = np.dtype(np.int64)
_NOTABLE_SHARE = 0.01  # Of the tokens, if they are in no window.
_TOKENS_LOOKED_AT, _LARGEST_VOCABULARY = 4096, 1 << 24


class TokenFile(IndexedSource):
    """A source of token ids from files that are already tokenised.

    A sample is `{"input_ids": int64 array}`. It is a window of `length + overlap` tokens or,
    without `length`, a whole document. The files are read in place. They may be bare arrays such as
    nanoGPT's, llm.c's `.bin`, NumPy's `.npy`, or Megatron's `.bin` with its `.idx`.

    Args:
        paths: A local file, folder, glob or brace pattern, a Megatron prefix, or a list of them.
        length: A window starts every `length` tokens. No window spans two files. Without `length`,
            a sample is a document of a Megatron index, or a row of a 2-D `.npy`.
        dtype: The type of the tokens in a bare file, such as "uint16". Other formats state it.
        overlap: How many tokens of the next window each window also has. Pass 1 to take
            `ids[:, :-1]` of a batch as inputs and `ids[:, 1:]` as targets.

    Attributes:
        leftover_tokens: How many tokens at the ends of the files are in no window.

    Raises:
        FormatError: If a file disagrees with its header or index.
    """

    pure = True

    def __init__(
        self, paths: Any, length: int | None = None, dtype: Any = None, *, overlap: int = 0
    ) -> None:
        self.length = None if length is None else at_least(1, "length", length)
        self.overlap = at_least(0, "overlap", overlap)
        if overlap and length is None:
            raise ValueError("overlap is for windows. Pass length too.")
        if dtype is not None and (dtype := np.dtype(dtype)).kind not in "iu":
            raise ValueError(f'dtype must be a type of integers, such as "uint16", not {dtype}.')
        self._files = files = token_files(paths, dtype)
        counts = [*map(self._samples_in, files)]
        self._starts = [0, *itertools.accumulate(counts)]
        self.leftover_tokens, self._tokens = 0, sum(file.tokens for file in files)
        self._sample_bytes = files[0].dtype.itemsize * self._tokens // max(len(self), 1)
        if self.length:
            used = self.length * len(self) + self.overlap * sum(map(bool, counts))
            self.leftover_tokens = self._tokens - used
            self._check_leftover(used)
        elif any(file.megatron for file in files) or len({file.row for file in files}) > 1:
            self._ragged = (_KEY,)
        if bare := next((file for file in files if file.is_bare and file.tokens), None):
            _warn_of_odd_ids(bare)

    def _samples_in(self, file: Tokens) -> int:
        if self.length:
            return max(file.tokens - self.overlap, 0) // self.length
        if file.megatron:
            file.megatron.check_documents()
            return file.megatron.documents
        if not file.row:
            raise FormatError(
                f"{file.path} does not say where its documents end. Pass length= to read windows."
            )
        return file.tokens // file.row

    def _check_leftover(self, used: int) -> None:
        longest = max(self._files, key=operator.attrgetter("tokens"))
        if not used:
            raise FormatError(
                f"{longest.path} has only {longest.tokens:,} tokens, which do not fill a window. "
                "Pass a smaller length, or check the path."
            )
        if len(self._files) > 1 and self.leftover_tokens > _NOTABLE_SHARE * used:
            warnings.warn(
                f"{self._how_it_is_read()} Join the files, or pass a smaller length.", stacklevel=3
            )

    def __len__(self) -> int:
        return self._starts[-1]

    def _locate(self, index: int) -> tuple[Tokens, int]:
        """A sample's file, and its number in that."""
        if not 0 <= index < self._starts[-1]:
            index = range(len(self))[index]
        number = bisect.bisect_right(self._starts, index) - 1
        return self._files[number], index - self._starts[number]

    def open_reader(self) -> Reader:
        opened, starts = OpenFiles(), np.array(self._starts)
        offsets = np.array([file.offset for file in self._files])
        paths = [file.path for file in self._files]
        first = self._files[0]
        step = self.length or first.row
        width = step + self.overlap

        def read(index: int) -> dict[str, Array]:
            file, number = self._locate(operator.index(index))
            if self.length:
                start, tokens = number * step, width
            elif file.megatron:
                start, tokens = file.megatron.span_of(number, opened.read)
            else:
                start, tokens = number * file.row, file.row
            size = file.dtype.itemsize
            content = opened.read(file.path, file.offset + start * size, tokens * size)
            return {_KEY: np.frombuffer(content, file.dtype).astype(_INT64)}

        def read_batch(indices: Array, allocate: Allocate) -> dict[str, Array] | None:
            if not 0 <= indices.min() <= indices.max() < len(self):
                return None
            numbers = starts.searchsorted(indices, "right") - 1
            places = offsets[numbers] + (indices - starts[numbers]) * (step * first.dtype.itemsize)
            names = [paths[number] for number in numbers.tolist()]
            rows = opened.gather(names, places.tolist(), width * first.dtype.itemsize)
            out = allocate((len(indices), width), _INT64)
            out[...] = rows.view(first.dtype)
            return {_KEY: out}

        is_even = not self._ragged and all(file.dtype == first.dtype for file in self._files)
        return Reader(read, read_batch=read_batch if is_even else None, thread_safe=True)

    def sample_origin(self, index: int) -> Origin:
        file, number = self._locate(operator.index(index))
        place = f"from token {number * self.length:,}" if self.length else f"document {number:,}"
        return Origin(index, file.path, place)

    def data_fingerprint(self) -> str:
        files = self._files
        sizes = ascii([(file.tokens, file.dtype.str) for file in files]).encode()
        some = [file_digest(files[number].path) for number in spread(len(files))]
        return ascii([self.length, digest_of([sizes]), some])

    def _how_it_is_read(self) -> str | None:
        if not self.leftover_tokens:
            return None
        return (
            f"TokenFile leaves out {self.leftover_tokens:,} of {self._tokens:,} tokens, which lie "
            "behind the last whole window of their file."
        )


def _warn_of_odd_ids(file: Tokens) -> None:
    """Too wide a type makes huge ids, and too narrow a one makes every other id an upper half."""
    ids = np.fromfile(file.path, file.dtype, min(file.tokens, _TOKENS_LOOKED_AT))
    has_halves = len(ids) == _TOKENS_LOOKED_AT and 0 <= ids[1::2].max() <= 3 < 256 < ids[::2].max()
    if has_halves or ids.max() >= _LARGEST_VOCABULARY or ids.min() < -256:
        warnings.warn(
            f"As {file.dtype}, {file.path} starts with {ids[:6].tolist()}, and has ids from "
            f"{ids.min():,} to {ids.max():,}. Check that it was written with this dtype.",
            stacklevel=3,
        )
