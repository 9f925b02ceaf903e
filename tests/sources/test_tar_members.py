"""Whatever `tar` writes is read, or reported."""

import os
import re
import subprocess
import warnings

import pytest
from records import tar

import ringload as rl


def samples(path, *arguments, workers=0):
    source = rl.TarShards(path, *arguments)
    with rl.Loader(source, collate_fn=list, num_workers=workers) as loader:
        return {sample.pop("__key__"): sample for (sample,) in loader}


def pack(folder, *options):
    archive = folder.with_suffix(".tar")
    subprocess.run(["tar", "--sort=name", *options, "-cf", archive, "-C", folder, "."], check=True)
    return archive


@pytest.fixture
def files(tmp_path):
    (folder := tmp_path / "files").mkdir()
    return folder


@pytest.mark.parametrize(
    "options",
    [
        ["--format=gnu"],
        ["--format=oldgnu", "--gzip"],
        ["--format=posix"],
        ["--format=posix", "--sparse-version=0.0"],
        ["--format=posix", "--sparse-version=0.1"],
        ["--format=gnu", "--label=a.volume"],
        ["--format=gnu", "--incremental"],
    ],
    ids=" ".join,
)
def test_links_and_sparse_files_have_their_content(files, options):
    long = "n" * 150
    (files / "sub").mkdir()
    (files / f"1{long}.bin").write_bytes(os.urandom(3000))
    (files / "z").write_bytes(b"a target that is no sample")
    os.link(files / f"1{long}.bin", files / "2.bin")
    with open(files / "3.bin", "wb") as sparse:
        for part in range(30):
            sparse.seek(part << 16)
            sparse.write(b"part %d" % part)
    os.link(files / "3.bin", files / "4.bin")
    (files / "0.bin").symlink_to("z")
    (files / "sub/5.bin").symlink_to(f"../1{long}.bin")
    (files / "sub/6.bin").symlink_to("5.bin")
    expected = {
        f"./{path.relative_to(files)}"[:-4]: {"bin": path.read_bytes()}
        for path in files.rglob("*.bin")
    }
    with pytest.warns(UserWarning, match="1 whose names have no extension"):
        assert samples(pack(files, "--sparse", *options)) == expected and len(expected) == 7


def test_links_in_joined_archives_stay_within_their_own(files):
    parts = []
    for content in (b"first", b"second"):
        (files / "0.bin").write_bytes(content)
        if not parts:
            for number in range(1, 5):
                os.link(files / "0.bin", files / f"{number}.bin")
            (files / "9.bin").symlink_to("0.bin")
        parts.append(pack(files).read_bytes())
    (joined := files / "joined.tar").write_bytes(b"".join(parts))
    assert [sample["bin"] for sample in rl.TarShards(joined)] == [b"first"] * 6 + [b"second"] * 6


def test_a_file_that_tar_was_given_twice_is_one_sample(files):
    for name in ("0.bin", "1.bin"):
        (files / name).write_bytes(b"x")
    subprocess.run("find . | tar -cf ../all.tar -T -", shell=True, cwd=files, check=True)
    assert len(list(rl.TarShards(files.parent / "all.tar"))) == 2


@pytest.mark.parametrize("workers", [0, 2])
def test_what_is_left_out_is_reported_once_with_a_remedy_that_works(files, tmp_path, workers):
    (tmp_path / "outside").write_bytes(b"far")
    (files / "0.bin").write_bytes(b"near")
    (files / "1.bin").symlink_to(tmp_path / "outside")
    with pytest.warns(UserWarning) as warned:
        assert list(samples([pack(files)] * 3, workers=workers)) == ["./0"]
    (message,) = (str(each.message) for each in warned if each.category is UserWarning)
    assert "\n" not in message and "./1.bin; pack links with `tar -h`" in message
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert samples(pack(files, "-h"))["./1"] == {"bin": b"far"}


def test_an_archive_of_nothing_but_loose_links_says_why_it_has_no_samples(files):
    (files / "0.bin").symlink_to("1.bin")
    (files / "1.bin").symlink_to("0.bin")
    os.mkfifo(files / "2.bin")
    with pytest.raises(rl.FormatError, match=r"no samples.* 3 whose content is not in the archive"):
        rl.TarShards(pack(files))


@pytest.mark.parametrize("fields", [None, {"text": "txt", "label": "cls"}])
def test_files_that_are_not_adjacent_get_a_remedy_that_works(files, tmp_path, fields):
    members = [("0.txt", b"a"), ("1.txt", b"b"), ("0.cls", b"5"), ("1.cls", b"6")]
    (tmp_path / "old.tar").write_bytes(tar(members))

    def batch(name):
        source = rl.TarShards(tmp_path / name, fields)
        return next(iter(rl.Loader(source, batch_size=4, num_workers=0)))

    with pytest.raises(rl.SampleError, match="not next to each other") as error:
        batch("old.tar")
    command = re.search(r"run `(.*?)`", str(error.value))[1].replace("FOLDER", str(files))
    del error
    subprocess.run(["tar", "-xf", tmp_path / "old.tar", "-C", files], check=True)
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    assert batch("NEW.tar")["label" if fields else "cls"].tolist() == [5, 6]


def test_a_later_volume_gets_a_remedy_that_works(files, tmp_path):
    (files / "0.bin").write_bytes(content := os.urandom(30_000))
    volumes = [f"--file={tmp_path}/{number}.tar" for number in range(2)]
    subprocess.run(["tar", "-cM", "-L20", *volumes, "-C", files, "."], check=True)
    with pytest.raises(rl.FormatError, match=r"another volume.*without `tar -M`"):
        samples(tmp_path / "1.tar")
    assert samples(pack(files)) == {"./0": {"bin": content}}
