"""ImageFolder, Arrays, and torch's wrappers around them."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from support import same

import ringload as rl
from ringload import ops


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(name.encode())


def test_classes_and_order_are_torchvisions(tmp_path):
    touch(tmp_path, "b/2.PNG", "b/10.jpg", "b/z/1.jpg", "b/z-1/1.jpg", "b/z/a/0.JpEg", "b/x.txt")
    touch(tmp_path, "A/é ü.webp", "a/1.bmp", "10/1.tif", "9/1.tiff")
    (tmp_path / "link").symlink_to(tmp_path / "b")
    ours, theirs = rl.ImageFolder(tmp_path), torchvision.datasets.ImageFolder(tmp_path)
    assert ours.classes == theirs.classes
    assert list(zip(ours.paths, ours.labels, strict=True)) == theirs.samples
    assert ours[-1] == {"image": Path(ours.paths[-1]).read_bytes(), "label": 5}


def test_hidden_files_and_folders_are_skipped(tmp_path):
    touch(tmp_path, "a/1.jpg", "a/._1.jpg", "a/.git/2.jpg", ".ipynb_checkpoints/3.jpg")
    source = rl.ImageFolder(tmp_path)
    assert (source.classes, list(source.paths)) == (["a"], [str(tmp_path / "a/1.jpg")])


def test_a_flat_folder_has_no_labels(tmp_path):
    touch(tmp_path, "2.jpg", "1.jpg", "notes/readme.txt")
    source = rl.ImageFolder(tmp_path)
    assert (source.labels, source.classes, source[0]) == (None, [], {"image": b"1.jpg"})


def test_images_beside_class_folders_are_reported(tmp_path):
    touch(tmp_path, "a/1.jpg", "stray.jpg")
    with pytest.warns(UserWarning, match=r"stray\.jpg"):
        assert len(rl.ImageFolder(tmp_path)) == 1


def test_unusable_folders_are_explained(tmp_path):
    with pytest.raises(FileNotFoundError):
        rl.ImageFolder(tmp_path / "missing")
    with pytest.raises(rl.FormatError, match="no images in"):
        rl.ImageFolder(tmp_path)
    touch(tmp_path, "a/notes.txt", "b/1.jpg")
    with pytest.raises(rl.FormatError, match="/a has no images"):
        rl.ImageFolder(tmp_path)
    (tmp_path / "a/loop").symlink_to(tmp_path / "a")
    with pytest.raises(rl.FormatError, match="links back"):
        rl.ImageFolder(tmp_path)


def test_subset_and_concat_keep_the_file_in_errors(folder, tmp_path):
    touch(tmp_path, "a/bad.jpg")
    both = torch.utils.data.ConcatDataset([rl.ImageFolder(folder), rl.ImageFolder(tmp_path)])
    with rl.Loader(torch.utils.data.Subset(both, [5, 24]), [ops.Decode()]) as loader:
        batches = iter(loader)
        assert same(next(batches)["image"][0], ops.Decode()(both[5])["image"])
        with pytest.raises(rl.SampleError, match=r"Sample 1 \(.*a/bad\.jpg\)"):
            next(batches)


class Relabelled(rl.ImageFolder):
    def __getitem__(self, index):
        return super().__getitem__(index)["label"] + 10


def test_a_subclass_keeps_its_getitem(folder):
    assert next(iter(rl.Loader(Relabelled(folder)))).tolist() == [10]


@pytest.mark.parametrize("steps", [[], [dict]])
def test_arrays_give_their_rows(steps):
    x = np.arange(600).reshape(50, 4, 3)
    columns = {"x": x, "turned": x.T[0].T, "big": x.astype(">f4"), "t": torch.arange(50)}
    with rl.Loader(rl.Arrays(columns), steps, batch_size=16, shuffle=True) as loader:
        for batch in loader:
            for name, column in columns.items():
                assert np.array_equal(batch[name], np.asarray(column)[loader.indices])


def test_arrays_take_strings():
    source = rl.Arrays({"a": np.array(["x", "yz"]), "b": ["p", "q"], "n": [1, 2]})
    batch = next(iter(rl.Loader(source, batch_size=2)))
    assert (batch["a"], batch["b"], batch["n"].tolist()) == (["x", "yz"], ["p", "q"], [1, 2])


def test_arrays_of_unequal_length_are_refused():
    with pytest.raises(ValueError, match="'y' has 2 rows, but 'x' has 3"):
        rl.Arrays({"x": np.zeros(3), "y": np.zeros(2)})


def test_views_of_memory_maps_are_never_copied_whole(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(4_000_000, dtype=np.int32).reshape(-1, 100))
    view = np.load(tmp_path / "x.npy", mmap_mode="r")[30_000:100:-2, 5:50]
    tracemalloc.start()
    try:
        source = pickle.loads(pickle.dumps(rl.Arrays({"x": view})))
        batch = next(iter(rl.Loader(source, batch_size=8, num_workers=0)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(batch["x"], view[:8]) and peak < view.nbytes / 5
