"""A tokeniser of Hugging Face's `tokenizers`, as a function. Its interface changed with 1.0."""

import json
import sys
from typing import Any

import numpy as np

from ringload._native.leaves import Array

# Put before a special token's text. It is a noncharacter, and no word has a space inside.
_UNMATCHABLE = "\uffff \uffff"


def is_rust_tokenizer(tokenizer: Any) -> bool:
    encodes = hasattr(tokenizer, "encode_batch") or hasattr(tokenizer, "compile")
    return (encodes and hasattr(tokenizer, "to_str")) or _is_compiled(tokenizer)


def _is_compiled(tokenizer: Any) -> bool:
    return isinstance(tokenizer, getattr(sys.modules.get("tokenizers"), "CompiledTokenizer", ()))


class RustTokenizer:
    """Has a private copy of the tokeniser, which neither truncates nor pads."""

    def __init__(self, tokenizer: Any, adds_special: bool, parses_special: bool) -> None:
        from tokenizers import Tokenizer, models

        try:
            # A compiled one gives its JSON only to pickle.
            text = tokenizer.__reduce__()[1][0] if _is_compiled(tokenizer) else tokenizer.to_str()
            described = json.loads(text) | {"truncation": None, "padding": None}
        except Exception as error:
            raise TypeError(
                f"Tokenize cannot copy this tokeniser ({error}). Pass a function that calls it."
            ) from None
        if described["model"].get("dropout"):
            raise ValueError(
                "With dropout this tokeniser gives other ids each time, which no seed controls, so "
                "a run could not be repeated or resumed. Set its model's dropout to None."
            )
        copy: Any = Tokenizer.from_str(json.dumps(described))
        if not parses_special and isinstance(copy.model, models.Unigram | models.WordLevel):
            _hide_special_tokens(described)
            copy = Tokenizer.from_str(json.dumps(described))
        self._is_compiled = hasattr(copy, "compile")
        self._tokenizer = copy.compile() if self._is_compiled else copy
        self._adds_special, self._parses_special = adds_special, parses_special

    def __call__(self, text: str) -> Array:
        try:
            ids = self._encoded(text).ids
            return np.fromiter(ids, np.int64, len(ids))
        except (TypeError, UnicodeError):
            if (at := next((n for n, c in enumerate(text) if "\ud800" <= c < "\ue000"), -1)) < 0:
                raise
        raise ValueError(
            f"Character {at + 1:,} of the text is half of a surrogate pair. Remove it in an op, as "
            'with text.encode(errors="ignore").decode(), or pass on_error="skip".'
        )

    def _encoded(self, text: str) -> Any:
        tokenizer, adds, as_text = self._tokenizer, self._adds_special, not self._parses_special
        if self._is_compiled:
            return tokenizer.encode(text, add_special_tokens=adds, encode_special_tokens=as_text)
        tokenizer.encode_special_tokens = as_text  # A pickle forgets it.
        # Only the batch call can leave out the offsets. On one core, longer batches gain nothing.
        encode = getattr(tokenizer, "encode_batch_fast", tokenizer.encode_batch)  # Since 0.20.
        return encode([text], add_special_tokens=adds)[0]


def _hide_special_tokens(tokenizer: dict[str, Any]) -> None:
    """Renames the special tokens of a model that would find them in text as words of its own."""
    model = tokenizer["model"]
    special = [token for token in tokenizer["added_tokens"] if token["special"]]
    names = {token["content"]: _UNMATCHABLE + token["content"] for token in special}
    for token in special:
        token["content"] = names[token["content"]]
    if isinstance(model["vocab"], list):  # Unigram
        model["vocab"] = [[names.get(word, word), score] for word, score in model["vocab"]]
    else:
        model["vocab"] = {names.get(word, word): id_ for word, id_ in model["vocab"].items()}
        model["unk_token"] = names.get(model["unk_token"], model["unk_token"])
