"""Every image op treats a clip as it would each frame, with one draw for all."""

import random

import numpy as np
import pytest
import torch
from media import scenes
from support import photo

import ringload as rl
from ringload import ops

CLIP = np.stack([*scenes(5, 48, 40)])
STILL = np.stack([photo(48, 40)] * 3)
NORMALIZE = ops.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.4))
IMAGE_OPS = [
    ops.CenterCrop(60),
    ops.ColorJitter(0.4, 0.4, 0.4, 0.1),
    ops.GaussianBlur(5),
    ops.Letterbox(32),
    NORMALIZE,
    ops.RandAugment(),
    ops.RandomAffine(20, (0.1, 0.1)),
    ops.RandomCrop(30, 4, padding_mode="reflect"),
    ops.RandomErasing(1, value="random"),
    ops.RandomGrayscale(0.5),
    ops.RandomHorizontalFlip(),
    ops.RandomPhotometricDistort(),
    ops.RandomResizedCrop(24),
    ops.RandomRotation(30, expand=True),
    ops.RandomShortestSize([20, 30]),
    ops.RandomSolarize(100),
    ops.RandomVerticalFlip(),
    ops.RandomZoomOut(),
    ops.Resize(20),
    ops.ScaleJitter((40, 40)),
    ops.ToCHW(),
    ops.TrivialAugmentWide(),
]


def seeded(seed, op, sample):
    random.seed(seed)
    return op(sample)


@pytest.mark.parametrize("op", IMAGE_OPS, ids=lambda op: type(op).__name__)
def test_all_frames_get_one_draw(op):
    results = set()
    for seed in range(6):
        clip = seeded(seed, op, {"video": CLIP, "label": 1})["video"]
        for frame, result in zip(CLIP, clip, strict=True):
            assert np.array_equal(seeded(seed, op, np.stack([frame] * 2)), [result] * 2)
        results.add(clip.tobytes())
    assert (len(results) > 1) == op.draws_randomly()
    if not op.draws_randomly():
        assert np.array_equal(clip, [*map(op, CLIP)])


def test_each_clip_of_a_stack_has_its_own_draw():
    crops = seeded(0, ops.RandomCrop(8), np.stack([STILL] * 4))
    assert crops.shape == (4, 3, 8, 8, 3) and (crops == crops[:, :1]).all()
    assert len({clip.tobytes() for clip in crops}) == 4
    with pytest.raises(ValueError, match="different sizes"):
        seeded(0, ops.ScaleJitter((40, 40)), np.stack([STILL] * 4))
    steps = ops.Compose([ops.ScaleJitter((40, 40)), ops.CenterCrop(8)])
    assert seeded(0, steps, np.stack([STILL] * 4)).shape == crops.shape


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("clip", [CLIP, np.stack([CLIP, CLIP[::-1]])], ids=["one", "two"])
def test_both_layouts_hold_the_same_values(clip, dtype):
    def loaded(*last):
        steps = [ops.Resize((130, 140)), ops.Normalize(0.5, 0.2, dtype=dtype), *last]
        (batch,) = rl.Loader([clip] * 2, steps, batch_size=2, num_workers=0, output="torch")
        return batch

    erase = ops.RandomErasing(1)
    plain = loaded(ops.Map(np.copy), erase)
    assert torch.equal(loaded(ops.ToCHW(), erase), plain.movedim(-1, -3))
    assert torch.equal(loaded(ops.ToCHW(layout="CTHW"), erase), plain.movedim(-1, -4))
    plain = loaded()
    assert torch.equal(loaded(ops.ToCHW(layout="CTHW")), plain.movedim(-1, -4))


@pytest.mark.parametrize("layout", ["TCHW", "CTHW"])
def test_device_ops_take_batches_of_clips(layout):
    steps, options = [ops.ToCHW(layout=layout), NORMALIZE], {"num_workers": 0, "output": "torch"}
    (ours,) = rl.Loader([{"video": CLIP}], device_ops=steps, **options)
    (expected,) = rl.Loader([{"video": CLIP}], steps, **options)
    assert torch.allclose(ours["video"], expected["video"], atol=1e-5)


def test_an_image_comes_before_a_video_and_out_keeps_the_clip():
    flip = ops.RandomHorizontalFlip(1)
    both = flip({"video": CLIP, "image": CLIP[0]})
    assert np.array_equal(both["video"], CLIP) and np.array_equal(both["image"], CLIP[0, :, ::-1])
    steps = [ops.CenterCrop(20), ops.RandomHorizontalFlip(1, out="mirror")]
    for more in ([], [ops.Targets(boxes="boxes")]):
        sample = ops.Compose([*more, *steps])({"video": CLIP, "boxes": np.zeros((0, 4))})
        assert np.array_equal(sample["video"], CLIP[:, 10:30, 14:34])
        assert np.array_equal(sample["mirror"], sample["video"][:, :, ::-1])


def test_views_of_a_clip():
    views = ops.Views({"a": [ops.Resize((8, 8))], "b": [ops.RandomVerticalFlip(1)]})(
        {"video": CLIP}
    )
    assert views.keys() == {"a", "b"} and views["a"].shape == (5, 8, 8, 3)
    assert np.array_equal(views["b"], CLIP[:, ::-1])


def boxed(number):
    """A white box on black, with its mask for each frame."""
    clip = np.zeros((3, 40, 48, 3), np.uint8)
    clip[:, 10:30, 8 + number : 36] = np.array([200, 220, 240])[:, None, None, None]
    boxes = np.array([[8 + number, 10, 36, 30]], np.float32)
    return {"video": clip, "boxes": boxes, "depth": clip[..., :1] // 200}


@pytest.mark.parametrize(
    "op",
    [
        ops.RandomResizedCrop(32, (0.5, 1)),
        ops.RandomIoUCrop(),
        ops.RandomZoomOut(),
        ops.Mosaic(64, fill=0),
    ],
    ids=lambda op: type(op).__name__,
)
def test_boxes_follow_a_clip(op):
    steps = [ops.Targets(boxes="boxes"), op, ops.SanitizeBoundingBoxes()]
    samples = [{name: boxed(n)[name] for name in ("video", "boxes")} for n in range(8)]
    for batch in rl.Loader(samples, steps, num_workers=0):
        clip, boxes = batch["video"][0], batch["boxes"][0]
        assert len(clip) == 3 and len(boxes)
        for left, top, right, bottom in boxes.round().astype(int):
            inside = clip[:, top:bottom, left:right]
            assert np.median(inside, axis=(1, 2, 3)).tolist() == [200, 220, 240]


def test_boxes_follow_a_video_only_if_there_is_no_image():
    steps = ops.Compose([ops.Targets(boxes="boxes"), ops.RandomHorizontalFlip(1, key="video")])
    assert steps(boxed(0))["boxes"].tolist() == [[12, 10, 40, 30]]
    assert steps(boxed(0) | {"image": CLIP[0]})["boxes"].tolist() == [[8, 10, 36, 30]]


def test_a_second_clip_moves_as_a_mask():
    sample = seeded(0, ops.RandomCrop(24, key=("video", "depth")), boxed(0))
    assert np.array_equal(sample["depth"], sample["video"][..., :1] // 200)
    with pytest.raises(ValueError, match="3 frames, and another has 2"):
        ops.Resize(8, key=("video", "depth"))(boxed(0) | {"depth": boxed(0)["depth"][:2]})


@pytest.mark.parametrize("axis", [4, 2, 1])
def test_cutmix_gives_all_frames_one_box(axis):
    clips = np.moveaxis(np.zeros((2, 6, 16, 20, 3), np.uint8), 4, axis).copy()
    clips[1] = 1
    batch = seeded(3, ops.CutMix(num_classes=2), {"video": clips, "label": np.arange(2)})
    first = np.moveaxis(batch["video"], axis, 4)[0]
    assert (first == first[:1, :, :, :1]).all() and 0 < first.mean() < 1
    assert batch["label"][0, 1] == pytest.approx(first.mean())


@pytest.mark.parametrize(
    "op", [ops.RandomHorizontalFlip(), ops.RandomErasing(), NORMALIZE], ids=type
)
def test_a_clip_with_its_channels_first_is_not_taken_for_an_image(op):
    planar = np.zeros((8, 3, 32, 32), np.uint8)
    for steps in ([op], [ops.Normalize(0.5, 2), op]):
        with pytest.raises(ValueError, match="take clips as T x H x W x C"):
            ops.Compose(steps)(planar)


def test_pillow_is_not_given_a_clip():
    with pytest.raises(TypeError, match="loop over the frames"):
        ops.Map(lambda image: image, pil=True)(CLIP)
