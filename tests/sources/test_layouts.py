"""Folders and lists as people have them: other formats, missing classes, foreign names."""

import re
import unicodedata
import warnings

import pytest
import torchvision
from support import encoded, labels, photo

import ringload as rl
from ringload import ops


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(name.encode())


def names_in(source):
    return [path.rpartition("/")[2] for path in source.paths]


def test_a_folder_gives_every_common_format_and_reports_the_rest_in_one_line(tmp_path):
    touch(tmp_path, "a/1.avif", "a/2.GIF", "a/3.jfif", "a/4.heic", "b/5.heic", "b/6.jpg", "b/7")
    touch(tmp_path, "8.jpg", "a/.DS_Store")
    with pytest.warns(UserWarning) as warned:
        assert names_in(rl.ImageFolder(tmp_path)) == ["1.avif", "2.GIF", "3.jfif", "6.jpg"]
    (message,) = (str(warning.message) for warning in warned)
    assert re.search(r"8\.jpg, for lack of a class.*3 files \(2 \.heic, 1 without ext", message)
    (tmp_path / "8.jpg").rename(tmp_path / "b/8.jpg")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        source = rl.ImageFolder(tmp_path, extensions=[".HEIC", "jpg"])
    assert names_in(source) == ["4.heic", "5.heic", "6.jpg", "8.jpg"]
    assert names_in(rl.ImageFolder(tmp_path, extensions="heic")) == ["4.heic", "5.heic"]


def test_a_state_from_before_a_format_was_taken_loads_as_the_message_says(tmp_path):
    touch(tmp_path, "a/1.jpg", "a/2.gif", "a/3.png")
    before = rl.Loader(rl.ImageFolder(tmp_path, extensions=(".jpg", ".png"))).state_dict()
    with pytest.raises(ValueError, match="other data") as error:
        rl.Loader(rl.ImageFolder(tmp_path)).load_state_dict(before)
    extensions = eval(re.search(r"extensions=(\(.*?\))", str(error.value))[1])
    assert extensions == torchvision.datasets.folder.IMG_EXTENSIONS
    rl.Loader(rl.ImageFolder(tmp_path, extensions=extensions)).load_state_dict(before)


def test_a_split_keeps_the_training_labels(tmp_path):
    touch(tmp_path, "cat/1.jpg", "dog/2.jpg")
    (tmp_path / "cow").mkdir()
    with pytest.raises(rl.FormatError, match=r"cow has no images.*allow_empty=True.*classes="):
        rl.ImageFolder(tmp_path)
    ours = rl.ImageFolder(tmp_path, allow_empty=True)
    theirs = torchvision.datasets.ImageFolder(tmp_path, allow_empty=True)
    assert (ours.classes, ours.labels.tolist()) == (theirs.classes, theirs.targets)
    source = rl.ImageFolder(tmp_path, classes=["dog", "eel", "cat"])
    assert dict(zip(names_in(source), labels(rl.Loader(source)), strict=True)) == {
        "1.jpg": 2,
        "2.jpg": 0,
    }
    with pytest.raises(rl.FormatError, match=r"dog is not among classes=\. Add it"):
        rl.ImageFolder(tmp_path, classes=["cat"])
    with pytest.raises(rl.FormatError, match="leave out classes="):
        rl.ImageFolder(tmp_path / "cat", classes=["cat"])
    with pytest.raises(rl.FormatError, match="no images in"):
        rl.ImageFolder(tmp_path / "cow", allow_empty=True)


@pytest.mark.parametrize("old", ["/no/such/home/data", "D:\\My data"])
def test_another_machines_paths_are_rerooted_as_the_message_says(tmp_path, old):
    touch(tmp_path, "a/1.jpg", "b/2.jpg")
    rows = {"path": [f"{old}/a/1.jpg", f"{old}/b/2.jpg"], "label": [0, 1]}
    with pytest.raises(FileNotFoundError, match=r"strip_prefix=.*root="):
        rl.ListFile(rows, tmp_path / "a/elsewhere")[0]
    with pytest.raises(rl.SampleError, match="strip_prefix=") as error:
        list(rl.Loader(rl.ListFile(rows, tmp_path), num_workers=0))
    prefix = re.search(r"strip_prefix='(.*?)'", str(error.value))[1]
    del error
    for given in (prefix, f"{old}/"):
        source = rl.ListFile(rows, tmp_path, strip_prefix=given)
        assert [source[row]["image"] for row in range(2)] == [b"a/1.jpg", b"b/2.jpg"]
    with pytest.raises(rl.FormatError, match=r"In row 1 .*b/2\.jpg' does not start with"):
        rl.ListFile(rows, tmp_path, strip_prefix=f"{old}/a")


def test_a_state_follows_a_list_that_is_rerooted(tmp_path):
    rows = {"path": ["/there/data/a/1.jpg", "/there/data/b/2.jpg"], "label": [0, 1]}
    touch(tmp_path, "a/1.jpg", "b/2.jpg")
    here = rl.Loader(rl.ListFile(rows, tmp_path, strip_prefix="/there/data"), num_workers=0)
    here.load_state_dict(rl.Loader(rl.ListFile(rows)).state_dict() | {"position": 1})
    assert labels(here) == [1]


@pytest.mark.parametrize(("disk", "other"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_names_in_another_unicode_form_get_remedies_that_work(tmp_path, disk, other):
    stored, written = (unicodedata.normalize(form, "café/été.gif") for form in (disk, other))
    touch(tmp_path, stored)
    (tmp_path / stored).write_bytes(encoded(photo(4, 4), "GIF"))
    folder = written.partition("/")[0]

    rows = {"path": [written], "label": [folder]}
    with pytest.raises(rl.SampleError, match=f'Unicode form.*unicode_form="{disk}"'):
        list(rl.Loader(rl.ListFile(rows, tmp_path), num_workers=0))
    source = rl.ListFile(rows, tmp_path, unicode_form=disk)
    assert labels(rl.Loader(source, [ops.Decode()], num_workers=0)) == [0]

    with pytest.raises(rl.FormatError, match=rf'Unicode form.*normalize\("{disk}", name\)'):
        rl.ImageFolder(tmp_path, classes=[folder])
    classes = rl.ImageFolder(tmp_path, classes=[unicodedata.normalize(disk, folder)]).classes
    with pytest.raises(rl.FormatError, match=rf'Unicode form.*normalize\("{other}", name\)'):
        rl.ListFile(rows, classes=classes)
    with pytest.raises(rl.FormatError, match="in another Unicode form"):
        rl.ListFile({"path": [written] * 2, "label": [folder, *classes]})

    with pytest.raises(FileNotFoundError, match="Unicode form") as error:
        rl.ImageFolder(tmp_path / folder)
    assert len(rl.ImageFolder(eval(re.search(r"Pass ('.*?')", str(error.value))[1]))) == 1
