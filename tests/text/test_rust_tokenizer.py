"""`Tokenize` with bare `tokenizers`. CI runs this on its oldest and newest versions too."""

import json
import pickle

import pytest
from support import all_workers

import ringload as rl
from ringload import ops

tokenizers = pytest.importorskip("tokenizers")

WORDS = ["<unk>", "<eos>", "a", "b", "ab"]
VOCABULARY = {word: number for number, word in enumerate(WORDS)}
MODELS = {
    "BPE": {"vocab": VOCABULARY, "merges": ["a b"], "unk_token": "<unk>", "fuse_unk": True},
    "WordLevel": {"vocab": VOCABULARY, "unk_token": "<unk>"},
    "Unigram": {"vocab": [[word, -1.0] for word in WORDS], "unk_id": 0},
}
FORMS = {
    "as loaded": lambda tokenizer: tokenizer,
    "ready to encode": lambda tokenizer: getattr(tokenizer, "compile", lambda: tokenizer)(),
}


def made(model="BPE", **settings):
    """It appends <eos>, and would cut every text to two tokens and pad it to nine."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    text, eos = {"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "e", "type_id": 0}}
    described = {
        "version": "1.0",
        "model": {"type": model, **MODELS[model], **settings},
        "added_tokens": [{"id": 1, "content": "<eos>", "special": True, **flags}],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [text, eos],
            "pair": [text, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {"e": {"id": "e", "ids": [1], "tokens": ["<eos>"]}},
        },
        "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0},
        "padding": {
            "strategy": {"Fixed": 9},
            "direction": "Right",
            "pad_id": 0,
            "pad_type_id": 0,
            "pad_token": "<unk>",
        },
    }
    return tokenizers.Tokenizer.from_str(json.dumps(described))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("model", MODELS)
def test_special_tokens_are_added_and_parsed_only_on_request(model, form):
    tokenizer = FORMS[form](made(model))
    for options, expected in [
        ({}, [2, 0, 4, 3, 1]),
        ({"add_special_tokens": False}, [2, 0, 4, 3]),
        ({"parse_special_tokens": True}, [2, 1, 4, 3, 1]),
    ]:
        op = ops.Tokenize(tokenizer, **options)
        for each in op, pickle.loads(pickle.dumps(op)):
            assert each("a <eos> ab b")["input_ids"].tolist() == expected
    assert len(FORMS["ready to encode"](tokenizer).encode("a").ids) == 9


def test_dropout_and_half_a_surrogate_pair_are_explained():
    with pytest.raises(ValueError, match="dropout"):
        ops.Tokenize(made(dropout=0.1))
    with pytest.raises(ValueError, match=r"Character 3 .*surrogate"):
        ops.Tokenize(made())("a \ud83d")


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_long_text_starts_no_threads_in_a_worker(start_method):
    def threads_after(text):
        options = {"num_workers": 1, "start_method": start_method}
        with rl.Loader([text], ops.Tokenize(made()), **options) as loader:
            (batch,) = loader
            assert batch["input_ids"].size == len(text) // 2 + 1
            return all_workers(1)[0].num_threads()

    assert threads_after("a " * 500_000) == threads_after("a ")
