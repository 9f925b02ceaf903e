"""Text to token ids, with the user's tokeniser."""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ringload._core._config import at_least
from ringload._core._op import Op, Step
from ringload._native.leaves import Array
from ringload._native.samples import get_field
from ringload.ops._rust_tokenizer import RustTokenizer, is_rust_tokenizer


class Tokenize(Op):
    """Replaces a sample's text with its token ids, as a 1-D int64 array.

    A sample that is a bare string becomes a dict. The text is never truncated or padded.

    Args:
        tokenizer: A tokeniser of `tokenizers` or `transformers`, a tiktoken encoding, or a function
            from a string to ids. Your object is not changed.
        key: The field of the text. It is removed from the sample.
        out: The field for the ids.
        eos: A token id to append to each text.
        add_special_tokens: Add the tokens that a Hugging Face tokeniser adds by itself, such as a
            BOS. It does not affect a function.
        parse_special_tokens: Read text such as `<|endoftext|>` as that special token. Set it only
            for text that you have formatted yourself. It does not affect a function.
    """

    def __init__(
        self,
        tokenizer: Any,
        key: str = "text",
        out: str = "input_ids",
        eos: int | None = None,
        *,
        add_special_tokens: bool = True,
        parse_special_tokens: bool = False,
    ) -> None:
        if not isinstance(key, str):
            raise TypeError(f"Tokenize's second argument names a field. Pass eos={key!r} by name.")
        self.key, self.out, self._pid = key, out, os.getpid()
        self.eos = None if eos is None else at_least(0, "eos, a token id,", eos)
        backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
        transformers = sys.modules.get("transformers.tokenization_utils_base")
        self._encode: Callable[[str], Any] = tokenizer
        if is_rust_tokenizer(backend):
            self._encode = RustTokenizer(backend, add_special_tokens, parse_special_tokens)
            self.pure = True
        elif hasattr(tokenizer, "encode_ordinary"):
            # tiktoken's batch calls are these, on a pool of threads.
            parsing = functools.partial(tokenizer.encode, allowed_special="all")
            self._encode = parsing if parse_special_tokens else tokenizer.encode_ordinary
            self.pure = True
        elif transformers and isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
            self._encode = functools.partial(
                tokenizer.encode,
                add_special_tokens=add_special_tokens,
                split_special_tokens=not parse_special_tokens,
                verbose=False,
            )
        elif not callable(tokenizer):
            raise TypeError(
                f"Tokenize needs a tokeniser or a function, not {tokenizer!r}. For a name, pass "
                "transformers.AutoTokenizer.from_pretrained(name); for another kind of tokeniser, "
                "its method that gives ids."
            )

    def make_step(self) -> Step:
        if os.getpid() != self._pid:
            _leave_inherited_heap(os.getpid())

        def step(sample: Any, _: Any) -> dict[Any, Any]:
            sample = sample if isinstance(sample, Mapping) else {self.key: sample}
            ids = self._ids_of(get_field(sample, self.key))
            return {name: x for name, x in sample.items() if name != self.key} | {self.out: ids}

        return step

    def _ids_of(self, text: Any) -> Array:
        if not isinstance(text, str):
            raise TypeError(
                f"Field {self.key!r} must be a str, and is {type(text).__name__}. Convert it in an "
                "op before Tokenize, or drop such samples with a Filter."
            )
        ids = np.asarray(given := self._encode(text))
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise TypeError(
                f"The tokeniser must return one list of ids, not {type(given).__name__} "
                f"{ids.shape}. Pass the tokeniser itself, or a function that picks out the ids."
            )
        tokens = np.empty(len(ids) + (self.eos is not None), np.int64)
        tokens[: len(ids)] = ids
        if self.eos is not None:
            tokens[-1] = self.eos
        return tokens

    def draws_randomly(self) -> bool:
        return False  # As far as is known. A function is not pure, so Cache asks the user.

    def _lends_arrays(self) -> bool:
        return False


@functools.cache
def _leave_inherited_heap(pid: int) -> None:
    """Half of a tokeniser's time is in malloc, which the holes in the trainer's heap slow down.

    When an allocation fails, glibc moves the thread to another arena. Nothing else can ask for one.
    """
    with contextlib.suppress(OSError):
        ctypes.CDLL("libc.so.6").malloc(ctypes.c_size_t(sys.maxsize // 2))
