"""`TokenFile`, against NumPy on the same files."""

import gzip
import os
import pickle
import random
import struct

import numpy as np
import psutil
import pytest
from records import llmc, megatron

import ringload as rl
from ringload import ops

TOKENS = np.random.default_rng(0).integers(50_257, size=1000)


def rows(source, *steps, **options):
    with rl.Loader(source, steps, **{"batch_size": 7, "num_workers": 0} | options) as loader:
        found = [row for batch in loader for row in batch["input_ids"]]
    assert {row.dtype for row in found} == {np.dtype(np.int64)}
    return [row.tolist() for row in found]


def windows(tokens, length, overlap=0):
    starts = range(0, len(tokens) - length - overlap + 1, length)
    return [list(tokens[start : start + length + overlap]) for start in starts]


def written(path, content):
    path.write_bytes(content)
    return path


def saved(path, array):
    np.save(path, array)
    return path


FORMATS = {
    "bare": lambda at: (written(at / "a.bin", TOKENS.astype("u2").tobytes()), "uint16"),
    "bare, named .npy": lambda at: (written(at / "a.npy", TOKENS.astype("u4").tobytes()), "u4"),
    "llm.c": lambda at: (written(at / "a.bin", llmc(TOKENS)), None),
    "llm.c Llama": lambda at: (written(at / "a.bin", llmc(TOKENS, "<u4", (20240801, 7))), None),
    "llm.c widened": lambda at: (written(at / "a.bin", llmc(TOKENS, "<u4")), None),
    "npy": lambda at: (saved(at / "a.npy", TOKENS.astype("i4")), np.int32),
    "npy big-endian": lambda at: (saved(at / "a.npy", TOKENS.astype(">u2")), "uint16"),
    "npy 2-D": lambda at: (saved(at / "a.npy", TOKENS.reshape(8, -1)), None),
    "Megatron": lambda at: (megatron(at / "a", [[TOKENS[:9]], [TOKENS[9:]]], "<i4", 4), None),
}


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(("length", "overlap"), [(10, 0), (10, 1), (33, 1), (999, 1)])
def test_windows_are_slices_of_the_tokens(tmp_path, kind, length, overlap):
    path, dtype = FORMATS[kind](tmp_path)
    source, expected = (
        rl.TokenFile(path, length, dtype, overlap=overlap),
        windows(TOKENS, length, overlap),
    )
    assert len(source) == len(expected) and source[-1]["input_ids"].tolist() == expected[-1]
    assert rows(source) == rows(pickle.loads(pickle.dumps(source)), dict) == expected
    assert rows(rl.TokenFile(tmp_path, length, dtype, overlap=overlap)) == expected
    assert source.leftover_tokens == 1000 - len(expected) * length - overlap


def test_many_files_of_any_types_and_sizes_keep_few_descriptors(tmp_path):
    rng, expected = random.Random(0), []
    for number in range(200):
        tokens = TOKENS[number : number + rng.randint(0, 40)]
        np.save(tmp_path / f"{number:03}.npy", tokens.astype("u2" if number < 150 else "i8"))
        expected += windows(tokens, 8, 1)
    before = psutil.Process().num_fds()
    for pattern in "*.npy", "0*.npy":
        with pytest.warns(UserWarning, match=r"leaves out [\d,]+ of [\d,]+ tokens"):
            source = rl.TokenFile(tmp_path / pattern, 8, overlap=1)
        with rl.Loader(source, batch_size=150, shuffle=True, num_workers=0) as loader:
            for batch in loader:
                assert batch["input_ids"].tolist() == [expected[n] for n in loader.indices]
            assert psutil.Process().num_fds() < before + 80
            assert f"leaves out {source.leftover_tokens:,} of" in str(loader.stats())


def test_documents_join_their_sequences(tmp_path):
    documents = [[[1, 2], [3]], [], [[4]], [[], [5, 6, 70_000]]]
    prefix = megatron(tmp_path / "web_text_document", documents, "<i4", 4)
    expected = [[1, 2, 3], [], [4], [5, 6, 70_000]]
    for path in prefix, f"{prefix}.bin", f"{prefix}.idx", tmp_path, tmp_path / "*.idx":
        assert rows(rl.TokenFile(path)) == expected
    assert rows(rl.TokenFile(prefix), pad_value=0)[0] == [1, 2, 3]
    assert rows(rl.TokenFile([prefix, prefix]), ops.Pack(7)) == [[1, 2, 3, 4, 5, 6, 70_000]] * 2


def test_an_index_without_documents_gives_its_sequences(tmp_path):
    index = megatron(tmp_path / "a", [[[1, 2], [3]]]).with_suffix(".idx")
    content = bytearray(index.read_bytes()[:-8])
    struct.pack_into("<Q", content, 26, 1)
    index.write_bytes(content)
    assert rows(rl.TokenFile(index)) == [[1, 2], [3]]


def test_rows_of_an_array_are_documents(tmp_path):
    source = rl.TokenFile(saved(tmp_path / "a.npy", TOKENS.reshape(50, 20)))
    assert np.array_equal(next(iter(rl.Loader(source, batch_size=50)))["input_ids"].ravel(), TOKENS)
    other = saved(tmp_path / "b.npy", np.array([[1, 2]]))
    assert rows(rl.TokenFile([other, tmp_path / "a.npy"]))[:2] == [[1, 2], TOKENS[:20].tolist()]


def test_real_files(data):
    tokens = np.fromfile(data / "text" / "nanogpt_val.bin", np.uint16)
    source = rl.TokenFile(data / "text" / "nanogpt_val.bin", 256, "uint16", overlap=1)
    assert rows(source, num_workers=2) == windows(tokens, 256, 1)
    documents = rows(rl.TokenFile(data / "text" / "openwebtext_gpt2"))
    tokens = np.fromfile(data / "text" / "openwebtext_gpt2.bin", np.uint16)
    sizes = np.fromfile(data / "text" / "openwebtext_gpt2.idx", np.int32, 1000, offset=34)
    assert [*map(len, documents)] == sizes.tolist()
    assert np.array_equal(np.concatenate(documents), tokens)


def test_a_sparse_terabyte_is_read_at_its_far_end_and_resumed(tmp_path):
    path = tmp_path / "huge.bin"
    with path.open("wb") as file:
        file.seek((1 << 40) - 8)
        file.write(np.array([1, 2, 3, 4], "u2").tobytes())
    source = rl.TokenFile(path, 4, "uint16")
    assert len(source) == 1 << 37 and source[-1]["input_ids"].tolist() == [1, 2, 3, 4]
    with rl.Loader(source, batch_size=2, num_workers=1) as loader:
        loader.load_state_dict(loader.state_dict() | {"position": len(source) - 2})
        assert [batch["input_ids"].tolist() for batch in loader] == [[[0] * 4, [1, 2, 3, 4]]]
    path.unlink()


def cut(path, nbytes):
    os.truncate(path, path.stat().st_size - nbytes)
    return path


def pair(at):
    return megatron(at / "a", [[[1, 2]], [[3, 4, 5]]])


REFUSED = {
    r"a\.bin has no header.*Pass the dtype=": lambda at: (FORMATS["bare"](at)[0], 8),
    r"a\.npy has no header": lambda at: (FORMATS["bare, named .npy"](at)[0], 8),
    r"a\.bin has 1,999 bytes.*uint16": lambda at: (cut(FORMATS["bare"](at)[0], 1), 8, "u2"),
    r"a\.bin has 3,022 bytes.*1,000 tokens": lambda at: (cut(FORMATS["llm.c"](at)[0], 2), 8),
    r"a\.npy has [\d,]+ bytes.*1,000 tokens": lambda at: (cut(FORMATS["npy"](at)[0], 4), 8),
    r"header of .*a\.npy is damaged": lambda at: (cut(FORMATS["npy"](at)[0], 4050), 8),
    r"holds uint16, not uint32": lambda at: (FORMATS["llm.c"](at)[0], 8, "uint32"),
    r"llm\.c header with the magic 20240522": lambda at: (
        written(at / "a.bin", llmc(TOKENS, start=(20240522, 1))),
        8,
        "u2",
    ),
    r"holds float64": lambda at: (saved(at / "a.npy", np.ones(9)), 8),
    r"holds object": lambda at: (saved(at / "a.npy", np.array([[1], [2, 3]], object)), 8),
    r"Fortran order": lambda at: (saved(at / "a.npy", TOKENS.reshape(8, -1).T), 8),
    r"where its documents end\. Pass length=": lambda at: (FORMATS["npy"](at)[0],),
    r"only 1,000 tokens.*smaller length": lambda at: (FORMATS["npy"](at)[0], 1001),
    r"is compressed": lambda at: (written(at / "a.bin.gz", gzip.compress(bytes(99))), 2, "u1"),
    r"is no token file.*Tokenize": lambda at: (written(at / "a.jsonl", b'{"a": 1}'), 2, "u2"),
    r"reads local files": lambda at: ("s3://bucket/a.bin", 8, "u2"),
    r"no TokenFile files at": lambda at: (written(at / "meta.pkl", b"1234").parent, 1, "u2"),
    r"a\.idx does not describe the 8 bytes": lambda at: (cut(pair(at).with_suffix(".bin"), 2),),
    r"a\.idx has 81 bytes.*need 82": lambda at: (cut(pair(at).with_suffix(".idx"), 1),),
    r"a\.idx is no index": lambda at: (written(pair(at).with_suffix(".idx"), b"TNTIDX\0\0"),),
    r"a\.idx has no \.bin": lambda at: (pair(at).with_suffix(".bin").rename(at / "b.bin").parent,),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_file_that_is_damaged_or_ambiguous_is_refused(tmp_path, message):
    with pytest.raises(rl.FormatError, match=message):
        rl.TokenFile(*REFUSED[message](tmp_path))


@pytest.mark.parametrize(
    ("real", "given"), [("uint16", "uint32"), ("uint32", "uint16"), ("uint16", "int16")]
)
def test_a_wrong_dtype_gets_a_warning(tmp_path, real, given):
    path = written(tmp_path / "a.bin", np.tile(TOKENS, 5).astype(real).tobytes())
    with pytest.warns(UserWarning, match=rf"As {given}.*Check that it was written"):
        rl.TokenFile(path, 8, given)


def test_megatrons_caches_are_not_read_as_tokens(tmp_path, recwarn):
    (cache := (prefix := pair(tmp_path)) / "cache").mkdir(parents=True)
    np.save(cache / "0f3-GPTDataset-train-document_index.npy", TOKENS)
    np.save(tmp_path / "a_train_indexmap_9ns_2048sl_1234s_doc_idx.npy", TOKENS)
    assert rows(rl.TokenFile(prefix, 5)) == rows(rl.TokenFile(tmp_path, 5)) == [[1, 2, 3, 4, 5]]
    assert not recwarn
    np.save(tmp_path / "other.npy", TOKENS)
    with pytest.warns(UserWarning, match=r"left out 1 file.*other\.npy"):
        assert len(rl.TokenFile(tmp_path, 5)) == 1


def test_a_folder_with_train_and_val_gets_a_warning(tmp_path):
    for name in "train.bin", "val.bin", "meta.pkl":
        (tmp_path / name).write_bytes(bytes(16))
    with pytest.warns(UserWarning, match=r"several splits \(train, val\)"):
        assert len(rl.TokenFile(tmp_path, 4, "uint16")) == 4


def test_a_file_that_shrinks_gives_errors_and_no_crash(tmp_path):
    source = rl.TokenFile(path := FORMATS["npy"](tmp_path)[0], 100)
    cut(path, 4)
    with pytest.raises(rl.SampleError, match=r"Sample 9 \(.*a\.npy, from token 900\).*has changed"):
        rows(source, num_workers=1)
    assert rows(source, on_error="skip") == windows(TOKENS[:900], 100)


@pytest.mark.parametrize("seed", range(3))
def test_damage_to_an_index_never_gives_other_tokens(tmp_path, seed):
    """Only an entry for a document can be wrong and agree with the rest, by moving a border."""
    documents = [[TOKENS[start : start + 10]] for start in range(0, 60, 10)]
    index = megatron(tmp_path / "a", documents).with_suffix(".idx")
    rng, good, refused = random.Random(seed), index.read_bytes(), 0
    for _ in range(100):
        content = bytearray(good)
        content[rng.randrange(len(good))] ^= 1 << rng.randrange(8)
        index.write_bytes(content)
        try:
            source = rl.TokenFile(index)
            found = [source[n]["input_ids"] for n in range(len(source))]
        except (rl.FormatError, ValueError) as error:
            refused += "a.idx" in str(error)
        else:
            assert np.array_equal(np.concatenate(found), TOKENS[:60])
    assert refused > 80


def test_a_state_is_for_one_length(tmp_path):
    path = saved(tmp_path / "a.npy", TOKENS)
    state = rl.Loader(rl.TokenFile(path, 400)).state_dict()
    with pytest.raises(ValueError, match="other data"):
        rl.Loader(rl.TokenFile(path, 401)).load_state_dict(state)
