"""`JsonLines` and `TextLines`, against the standard library."""

import bz2
import gzip
import json
import lzma
import random

import pytest
from records import zstd
from servers import http_files
from support import labels, real_labels

import ringload as rl

TEXTS = ["x^ starts like zlib", "a\u2028b\x85c\x0cd", "naïve 😀", "  indented "]


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def samples(source, **options):
    with rl.Loader(
        source, collate_fn=list, batch_size=64, **{"num_workers": 0} | options
    ) as loader:
        return [sample for batch in loader for sample in batch]


def in_frames(content):
    skippable = b"\x50\x2a\x4d\x18\x02\0\0\0ab"
    return b"".join(skippable + zstd(content[at : at + 7]) for at in range(0, len(content), 7))


SAVED = {
    "clean": bytes,
    "byte-order mark": lambda text: b"\xef\xbb\xbf" + text,
    "joined by cat": lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\n\xef\xbb\xbf", 2),
    "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
    "blank lines": lambda text: b"\n \r\n" + text.replace(b"\n", b"\n\n\t\n"),
    "no last newline": lambda text: text[:-1],
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": zstd,
    "zstd in frames": in_frames,
    "zstd with a long window": lambda text: zstd(text, window_log=30),
}


@pytest.mark.parametrize("how", SAVED)
def test_files_as_people_save_them_read_alike(tmp_path, how):
    rows = [{"text": text} for text in TEXTS]
    (tmp_path / "a.jsonl").write_bytes(SAVED[how](jsonl(rows)))
    (tmp_path / "a.txt").write_bytes(SAVED[how]("".join(f"{text}\n" for text in TEXTS).encode()))
    for source in rl.JsonLines(tmp_path / "a.jsonl"), rl.TextLines(tmp_path / "a.txt"):
        assert samples(source) == list(source) == rows and source.count() == 4


def test_values_are_those_of_the_standard_library(tmp_path):
    lines = ['{"a": NaN}', '{"a": [-Infinity]}', r'{"a": "\ud83d"}', f'{{"a": {2**70 + 1}}}']
    lines += ['{"a": 1e30, "a": 0.1}', f'{{"a": {2**64 - 1}, "b": {{"c": [null, true]}}}}']
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    assert ascii(list(rl.JsonLines(tmp_path))) == ascii([*map(json.loads, lines)])


def test_common_crawl(data):
    path = data / "text" / "cc_en_head-0091.jsonl.gz"
    expected = [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]
    assert samples(rl.JsonLines(path), num_workers=2) == expected


def test_fields_are_picked_and_renamed(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(jsonl([{"a": 1, "b": "x"}, {"b": "y", "a": 2, "c": 0}]))
    (batch,) = rl.Loader(rl.JsonLines(tmp_path, {"label": "a"}), batch_size=2)
    assert batch["label"].tolist() == [1, 2] and list(rl.JsonLines(tmp_path, ["b"]))[1] == {
        "b": "y"
    }
    with pytest.raises(rl.SampleError, match=r"(?s)line 2.*fields="):
        list(rl.Loader(rl.JsonLines(tmp_path), batch_size=2))
    with pytest.raises(rl.SampleError, match=r"Line 1 .*no field 'c', only \['a', 'b'\]"):
        samples(rl.JsonLines(tmp_path, "c"))


@pytest.mark.parametrize("seed", range(6))
def test_byte_ranges_give_each_line_once_and_know_its_number(tmp_path, seed):
    rng, lines, bad = random.Random(seed), [], []
    for label in range(400):
        lines += [""] * rng.choice([0, 0, 0, 2])
        # With lines of one length, ranges start at a line's first byte, and at its last.
        padding = (
            1000 + seed - len(f"{label}") if seed < 2 else rng.choice([0, 30, 900, 900, 70_000])
        )
        lines.append(json.dumps({"label": label, "pad": " " * padding}))
        if seed >= 2 and rng.random() < 0.03:
            lines.append("{oops")
            bad.append(len(lines))
    lines = [line for line in lines if line or seed >= 2]
    (path := tmp_path / "a.jsonl").write_text(rng.choice(["\n", "\r\n"]).join(lines), newline="")
    source = rl.JsonLines(path, "label")
    assert source.count_shards() > 8
    with rl.Loader(
        source, batch_size=50, on_error="skip", shuffle=seed % 2, num_workers=2
    ) as loader:
        found = labels(loader)
        assert (sorted(found) if seed % 2 else found) == list(range(400))
        assert sorted((e.path, e.index) for e in loader.errors) == [(str(path), n) for n in bad]
    if not bad:
        ranks = [rl.Loader(source, rank=n, world_size=3, num_workers=0) for n in range(3)]
        assert real_labels(ranks) == list(range(400))


def test_a_large_compressed_file_with_a_plain_name_is_read_once(tmp_path):
    rows = [{"text": random.Random(n).randbytes(500).hex()} for n in range(400)]
    (tmp_path / "a.jsonl").write_bytes(gzip.compress(jsonl(rows)))
    assert samples(rl.JsonLines(tmp_path)) == rows


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"a": 1,, "b": 2}', "not JSON.*at character 9"),
        (b'[{"a": 1}]', "holds a list.*jq -c"),
        (b"{", "not JSON.*jq -c"),
        (b'{"a": "caf\xe9"}', "not UTF-8, at byte 11.*iconv"),
        (b'{"a": %s}' % (b"[" * 128 + b"]" * 128), "more than 128 levels"),
        (b'{"a": %s}' % (b"[" * 100_000), "more than 128 levels"),
        (None, "longer than the limit of 64 MiB"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_line_is_a_bad_sample_with_its_number(tmp_path, line, message):
    deepest = b'{"label": 1, "a": %s}' % (b"[" * 127 + b"]" * 127)
    content = b'{"label": 0}\n\n%s\n%s\n{\n' % (line or b"x" * (65 << 20), deepest)
    (path := tmp_path / "a.jsonl.zst").write_bytes(zstd(content))
    with pytest.raises(rl.SampleError, match=rf"Line 3 \({path}\) failed in parse.*{message}"):
        samples(rl.JsonLines(path))
    with rl.Loader(rl.JsonLines(path, "label"), batch_size=9, on_error="skip") as loader:
        assert labels(loader) == [0, 1] and [error.index for error in loader.errors] == [3, 5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nb\n".encode("utf-16"), "is UTF-16.*iconv -f UTF-16"),
        ("a\nb\n".encode("utf-32"), "is UTF-32"),
        (b"a\rb\r", "end with CR alone"),
        (gzip.compress(b"a\nb\n", mtime=0)[:-9], "cut off"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(tmp_path, content, message):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(rl.FormatError, match=rf"a\.txt.*{message}"):
        samples(rl.TextLines(tmp_path))


def test_a_file_that_is_cut_after_it_was_divided_is_an_error(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(b"some text\n" * 20_000)
    source = rl.TextLines(path)
    path.write_bytes(b"some text\n" * 19_000)
    with pytest.raises(rl.FormatError, match="has become shorter"):
        samples(source)


def test_a_folder_gives_its_data_and_names_what_it_leaves_out(tmp_path):
    for name in ("a.jsonl", "b.json.gz", "README.md", "dataset_info.json", "c.jsonl.bak", "d.json"):
        (tmp_path / name).write_bytes(jsonl([{"name": name}]))
    with pytest.warns(UserWarning, match=r"left out 2 files \(1 .bak, 1 .json\)"):
        assert [row["name"] for row in rl.JsonLines(tmp_path)] == ["a.jsonl", "b.json.gz"]
    assert list(rl.JsonLines(tmp_path / "d*.json")) == [{"name": "d.json"}]


@pytest.mark.parametrize("ending", [".partial", ".crdownload", ".aria2", ".gstmp", ".lock", "~"])
def test_an_unfinished_download_is_no_shard(tmp_path, ending):
    for name in ("a", f"b{ending}"):
        (tmp_path / name).write_text(f"{name}\n")
    with pytest.warns(UserWarning, match="left out 1 file"):
        assert list(rl.TextLines(tmp_path)) == [{"text": "a"}]


def test_data_that_is_named_like_a_side_file_is_read(tmp_path):
    for name in ("a.txt", "license_plates.txt", "LICENSE.txt"):
        (tmp_path / name).write_text(name)
    assert [row["text"] for row in rl.TextLines(tmp_path)] == ["a.txt", "license_plates.txt"]


def test_ranks_with_uneven_shares_swap_them(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(jsonl({"label": n} for n in range(30)))
    (tmp_path / "b.jsonl").write_bytes(jsonl({"label": n} for n in range(30, 33)))
    for rank in range(2):
        options = {"rank": rank, "world_size": 2, "steps_per_epoch": 33, "num_workers": 0}
        assert sorted(labels(rl.Loader(rl.JsonLines(tmp_path), **options))) == list(range(33))


def test_a_url_resumes_by_offset():
    content = jsonl({"label": label, "pad": " " * 9000} for label in range(500))
    with http_files(lambda path: content) as address:
        first, second = (rl.Loader(rl.JsonLines(f"{address}/a.jsonl"), batch_size=50) for _ in "12")
        with first, second:
            found = labels(batch for _, batch in zip(range(7), first, strict=False))
            second.load_state_dict(first.state_dict())
            assert found + labels(second) == list(range(500))
