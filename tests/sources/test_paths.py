"""Every way to name shards finds all of them, and nothing else."""

import gzip
import os
import re
import shutil
import subprocess
import warnings

import fsspec
import pytest
from records import example, framed, numbered_shards, tar
from servers import ftp_folder, http_files, s3_options
from support import labels, output_of

import ringload as rl

NAMES = ["cc.v1/0", "cc.v1/1", "yfcc/0", "yfcc/1"]


def keys(paths, workers=0, **options):
    with rl.Loader(rl.TarShards(paths, **options), num_workers=workers) as loader:
        return sorted(key for batch in loader for key in batch["__key__"])


@pytest.fixture
def shards(tmp_path, monkeypatch):
    """The folder "data" here, in memory, and in zip files."""
    monkeypatch.chdir(tmp_path)
    for name in NAMES:
        (path := tmp_path / "data" / f"{name}.tar").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(tar([(f"{name}.bin", os.urandom(300_000))]))
    shutil.copytree("data/yfcc", "data/_temporary")
    shutil.make_archive("all", "zip", "data")
    for part in ("cc.v1", "yfcc"):
        shutil.make_archive(f"part-{part}", "zip", "data", part)
    memory = fsspec.filesystem("memory")
    memory.put("data", "/data", recursive=True)
    yield tmp_path
    memory.rm("/data", recursive=True)


@pytest.mark.parametrize(
    "pattern",
    [
        "data/cc.v1/{0..1}.tar::data/yfcc/{0..1}.tar",
        "HERE/data/cc.v1::file://HERE/data/yfcc/*.tar",
        "memory://data/cc.v1::data/yfcc",
        "zip://cc.v1::all.zip::zip://yfcc/*::all.zip",
        "data/*",
        "data/*/",
        "data/**",
        "file://data/*",
        "memory://data/*",
        "memory://data/**",
        "memory://data/{cc.v1,yfcc}",
        "zip::all.zip",
        "zip://*/*.tar::all.zip",
        "zip://*::file://HERE/all.zip",
        "zip://**::part-*.zip",
        "simplecache::memory://data/*/*.tar",
        "simplecache::data/*",
        "simplecache::zip://*::all.zip",
    ],
)
def test_a_pattern_finds_every_shard_once(shards, pattern):
    cache = {"simplecache": {"cache_storage": str(shards / "cache")}}
    options = {"storage_options": cache} if "simplecache" in pattern else {}
    assert keys(pattern.replace("HERE", str(shards)), 2, **options) == NAMES


@pytest.mark.parametrize("pattern", ["*/*.tar", "*", "{cc.v1,yfcc}", ""])
def test_ftp_keeps_its_host_and_its_password_out_of_messages(shards, pattern):
    with ftp_folder(shards / "data") as url:
        assert keys(f"{url}/{pattern}", 2) == keys(f"{url}/{pattern}") == NAMES
        with pytest.raises(rl.FormatError, match=r"no shards at ftp://127\.0\.0\.1:\d+/\*\.tgz\."):
            keys(f"{url}/*.tgz")


@pytest.mark.frameworks
def test_folders_on_s3_are_folders_whatever_their_names(shards, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with s3_options() as options:
        s3 = fsspec.filesystem("s3", **options)
        s3.mkdir("bucket")
        s3.put("data", "bucket/out.tar", recursive=True)
        for pattern in ("out.tar", "out.tar/*", "out.*", "out.tar/{cc.v1,yfcc}"):
            assert keys(f"s3://bucket/{pattern}", 2, storage_options=options) == NAMES


def test_a_folder_among_very_many_urls_is_refused_with_a_remedy_that_works(shards):
    many = ["memory://data/yfcc/0.tar"] * 20
    with pytest.raises(rl.FormatError, match=r"cc\.v1 is a folder.*end it with a /"):
        keys([*many, "memory://data/cc.v1"])
    assert len(keys([*many, "memory://data/cc.v1/"])) == 22


def test_workers_read_urls_after_this_process_has(tmp_path):
    """fsspec before 2025.3.2 leaves a forked child waiting for the parent's thread."""
    code = "import sys, ringload as rl; print(*next(iter(rl.Loader(rl.TFRecords(sys.argv[1])))))"
    with http_files(lambda _: framed([example(label=1)])) as url:
        assert output_of(tmp_path, code, f"{url}/0") == "label\n"


@pytest.mark.parametrize("command", ["curl -s -L {} || true", "wget -qO- '{}'", "cat {}"])
def test_a_pipe_is_refused_with_a_remedy_that_works(shards, command):
    with http_files(lambda path: (shards / path[1:]).read_bytes()) as url:
        where = ("" if "cat" in command else f"{url}/") + "data/yfcc/{0..1}.tar"
        with pytest.raises(rl.FormatError, match="never run") as error:
            keys("pipe:" + command.format(where))
        assert keys(re.search(r"here (\S+)", str(error.value))[1]) == NAMES[2:]


@pytest.mark.parametrize(
    "paths",
    [
        "none.tar",
        "empty",
        "empty/*",
        ["data", "empty"],
        "data::empty/*.tar",
        "data/*.tgz",
        "data::",
    ],
)
def test_a_path_without_samples_is_an_error(shards, paths):
    (shards / "empty").mkdir()
    for path in ("none.tar", "empty/0.tar"):
        (shards / path).write_bytes(tar([]))
    with pytest.raises(rl.FormatError, match=r"no samples in|no shards at|empty part"):
        keys(paths)


def test_empty_records_files_are_an_error_only_if_all_are(tmp_path):
    numbered_shards(tmp_path, [0, 2, 0])
    assert labels(rl.Loader(rl.TFRecords(sorted(tmp_path.iterdir())), num_workers=0)) == [0, 1]
    with pytest.raises(rl.FormatError, match=r"no samples in .*part-000"):
        rl.TFRecords(tmp_path / "part-000")


def test_odd_folders_count_if_they_are_named(shards):
    assert keys("data/_temporary/*.tar") == keys("data/_t*/*.tar") == NAMES[2:]
    (shards / "data/yfcc").rename("run::1")
    assert keys("run::1/*.tar") == keys("run::1/{0,1}.tar") == NAMES[2:]


def test_a_loop_of_links_is_an_error_and_not_forty_copies(shards):
    (shards / "data/yfcc/up").symlink_to(shards / "data")
    with pytest.raises(rl.FormatError, match="links back"):
        keys("data")
    (shards / "data/yfcc/up").unlink()
    assert keys("data") == NAMES


SIDE_FILES = {
    "dataset_info.json": b"{}",
    "label.labels.txt": b"cat\ndog\n",
    "train-00000-of-00001.idx": b"0 40\n",
    "part-000.tfrecord.index": b"0 40\n",
    "00000.parquet": b"PAR1",
    "00000_stats.json.gz": gzip.compress(b"{}"),
    "README": b"Read me.",
    "LICENSE": b"MIT",
    "SHA256SUMS": b"0123 part-000",
    "train.tfrecord.dvc": b"outs:",
    "train.tfrecord_index": b"0 40\n",
    "idx_files/train-00000-of-00001": b"0 40\n",
    "events.out.tfevents.17.host": framed([b"an event"]),
    "job.log": b"",
    "_SUCCESS": b"",
}


@pytest.mark.parametrize("ending", ["", "/*"])
@pytest.mark.parametrize("name", ["part-000", "train.tfrecord", "7", "val.gz", "00000.tar"])
def test_side_files_are_not_shards(tmp_path, name, ending):
    cls = rl.TarShards if name.endswith(".tar") else rl.TFRecords
    shard = tar([("0.cls", b"1")]) if cls is rl.TarShards else framed([example(cls=1)])
    (tmp_path / "idx_files").mkdir()
    for file, content in {**SIDE_FILES, name: shard}.items():
        (tmp_path / file).write_bytes(content)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert cls(f"{tmp_path}{ending}").paths == [str(tmp_path / name)]


def test_other_files_are_reported_and_can_be_named(tmp_path):
    for name in ("0.tar", "0.tar.bak", "1.pack"):
        (tmp_path / name).write_bytes(tar([("0.cls", b"1")]))
    with pytest.warns(UserWarning, match=r"left out 2 files \(1 \.bak, 1 \.pack\).*pass its path"):
        assert len(keys(tmp_path)) == 1
    assert len(keys([tmp_path / "0.tar", tmp_path / "1.pack"])) == 2


@pytest.mark.parametrize("name", ["part-001", "other-1"])
def test_a_damaged_shard_is_not_taken_for_a_side_file(tmp_path, name):
    numbered_shards(tmp_path, [2])
    (tmp_path / name).write_bytes(b"<html>Access denied</html>")
    with pytest.raises(rl.FormatError, match=f"record 0 of .*{name}"):
        list(rl.Loader(rl.TFRecords(tmp_path), num_workers=0))


def test_folders_and_lists_take_file_urls(folder, tmp_path):
    (tmp_path / "list.txt").write_text("a/00.jpg 1\n")
    assert rl.ImageFolder(f"file://{folder}").paths == rl.ImageFolder(folder).paths
    assert rl.ListFile(f"file://{tmp_path}/list.txt", f"file://{folder}")[0]["label"] == 1
    with pytest.raises(rl.FormatError, match="memory://x is a URL"):
        rl.TokenFile("memory://x")


@pytest.mark.parametrize("cut", range(1, 60, 4))
def test_a_gzip_header_may_be_split_between_reads(tmp_path, cut):
    def member(content, extra=0):
        packed = gzip.compress(content, 0)
        fields = extra.to_bytes(2, "little") + bytes(extra) + b"a name\0a comment\0"
        return packed[:3] + b"\x1c" + packed[4:10] + fields + packed[10:]

    content = tar([("0.bin", bytes(240_000)), ("1.bin", b"x")])
    first = member(content[:230_000], (256 << 10) - cut - len(member(content[:230_000])))
    (tmp_path / "x.tgz").write_bytes(first + member(content[230_000:], 20))
    assert gzip.decompress((tmp_path / "x.tgz").read_bytes()) == content
    assert keys(tmp_path) == ["0", "1"]


@pytest.mark.parametrize(("module", "program"), [("lzma", "xz"), ("bz2", "bzip2")])
def test_a_python_without_a_codec_reads_other_shards_and_names_a_remedy(tmp_path, module, program):
    code = """
        import sys
        sys.modules["_" + sys.argv[2]] = None
        sys.modules.pop(sys.argv[2], None)
        import ringload as rl
        try:
            print(len(list(rl.TarShards(sys.argv[1]))))
        except rl.FormatError as error:
            print(error)
    """
    (folder := tmp_path / "shards").mkdir()
    path = folder / f"0.tar.{'xz' if program == 'xz' else 'bz2'}"
    path.write_bytes(__import__(module).compress(tar([("0.cls", b"1")])))
    remedy = re.search(r"Unpack it with `(.*)`", output_of(tmp_path, code, folder, module))[1]
    subprocess.run([*remedy.split(), path], check=True)
    assert output_of(tmp_path, code, folder, module) == "1\n"


def test_a_compression_that_is_not_read_gets_a_remedy_that_works(tmp_path):
    program = ending = "lz4"
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    content = tar([("0.cls", b"1")])
    packed = subprocess.run([program, "-c"], input=content, capture_output=True, check=True).stdout
    (path := tmp_path / f"0.tar.{ending}").write_bytes(packed)
    with pytest.raises(rl.FormatError, match=f"compressed with {program}") as error:
        keys(path)
    remedy = re.search(r"Unpack it with `(.*)`", str(error.value))[1]
    subprocess.run([*remedy.split(), path], check=True, stdout=subprocess.PIPE)
    assert keys(tmp_path / "0.tar") == ["0"]


def test_counts_that_cannot_be_kept_get_a_remedy_that_works(tmp_path, monkeypatch):
    (shard := tmp_path / "0.tar").write_bytes(tar([("0.cls", b"1")]))
    monkeypatch.setenv("RINGLOAD_CACHE", str(shard))
    with pytest.warns(UserWarning, match="Set RINGLOAD_CACHE to a folder"):
        assert rl.TarShards(shard).count() == 1
    monkeypatch.setenv("RINGLOAD_CACHE", str(tmp_path / "cache"))
    assert rl.TarShards(shard).count() == 1
    assert len(list(tmp_path.glob("cache/counts/*.json"))) == 1
