"""`Tokenize`, against the tokenisers themselves; and packed rows in a model."""

import json
import pickle

import numpy as np
import pytest
from records import zstd
from support import output_of

import ringload as rl
from ringload import ops

frameworks = pytest.mark.frameworks
EOS = 50256
TEXTS = ["Hello, world!", "", " ", "naïve 日本語 🙂\r\n\x00", "a<|endoftext|>b", "word " * 3000]


def pretrained(name):
    return pytest.importorskip("transformers").AutoTokenizer.from_pretrained(name)


@pytest.fixture(scope="module")
def gpt2():
    return pretrained("openai-community/gpt2")


def as_tiktoken(gpt2):
    """From the same vocabulary, in which each byte is written as a printable character."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = sorted(set(range(256)) - set(plain))
    byte_of = {chr(n): n for n in plain} | {chr(256 + at): n for at, n in enumerate(others)}
    ranks = {bytes(map(byte_of.get, word)): n for word, n in gpt2.get_vocab().items() if n != EOS}
    pattern = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
    return pytest.importorskip("tiktoken").Encoding(
        "ours", pat_str=pattern, mergeable_ranks=ranks, special_tokens={"<|endoftext|>": EOS}
    )


def ids(op, texts=TEXTS, **options):
    options = {"batch_size": 4, "num_workers": 1, "pad_value": {op.out: None}} | options
    with rl.Loader(texts, op, **options) as loader:
        return [row.tolist() for batch in loader for row in batch[op.out]]


def test_a_function_gets_the_text_and_other_fields_stay():
    op = ops.Tokenize(lambda text: [*text.encode()], "body", "tokens", eos=256)
    sample = op({"id": 7, "body": "ab"})
    assert list(sample) == ["id", "tokens"] and sample["tokens"].dtype == np.int64
    assert ids(op, ["ab", ""]) == [[97, 98, 256], [256]]


def test_misuse_is_explained():
    for make, message in [
        (lambda: ops.Tokenize("gpt2"), "from_pretrained"),
        (lambda: ops.Tokenize(list, 2), "Pass eos=2 by name"),
        (lambda: ops.Tokenize(list, eos="</s>"), "eos, a token id, must be an integer"),
        (lambda: ops.Tokenize(list)({"text": None}), "'text' must be a str, and is NoneType"),
        (lambda: ops.Tokenize(list)({"content": ""}), "no field 'text'; its fields are 'content'"),
        (lambda: ops.Tokenize(list)("words"), "one list of ids"),
        (lambda: ops.Tokenize(lambda _: {"input_ids": [1]})("a"), "one list of ids, not dict"),
    ]:
        with pytest.raises((TypeError, ValueError, LookupError), match=message):
            make()


@frameworks
@pytest.mark.parametrize("kind", ["transformers", "tokenizers", "tiktoken"])
@pytest.mark.parametrize("parse", [False, True])
def test_the_ids_are_the_tokenisers_own(gpt2, kind, parse):
    tokenizer = {"transformers": gpt2, "tokenizers": gpt2.backend_tokenizer}.get(kind)
    op = ops.Tokenize(tokenizer or as_tiktoken(gpt2), eos=EOS, parse_special_tokens=parse)
    expected = [[*each, EOS] for each in gpt2(TEXTS, split_special_tokens=not parse)["input_ids"]]
    assert ids(op) == ids(pickle.loads(pickle.dumps(op)), num_workers=0) == expected
    assert expected[4].count(EOS) == 1 + parse


@frameworks
def test_the_users_tokeniser_stays_as_it_is_and_cuts_nothing(gpt2):
    tokenizer = pickle.loads(pickle.dumps(gpt2.backend_tokenizer))
    tokenizer.enable_truncation(2), tokenizer.enable_padding(length=5)
    assert (
        ids(ops.Tokenize(tokenizer), ["a b c d", "a"], num_workers=0)
        == gpt2(["a b c d", "a"])["input_ids"]
    )
    assert tokenizer.encode("<|endoftext|> b c").ids == [EOS, 275, 0, 0, 0]
    tokenizer.model.dropout = 0.1
    with pytest.raises(ValueError, match="dropout"):
        ops.Tokenize(tokenizer)


@frameworks
def test_special_tokens_stay_text_also_where_they_are_in_the_vocabulary():
    t5, text = pretrained("google-t5/t5-small"), "Strike <s>this</s> out, <pad> and <extra_id_0>."
    (found,) = ids(ops.Tokenize(t5, add_special_tokens=False), [text])
    assert set(found) & set(t5.all_special_ids) == {t5.unk_token_id}  # It has no "<".
    assert t5.decode(found).replace("<unk>", "<").replace(" ", "") == text.replace(" ", "")
    assert ids(ops.Tokenize(t5, parse_special_tokens=True), [text]) == t5([text])["input_ids"]
    assert ids(ops.Tokenize(t5), TEXTS[:4]) == t5(TEXTS[:4])["input_ids"]

    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({"<unk>": 0, "<eos>": 1, "a": 2}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.add_special_tokens(["<unk>", "<eos>"]), words.add_tokens(["added"])
    assert ids(ops.Tokenize(words), ["a <eos> b added"]) == [[2, 0, 0, 3]]


@frameworks
def test_a_tokeniser_in_python():
    byt5 = pytest.importorskip("transformers").ByT5Tokenizer()
    plain = [byte + 3 for byte in b"a</s>b"]
    assert ids(ops.Tokenize(byt5), ["a</s>b"]) == [[*plain, 1]]
    op = ops.Tokenize(byt5, add_special_tokens=False, parse_special_tokens=True)
    assert ids(op, ["a</s>b"]) == [[plain[0], 1, plain[-1]]]


@frameworks
def test_half_a_surrogate_pair_is_a_bad_sample_with_its_line(gpt2, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "fine"}\n{"text": "cut \\ud83d"}\n')
    with pytest.raises(rl.SampleError, match=r"Line 2 .*a\.jsonl.*Character 5 .*surrogate"):
        ids(ops.Tokenize(gpt2), rl.JsonLines(tmp_path))


@frameworks
@pytest.mark.parametrize("parallelism", [None, "true"])
def test_workers_neither_hang_nor_warn_nor_start_threads(tmp_path, monkeypatch, parallelism):
    code = """
        import os, sys
        from tokenizers import Tokenizer
        from support import all_workers
        import ringload as rl

        os.dup2(1, 2)
        tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")
        print("ready")
        tokenizer.encode_batch(texts := ["some text"] * 2000)
        for steps in [len], [rl.ops.Tokenize(tokenizer), rl.ops.Pack(8)]:
            with rl.Loader(texts, steps, batch_size=9, num_workers=2) as loader:
                list(loader)
                print(sum(worker.num_threads() for worker in all_workers(2)))
        print(os.environ.get("TOKENIZERS_PARALLELISM"))
    """
    monkeypatch.delenv("TOKENIZERS_PARALLELISM", raising=False)
    variables = {"TOKENIZERS_PARALLELISM": parallelism} if parallelism else {}
    said = output_of(tmp_path, code, **variables).partition("ready\n")[2]
    assert said.split() == ["4", "4", str(parallelism)]  # Each worker has a watchdog.


@frameworks
def test_openwebtext_from_zstd_lines_is_cut_into_rows(gpt2, data, tmp_path):
    source = rl.TokenFile(data / "text" / "openwebtext_gpt2")
    texts = gpt2.batch_decode([source[number]["input_ids"] for number in range(200)])
    lines = "".join(json.dumps({"text": text, "meta": {"set": "owt"}}) + "\n" for text in texts)
    (tmp_path / "a.jsonl.zst").write_bytes(zstd(lines.encode()))
    steps = [ops.Tokenize(gpt2, eos=EOS), ops.Pack(2048)]
    with rl.Loader(rl.JsonLines(tmp_path), steps, batch_size=8, num_workers=2) as loader:
        found = np.concatenate([batch["input_ids"].ravel() for batch in loader]).tolist()
        (counts,) = loader.stats().packs
    expected = [token for each in gpt2(texts)["input_ids"] for token in (*each, EOS)]
    assert found == expected[: -counts.remainder] and counts.remainder == len(expected) % 2048


@frameworks
@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("mode", ["split", "fit"])
def test_the_loss_on_packed_rows_is_that_on_the_separate_documents(family, mode):
    torch, transformers = map(pytest.importorskip, ["torch", "transformers"])
    sizes = {"vocab_size": 99, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    others = {"initializer_range": 0.5, "use_cache": False, "bos_token_id": 0, "eos_token_id": 0}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, intermediate_size=16, **sizes, **others)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    lengths = [9, 14, 9, 20, 12] if mode == "split" else [9, 14, 31, 20, 5]
    documents = [{"input_ids": torch.randint(99, (length,))} for length in lengths]
    documents[1]["labels"] = documents[1]["input_ids"].masked_fill(torch.arange(14) < 6, -100)

    total = targets = 0
    for document in documents:
        labels = document.get("labels", document["input_ids"])
        count = int((labels[1:] != -100).sum())
        total += count * model(document["input_ids"][None], labels=labels[None]).loss.item()
        targets += count
    (batch,) = rl.Loader(
        documents, ops.Pack(32, mode=mode), batch_size=9, output="torch", num_workers=0
    )
    assert model(**batch).loss.item() == pytest.approx(total / targets, rel=1e-5)
    del batch["position_ids"]
    assert model(**batch).loss.item() != pytest.approx(total / targets, rel=1e-3)
