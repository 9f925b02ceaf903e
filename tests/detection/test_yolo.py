"""`Yolo`, against the same data as COCO annotations."""

import shutil

import numpy as np
import pytest
from annotated import write_yolo
from PIL import Image, ImageOps
from support import jpeg, photo, same

import ringload as rl
from ringload import ops


def first(folder, text, *steps, content=None, **options):
    (folder / "a.jpg").write_bytes(content or jpeg(photo(100, 50)))
    (folder / "a.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    (batch,) = rl.Loader(rl.Yolo(folder, **options), steps, num_workers=0)
    return {name: column[0] for name, column in batch.items()}


def test_it_gives_what_coco_gives(coco_files, tmp_path):
    sources = rl.Yolo(write_yolo(tmp_path)), rl.Coco(*coco_files)
    (tmp_path / "labels/train/4.txt").unlink()  # It has no objects.
    (ours,), (theirs,) = (rl.Loader(source, batch_size=8, num_workers=0) for source in sources)
    assert list(ours) == list(theirs) and ours["image_id"].tolist() == list(range(8))
    assert all(same(ours[name], theirs[name]) for name in ("image", "labels", "iscrowd"))
    for found, expected in zip(ours["boxes"], theirs["boxes"], strict=True):
        assert found.shape == expected.shape and np.allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "3 0.5 0.5 0.2 0.4",
        "\ufeff3 0.5 0.5 0.2 0.4\r\n\r\n",
        "  3.0\t5e-1  .5 0.200000 0.4 \n",
    ],
)
def test_lines_as_people_save_them(tmp_path, text):
    sample = first(tmp_path, text)
    assert sample["labels"].tolist() == [3] and sample["boxes"].tolist() == [[40, 15, 60, 35]]


def test_polygons_give_masks_or_boxes(tmp_path):
    line, expected = "0 0.1 0.2 0.5 0.2 0.5 0.8 0.1 0.8", np.zeros((1, 50, 100), np.uint8)
    expected[:, 10:40, 10:50] = 1
    assert same(first(tmp_path, line, masks=True)["masks"], expected)
    assert first(tmp_path, line, keypoints=False)["boxes"].tolist() == [[10, 10, 50, 40]]


@pytest.mark.parametrize(("points", "shape"), [(".1 .2 2 0 0 0", (2, 3)), (".1 .2 0 0", (2, 2))])
def test_keypoints_are_swapped_by_a_flip(tmp_path, points, shape):
    line, options = f"0 .5 .5 1 1 {points}", {"keypoints": shape, "flip_pairs": [(0, 1)]}
    assert first(tmp_path, line, **options)["keypoints"].tolist() == [[[10, 10, 2], [0, 0, 0]]]
    flipped = first(tmp_path, line, ops.Decode(), ops.RandomHorizontalFlip(1), **options)
    assert flipped["keypoints"].tolist() == [[[0, 0, 0], [89, 10, 2]]]


def test_labels_are_for_the_upright_photo(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 8
    content = jpeg(photo(100, 50), exif=exif)
    sample = first(tmp_path, "0 .5 .25 1 .5", ops.Decode(), content=content)
    with Image.open(tmp_path / "a.jpg") as image:
        assert same(sample["image"], np.asarray(ImageOps.exif_transpose(image)))
    assert sample["boxes"].tolist() == [[0, 0, 50, 50]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"cat .5 .5 .1 .1", "as numbers with decimal points"),
        (b"0 0,5 0,5 0,1 0,1", "as numbers with decimal points"),
        ("0 .5 .5 .1 .1".encode("utf-16"), "Save it as UTF-8"),
        (b"-1 .5 .5 .1 .1", "A class must be an integer"),
        (b"0 50 25 10 10", "as shares of its size"),
        (b"0 nan .5 .1 .1", "as shares of its size"),
        (b"0 .5 .5 .1 -.005", "has a negative size"),
        (b"0 .5 .5 .1", "has 4 numbers"),
        (b"0 .5 .5 .1 .1 .2 .2", "For polygons pass masks=True.*For keypoints"),
    ],
)
def test_a_wrong_line_is_named(tmp_path, line, message):
    with pytest.raises(rl.SampleError, match=rf"Line 2 of .*a\.txt .*{message}"):
        first(tmp_path, b"0 .5 .5 .1 .1\n" + line)


@pytest.mark.parametrize("point", ["nan .5", "-inf .5", "50 25"])
def test_a_keypoint_that_is_no_share_is_named(tmp_path, point):
    with pytest.raises(rl.SampleError, match=r"Line 1 of .*a\.txt has a keypoint far outside"):
        first(tmp_path, f"0 .5 .5 .1 .1 {point}", keypoints=(1, 2))


def test_labels_that_would_be_lost_are_named(tmp_path):
    images = write_yolo(tmp_path)
    (images / "3.jpg").unlink()
    (tmp_path / "labels/train/classes.txt").write_text("cat\ndog\n")
    with pytest.warns(UserWarning, match=r"1 file.*3\.txt.*no image"):
        source = rl.Yolo(images)
    shutil.move(tmp_path / "labels", tmp_path / "elsewhere")
    with pytest.raises(rl.SampleError, match="labels"):
        list(rl.Loader(source, num_workers=0))
    with pytest.raises(rl.FormatError, match=r"no label file for any image.*labels="):
        rl.Yolo(images)
