"""An archive reads like the folder that it was made of."""

import os
import pickle
import random
import shutil
import stat
import subprocess
import tarfile
import zipfile

import pytest
from records import tar
from support import same

import ringload as rl


def epoch(source):
    with rl.Loader(source, batch_size=7, shuffle=True, seed=0) as loader:
        return source.classes, list(loader)


def zipped(path, members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return path


def members_of(folder, prefix=""):
    files = sorted(folder.rglob("*.jpg"), reverse=True)
    return [(f"{prefix}{path.relative_to(folder)}", path.read_bytes()) for path in files]


@pytest.mark.parametrize("prefix", ["", "./", "data set/train/"])
@pytest.mark.parametrize("kind", ["stored", "deflated", "zip64", "tar"])
def test_it_is_the_folder(folder, tmp_path, monkeypatch, kind, prefix):
    members, path = members_of(folder, prefix), tmp_path / "download"
    members += [(f"__MACOSX/{prefix}a/._00.jpg", b"fork"), (f"{prefix}.DS_Store", b"")]
    if kind == "tar":
        path.write_bytes(tar(members))
    else:
        with monkeypatch.context() as patch:
            patch.setattr(zipfile, "ZIP64_LIMIT", 10 if kind == "zip64" else 1 << 30)
            zipped(path, members, zipfile.ZIP_STORED if kind == "stored" else zipfile.ZIP_DEFLATED)
        assert (b"PK\6\6" in path.read_bytes()) == (kind == "zip64")
    assert same(
        epoch(pickle.loads(pickle.dumps(rl.ImageFolder(path)))), epoch(rl.ImageFolder(folder))
    )


def test_members_beyond_4_gib(tmp_path):
    with open(tmp_path / "large.zip", "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a/0.jpg", "first")
        archive.start_dir = file.seek(5 << 30)  # A hole takes no disk.
        archive.writestr("b/0.jpg", "second")
    assert rl.ImageFolder(tmp_path / "large.zip")[1] == {"image": b"second", "label": 1}


@pytest.mark.parametrize("seed", range(6))
def test_random_trees_in_every_format_of_tar_and_in_a_zip(tmp_path, seed):
    rng, root = random.Random(seed), tmp_path / "root"
    words = "a", "B", "a b", "a-", "a.", "é", "猫", "x" * 70
    for number in range(30):
        path = root.joinpath(*rng.choices(words, k=rng.randint(1, 3)), f"{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(rng.randbytes(rng.choice([0, 1, 512, 3000])))
    os.link(path, root / path.relative_to(root).parts[0] / "hard.png")
    path.with_name("soft.png").symlink_to(path.name)
    with tarfile.open(tmp_path / "a.tar", "w", format=1 + seed % 2) as archive:
        archive.add(root, "root")
    subprocess.run(["tar", "-cf", tmp_path / "b.tar", "-C", root, "."], check=True)
    shutil.make_archive(tmp_path / "c", "zip", root)
    expected = rl.ImageFolder(root)
    for name in ("a.tar", "b.tar", "c.zip"):
        source = rl.ImageFolder(tmp_path / name)
        assert source.classes == expected.classes
        assert [source[n] for n in range(len(source))] == [expected[n] for n in range(32)]


def test_a_folder_inside_is_named_like_a_path(folder, tmp_path):
    path = zipped(tmp_path / "d.zip", [*members_of(folder, "d/train/"), ("d/val/z/0.jpg", "v")])
    assert rl.ImageFolder(path / "d/train").classes == ["a", "b", "c"]
    assert rl.ImageFolder(f"{path}/d/val/").paths == [f"{path}/d/val/z/0.jpg"]
    assert rl.ImageFolder(path / "val").classes == ["z"]
    with pytest.raises(
        rl.FormatError, match=r"d\.zip has no folder 'test'\. It has d/train, d/val"
    ):
        rl.ImageFolder(path / "test")
    assert rl.ImageFolder(zipped(path, members_of(folder, "../up/"))).classes == ["a", "b", "c"]


def test_a_link_that_cannot_be_followed_is_refused_where_it_matters(tmp_path):
    link = zipfile.ZipInfo("test/a/0.jpg")
    link.external_attr = stat.S_IFLNK << 16
    zipped(tmp_path / "a.zip", [("val/a/0.jpg", "x"), (link, "../../val/a/0.jpg")])
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("val/a/0.jpg"))
        link = tarfile.TarInfo("test/a")
        link.type, link.linkname = tarfile.SYMTYPE, "../val/a"
        archive.addfile(link)
    for name in ("a.zip", "a.tar"):
        assert len(rl.ImageFolder(tmp_path / name / "val")) == 1
        with pytest.raises(rl.FormatError, match=rf"{name}/test/a\S* is a link.*Unpack"):
            rl.ImageFolder(tmp_path / name / "test")


def test_a_tar_of_tars_has_a_class_for_each(tmp_path):
    inner = [(f"n0{n}.tar", tar([(f"n0{n}_1.JPEG", b"%d" % n)])) for n in (2, 1)]
    (tmp_path / "train.tar").write_bytes(tar(inner))
    source = rl.ImageFolder(tmp_path / "train.tar")
    assert source.classes == ["n01", "n02"] and source[1] == {"image": b"2", "label": 1}


def test_a_run_goes_on_after_the_archive_has_been_unpacked(folder, tmp_path):
    packed = rl.ImageFolder(zipped(tmp_path / "a.zip", members_of(folder), zipfile.ZIP_DEFLATED))
    with (
        rl.Loader(packed, batch_size=7) as first,
        rl.Loader(rl.ImageFolder(folder), batch_size=7) as second,
    ):
        next(iter(first))
        second.load_state_dict(first.state_dict())
        assert len(list(second)) == 3


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.filterwarnings("ignore:.*has left out")
def test_damage_to_a_zip_gives_an_error_or_the_right_bytes(tmp_path, method):
    members = [(f"a/{n}.jpg", b"content of %d;" % n * 9) for n in range(3)]
    whole, refusals = zipped(path := tmp_path / "a.zip", members, method).read_bytes(), 0
    for at in range(4, len(whole), 3):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x90]) + whole[at + 1 :])
        try:
            source = rl.ImageFolder(path, extensions="")
            assert {source[n]["image"] for n in range(len(source))} <= {c for _, c in members}
        except (rl.FormatError, ValueError) as error:
            refusals += 1
            assert "a.zip" in str(error) or "limit for one sample" in str(error)
    assert refusals > 20


def test_a_damaged_member_is_a_bad_sample_by_name(tmp_path):
    path = zipped(tmp_path / "a.zip", [("a/0.jpg", "right"), ("a/1.jpg", "wrong")])
    path.write_bytes(path.read_bytes().replace(b"wrong", b"wronk"))
    with pytest.raises(rl.SampleError, match=r"(?s)a\.zip/a/1\.jpg.*damaged.*Fetch the archive"):
        epoch(rl.ImageFolder(path))


@pytest.mark.parametrize("pack", [zipped, lambda path, members: path.write_bytes(tar(members))])
def test_an_archive_that_is_replaced_is_no_bad_sample(tmp_path, pack):
    pack(path := tmp_path / "archive", [("a/0.jpg", b"old")])
    with rl.Loader(rl.ImageFolder(path), on_error="skip") as loader:
        pack(path, [("b/0.jpg", b"new")])
        os.utime(path, (1, 1))
        with pytest.raises(rl.SampleError, match="has changed since it was opened"):
            list(loader)


def test_what_cannot_be_read_in_place_is_refused_with_a_remedy(folder, tmp_path):
    members = members_of(folder)
    shutil.make_archive(tmp_path / "a", "gztar", folder)
    zipped(tmp_path / "lzma.zip", members, zipfile.ZIP_LZMA)
    whole = zipped(tmp_path / "a.zip", members).read_bytes()
    (tmp_path / "cut.zip").write_bytes(whole[:-100])
    (tmp_path / "cut.tar").write_bytes(tar(members)[:30_000])
    (tmp_path / "empty.zip").touch()
    zipped(tmp_path / "deep.zip", [("a/" * 30_000 + "0.jpg", "")])
    at = whole.index(b"PK\1\2") + 8
    (tmp_path / "locked.zip").write_bytes(whole[:at] + b"\1" + whole[at + 1 :])
    for name, message in {
        "a.tar.gz": r"compressed as a whole.*gunzip",
        "lzma.zip": r"compressed with lzma\. Unpack it",
        "locked.zip": r"is encrypted\. Unpack it",
        "cut.zip": "cut off",
        "empty.zip": "cut off",
        "deep.zip": "more than 256 folders",
        "cut.tar": "cut off|ends",
    }.items():
        with pytest.raises(rl.FormatError, match=f"{name}.*({message})"):
            rl.ImageFolder(tmp_path / name)


@pytest.mark.parametrize("length_at", [28, 32], ids=["name", "comment"])
def test_an_entry_that_swallows_the_later_ones_is_refused(tmp_path, length_at):
    path = zipped(tmp_path / "a.zip", [(f"a/{n}.jpg", "x") for n in range(3)])
    content = bytearray(path.read_bytes())
    content[content.index(b"PK\1\2", content.index(b"PK\1\2") + 1) + length_at + 1] = 1
    path.write_bytes(content)
    with pytest.raises(rl.FormatError, match=r"a\.zip: its list of files is damaged"):
        rl.ImageFolder(path)


def test_an_impossible_size_is_refused(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("a/0.jpg", "x")
        archive.getinfo("a/0.jpg").file_size = 1 << 63
    with pytest.raises(rl.FormatError, match=r"a\.zip: its entry for a/0\.jpg is damaged"):
        rl.ImageFolder(path)
