"""Rotation, MinMax, and images that move together with their masks and boxes."""

import numpy as np
import pytest
import torch
from PIL import Image
from support import encoded, photo, same, through
from torchvision import transforms, tv_tensors
from torchvision.transforms.v2 import functional

import ringload as rl
from ringload import ops

ANGLES = [0, 13.7, -45.2, 90, 180, 201.3]


@pytest.mark.parametrize("angle", ANGLES)
@pytest.mark.parametrize("name", ["nearest", "bilinear"])
@pytest.mark.parametrize(
    "options", [{}, {"expand": True}, {"center": (11, 7)}, {"fill": (9, 0, 99)}]
)
def test_rotation_is_torchvisions(angle, name, options):
    pixels = photo(62, 40)
    theirs = transforms.RandomRotation(
        (angle, angle), transforms.InterpolationMode(name), **options
    )
    expected = np.asarray(theirs(Image.fromarray(pixels)))
    ours = through(pixels, ops.RandomRotation((angle, angle), name, **options))
    # Pillow truncates where we round, and its fixed-point nearest breaks some ties differently.
    assert ours.shape == expected.shape
    assert np.mean(np.abs(ours.astype(int) - expected) > (name == "bilinear")) < 0.003


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("shape", [(9, 30), (20, 21, 3), (1, 4, 2)])
def test_borders_are_those_of_numpys_pad(mode, dtype, shape):
    pixels = np.random.default_rng(0).integers(250, size=shape).astype(dtype)
    large = np.pad(pixels, [(40, 40), (40, 40)] + [(0, 0)] * (len(shape) - 2), mode)
    planes = large.reshape(*large.shape[:2], -1).astype(np.float32).transpose(2, 0, 1)
    turned = [np.asarray(Image.fromarray(plane).rotate(33, Image.BILINEAR)) for plane in planes]
    ours = through(pixels, ops.RandomRotation((33, 33), "bilinear", padding_mode=mode))
    expected = np.dstack(turned)[40:-40, 40:-40].reshape(shape)
    assert ours.dtype == dtype
    assert np.abs(ours - expected).max() < (0.001 if dtype == np.float32 else 0.501)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("shape", [(1, 700, 3), (700, 1, 3)])
def test_a_single_line_is_turned_without_reading_past_its_end(dtype, shape):
    """Only tools/sanitize.sh sees such a read."""
    pixels = np.full(shape, 9, dtype)
    for angle in (-10, 10):
        turn = ops.RandomRotation((angle, angle), "bilinear", True, padding_mode="edge")
        assert np.allclose(turn(pixels), 9)


def test_no_fill_is_zero():
    ones = np.ones((8, 8), np.float32)
    for fill in (None, {"image": None}):
        assert ops.RandomRotation((45, 45), fill=fill)(ones)[0, 0] == 0
        assert ops.CenterCrop(10, fill=fill)(ones)[0, 0] == 0


@pytest.mark.parametrize(
    "make",
    [
        lambda: ops.RandomRotation(np.inf),
        lambda: ops.RandomRotation(9, center=(1, 2, 3)),
        lambda: ops.RandomResizedCrop(4, scale=0.5),
        lambda: ops.RandomResizedCrop(4, ratio=(1, np.inf)),
    ],
)
def test_bad_ranges_are_refused_at_once(make):
    with pytest.raises(ValueError, match="must be"):
        make()


@pytest.mark.parametrize("dtype", ["u1", "u2", "i8", "f4", ">f4", "f8"])
def test_min_max_spans_exactly_zero_to_one(dtype):
    values = np.random.default_rng(1).integers(3, 200, (7, 5, 3)).astype(dtype)[::2]
    values -= values.dtype.type(100 * (values.dtype.kind != "u"))
    ours = through(values, ops.MinMax())
    assert (ours.dtype, ours.min(), ours.max()) == (np.float32, 0, 1)
    assert np.allclose(ours, (values - values.min()) / np.ptp(values), atol=1e-6)
    assert same(through(np.full(4, 9, dtype), ops.MinMax()), np.zeros(4, np.float32))


def test_min_max_refuses_nan():
    with pytest.raises(rl.SampleError, match="NaN"):
        through(np.array([1, np.nan]), ops.MinMax())


def test_expand_min_max_and_rotate_on_four_axes():
    x = photo(32, 32)
    steps = [
        ops.ExpandDims(key="x"),
        ops.MinMax(key="x", out="x_out"),
        ops.RandomRotation((90, 90), "bilinear", key="x_out"),
    ]
    sample = through({"x": x}, *steps)
    assert same(sample["x"], x[..., None]) and same(ops.Compose(steps)({"x": x}), sample)
    assert np.allclose(sample["x_out"][..., 0], np.rot90(x - x.min()) / np.ptp(x), atol=1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_one_draw_moves_image_mask_and_boxes(dtype):
    mask = np.zeros((80, 100), np.uint8)
    mask[30:50, 40:70] = 7
    palette = Image.fromarray(mask)
    palette.putpalette(bytes(range(256)) * 3)
    sample = {
        "image": np.dstack([mask.astype(dtype) * 30] * 3),
        "mask": encoded(palette, "PNG"),
        "boxes": [[40, 30, 70, 50]],
    }
    both = {"key": ("image", "mask"), "boxes": "boxes"}
    steps = [
        ops.Decode(None, key="mask"),
        ops.RandomRotation(20, "bilinear", fill={"mask": 255}, **both),
        ops.RandomHorizontalFlip(**both),
        ops.RandomVerticalFlip(**both),
        ops.RandomCrop(110, padding=20, fill={"mask": 255}, **both),
        ops.RandomResizedCrop(96, scale=(0.9, 1), **both),
    ]
    (batch,) = rl.Loader([sample] * 30, steps, batch_size=30)
    assert batch["image"].dtype == dtype and np.unique(batch["mask"]).tolist() == [0, 7, 255]
    assert len(np.unique(batch["boxes"], axis=0)) == 30
    for image, moved, (box,) in zip(*batch.values(), strict=True):
        assert np.mean((image[..., 0] > 105) != (moved == 7)) < 0.01
        ys, xs = np.nonzero(moved == 7)
        assert np.abs(box - [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]).max() < 2.5


@pytest.mark.parametrize(
    ("op", "arguments", "theirs"),
    [
        (ops.Resize, (30, 70), lambda boxes: functional.resize(boxes, [30, 70])),
        (ops.CenterCrop, (20, 60), lambda boxes: functional.center_crop(boxes, [20, 60])),
        (ops.RandomHorizontalFlip, 1, functional.horizontal_flip),
        (ops.RandomRotation, (25, 25), lambda boxes: functional.rotate(boxes, 25)),
    ],
)
def test_boxes_move_as_in_torchvision(op, arguments, theirs):
    boxes = np.array([[2, 3, 20, 30], [10, 15, 50, 40]], np.float32)
    wrapped = tv_tensors.BoundingBoxes(torch.tensor(boxes), format="XYXY", canvas_size=(40, 50))
    move = op(arguments, boxes="boxes")
    ours = move({"image": photo(50, 40), "boxes": boxes})["boxes"]
    assert np.allclose(ours, functional.clamp_bounding_boxes(theirs(wrapped)).numpy(), atol=1e-3)
    assert move({"image": photo(50, 40), "boxes": []})["boxes"].shape == (0, 4)


def test_a_mask_of_another_size_is_refused():
    sample = {"image": photo(9, 8), "mask": np.zeros((4, 4))}
    with pytest.raises(rl.SampleError, match="'mask' has 4 x 4 pixels, but 'image' has 9 x 8"):
        through(sample, ops.RandomCrop(2, key=["image", "mask"]))
