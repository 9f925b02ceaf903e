"""Packing documents of tokens into rows of one length."""

import operator
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Number
from typing import Any

import numpy as np

from ringload._core._config import at_least
from ringload._core._join_op import GAP, JoinOp
from ringload._native.bins import first_fit
from ringload._native.deferred import DeferredArray
from ringload._native.leaves import Array, as_column_value
from ringload._native.samples import get_field

IGNORED = -100
"""The label that torch's and transformers' losses leave out."""

# Saved states depend on these: "fit" chooses among so many tokens, within these bounds on the rows.
_FIT_TOKENS, _MIN_FIT_ROWS, _MAX_FIT_ROWS = 1 << 20, 64, 512

_INT64 = np.dtype(np.int64)


@dataclass(frozen=True)
class Pack(JoinOp):
    """Packs tokenised documents into rows of `length` tokens.

    Each row is a sample: a dict of arrays of shape (length,). These four are int64:

    - The field `key` has the tokens.
    - "position_ids" start at 0 in each document, and in each row.
    - "segment_ids" number the row's documents from 1, and are 0 for padding.
    - "labels" are the documents' own labels or else their tokens, and are not shifted. They are
      -100 for padding and wherever the position is 0, since nothing predicts that token.

    Any other array or list of numbers must have an item for each token. It is packed along with the
    tokens, with 0 for padding. Tokens whose "attention_mask" is 0 are left out. That field is
    dropped, because with it transformers would not keep the documents apart. All other fields are
    dropped too.

    Args:
        length: The number of tokens in a row.
        key: The field that holds a document's tokens.
        mode: "split" joins the documents and cuts them wherever a row ends. Tokens that do not fill
            a row at the end of an epoch are logged and left out. "fit" keeps documents whole unless
            they are longer than a row, and pads the rows.
        pad_id: The token that pads a row.
    """

    length: int
    key: str = "input_ids"
    mode: str = "split"
    _: KW_ONLY
    pad_id: int = 0

    pure = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "length", at_least(1, "Pack's length", self.length))
        object.__setattr__(self, "pad_id", operator.index(self.pad_id))
        if self.mode not in ("split", "fit"):
            raise ValueError(f'Pack\'s mode must be "split" or "fit", not {self.mode!r}.')
        if self.key in ("split", "fit"):
            raise ValueError(f'Pack\'s second argument is a field. Pass mode="{self.key}".')

    def fields_of(self, sample: Any) -> dict[str, Array]:
        sample = sample if isinstance(sample, Mapping) else {self.key: sample}
        tokens = _integers(get_field(sample, self.key), self.key)
        fields = {self.key: tokens}
        for name, value in sample.items():
            if name == self.key:
                continue
            array = _integers(value, name) if name == "labels" else _numbers(value, name)
            if array is None or not (array.size or name == "labels"):
                continue
            if name == "segment_ids":
                raise ValueError("Pack makes 'segment_ids'. Rename or drop that field before it.")
            if len(array) != len(tokens):
                raise ValueError(
                    f"Field {name!r} has {len(array):,} items for {len(tokens):,} tokens. Give it "
                    "one for each token, an added eos too, or drop it before Pack."
                )
            fields[name] = array
        if (mask := fields.pop("attention_mask", None)) is not None and not mask.all():
            fields = {name: array[mask != 0] for name, array in fields.items()}
        if (old := fields.pop("position_ids", None)) is not None and (np.diff(old) != 1).any():
            raise ValueError(
                "Its 'position_ids' start again, so it is packed already. Take its documents apart "
                "in a FlatMap, or drop that field to have it count as one."
            )
        return fields

    def rows_at_once(self) -> int:
        rows = min(max(_FIT_TOKENS // self.length, _MIN_FIT_ROWS), _MAX_FIT_ROWS)
        return rows if self.mode == "fit" else 0

    def arrange(self, sizes: Array) -> Array:
        """For "fit": first fit, largest first. The rows come in the order of their first pieces."""
        if self.mode == "split":
            return super().arrange(sizes)
        counts = -(-sizes // self.length)
        documents = np.repeat(np.arange(len(sizes)), counts)
        starts = (np.arange(len(documents)) - (counts.cumsum() - counts)[documents]) * self.length
        stops = np.minimum(starts + self.length, sizes[documents])
        order = (starts - stops).argsort(kind="stable")
        bins = np.empty_like(order)
        bins[order] = first_fit((stops - starts)[order], self.length)

        _, firsts = np.unique(bins, return_index=True)
        gaps = np.full((len(firsts), 3), (GAP, 0, self.length))
        gaps[:, 1] = np.bincount(bins, stops - starts)
        pieces = np.concatenate([np.stack([documents, starts, stops], axis=1), gaps])
        return pieces[np.concatenate([firsts[bins], firsts]).argsort(kind="stable")]

    def join(self, pieces: list[dict[str, Array]]) -> dict[str, Any]:
        key, length = self.key, self.length
        tokens = [piece[key] for piece in pieces]
        sizes = np.array([*map(len, tokens), 0])
        sizes[-1] = length - sizes.sum()  # The padding counts as a last document.
        starts = sizes.cumsum() - sizes

        def position_ids(out: Array) -> None:
            np.subtract(np.arange(length), starts.repeat(sizes), out)

        def segment_ids(out: Array) -> None:
            out[...] = (np.arange(1, len(sizes) + 1) % len(sizes)).repeat(sizes)

        def labels(out: Array) -> None:
            _fill(out, [piece.get("labels", piece[key]) for piece in pieces], IGNORED)
            out[starts[:-1]] = IGNORED

        row = {
            key: DeferredArray((length,), _INT64, lambda out: _fill(out, tokens, self.pad_id)),
            "position_ids": DeferredArray((length,), _INT64, position_ids),
            "segment_ids": DeferredArray((length,), _INT64, segment_ids),
        }
        row.setdefault("labels", DeferredArray((length,), _INT64, labels))
        for name in sorted({name for piece in pieces for name in piece} - row.keys(), key=str):
            row[name] = self._in_step(name, pieces)
        return row

    def _in_step(self, name: str, pieces: list[dict[str, Array]]) -> DeferredArray:
        if lacking := [number for number, piece in enumerate(pieces, 1) if name not in piece]:
            raise ValueError(
                f"In the row that it starts, document number {lacking[0]:,} lacks the field "
                f"{name!r}. Give that to all documents, or drop it before Pack."
            )
        parts = [piece[name] for piece in pieces]
        dtype = np.result_type(*dict.fromkeys(part.dtype for part in parts))
        shape = self.length, *parts[0].shape[1:]
        return DeferredArray(shape, dtype, lambda out: _fill(out, parts, 0))

    def _name_in_stats(self) -> str:
        return f"Pack({self.length}, fit)" if self.mode == "fit" else f"Pack({self.length})"


def _fill(out: Array, parts: list[Array], padding: int) -> None:
    end = sum(map(len, parts))
    np.concatenate(parts, out=out[:end])
    out[end:] = padding


def _integers(value: Any, name: str) -> Array:
    array = _numbers(value, name)
    if array is None or array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        what = type(value).__name__ if array is None else f"{array.dtype} {array.shape}"
        is_text = isinstance(value, str) and name != "labels"
        remedy = "Put Tokenize before Pack." if is_text else "Correct it in an op before Pack."
        raise TypeError(f"Field {name!r} must be one list of token ids, and is {what}. {remedy}")
    return array


def _numbers(value: Any, name: str) -> Array | None:
    """A list, array or tensor of numbers as an array."""
    if type(value) is not np.ndarray:
        if not (isinstance(value, list | tuple | range) or hasattr(value, "__array__")):
            return None
        try:
            value = np.asarray(value)
        except ValueError:  # Its lists differ in length.
            return None
    if value.dtype.hasobject and any(isinstance(item, Number) for item in value.flat):
        raise ValueError(
            f"Field {name!r} has nulls or other objects among its numbers. Fill them in, or drop "
            "it before Pack."
        )
    return as_column_value(value) if value.ndim else None
