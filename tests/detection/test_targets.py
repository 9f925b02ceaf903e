"""Boxes, masks and keypoints under the geometric ops, against torchvision."""

import random

import numpy as np
import pytest
import torch
from support import Calls, encoded, jpeg, photo, same, through
from torchvision import tv_tensors
from torchvision.transforms import v2

import ringload as rl
from ringload import ops

WIDTH, HEIGHT = 120, 90
TARGETS = ops.Targets("boxes", "masks", "keypoints", "labels", flip_pairs=[])
NEAREST = v2.InterpolationMode.NEAREST_EXACT


def scene(seed=0, count=4):
    rng = np.random.default_rng(seed)
    low = rng.uniform(0, (80, 50), (count, 2))
    boxes = np.hstack([low, low + rng.uniform(10, 40, (count, 2))]).astype(np.float32)
    masks = np.zeros((count, HEIGHT, WIDTH), np.uint8)
    for mask, (left, top, right, bottom) in zip(masks, boxes.round().astype(int), strict=True):
        mask[top:bottom, left:right] = 1
    points = rng.uniform(0, (WIDTH - 1, HEIGHT - 1), (count, 3, 2)).astype(np.float32)
    image, labels = photo(WIDTH, HEIGHT, seed), np.arange(count)
    return {"image": image, "boxes": boxes, "masks": masks, "keypoints": points, "labels": labels}


def as_tv(sample):
    size = sample["image"].shape[:2]
    return {
        "image": tv_tensors.Image(sample["image"].transpose(2, 0, 1).copy()),
        "boxes": tv_tensors.BoundingBoxes(sample["boxes"], format="XYXY", canvas_size=size),
        "masks": tv_tensors.Mask(sample["masks"]),
        "keypoints": tv_tensors.KeyPoints(sample["keypoints"], canvas_size=size),
        "labels": torch.from_numpy(sample["labels"]),
    }


def padding(sides, height=HEIGHT, width=WIDTH, **options):
    left, top, right, bottom = sides
    return ops.RandomCrop((top + height + bottom, left + width + right), sides, **options)


def fixed_pair(rng, shape):
    """An op and a transform that have the same parameters, and so draw nothing."""
    size, angle, zoom = (rng.randint(30, 150), rng.randint(30, 150)), rng.uniform(-60, 60), 1.2
    sides = tuple(rng.randint(0, 12) for _ in range(4))
    # Where it pads by an odd number, torchvision may put its boxes a pixel beside its image.
    centre = [new + (new - old) % 2 * (new > old) for new, old in zip(size, shape, strict=True)]
    affine = {"scale": (zoom, zoom), "shear": (9, 9, -4, -4)}
    jitter = (rng.uniform(0.5, 1.5),) * 2
    return rng.choice(
        [
            (ops.Resize(size), v2.Resize(size, NEAREST)),
            (ops.Resize(size[0]), v2.Resize(size[0], NEAREST)),
            (ops.CenterCrop(centre), v2.CenterCrop(centre)),
            (padding(sides, *shape), v2.Pad(sides)),
            (ops.RandomHorizontalFlip(1), v2.RandomHorizontalFlip(1)),
            (ops.RandomVerticalFlip(1), v2.RandomVerticalFlip(1)),
            (ops.ScaleJitter(size, jitter), v2.ScaleJitter(size, jitter, NEAREST)),
            (ops.RandomShortestSize(size[0], 160), v2.RandomShortestSize(size[0], 160, NEAREST)),
            (ops.RandomRotation((angle, angle)), v2.RandomRotation((angle, angle))),
            (ops.RandomAffine((angle, angle), **affine), v2.RandomAffine((angle, angle), **affine)),
        ]
    )


@pytest.mark.parametrize("seed", range(6))
def test_random_chains_move_targets_as_torchvision_does(seed):
    rng = random.Random(seed)
    for case in range(25):
        steps, theirs = [], as_tv(scene(case))
        for _ in range(rng.randint(1, 3)):
            op, transform = fixed_pair(rng, theirs["image"].shape[1:])
            steps, theirs = [*steps, op], transform(theirs)
        ours = through(scene(case), TARGETS, *steps)
        assert ours["image"].shape[:2] == theirs["image"].shape[1:], steps
        assert np.abs(ours["boxes"] - theirs["boxes"].numpy()).max() < 0.001, steps
        assert np.abs(ours["keypoints"] - theirs["keypoints"].numpy()).max() < 0.001, steps
        assert (ours["masks"] != theirs["masks"].numpy()).mean() < 0.004, steps


RANDOM_OPS = [
    ops.RandomResizedCrop(64),
    ops.CenterCrop((101, 133)),
    ops.RandomCrop(100, pad_if_needed=True),
    ops.RandomRotation(40, expand=True),
    ops.RandomAffine(20, (0.2, 0.2), (0.8, 1.3), 10),
    ops.RandomZoomOut(),
    ops.ScaleJitter((128, 128), (0.5, 2)),
    ops.Letterbox((70, 160), fill=0),
    ops.RandomChoice(
        [
            ops.RandomHorizontalFlip(),
            [ops.RandomCrop(64, 9, padding_mode="edge"), ops.RandomVerticalFlip()],
        ]
    ),
    ops.Mosaic(128, fill=0),
]


@pytest.mark.parametrize("op", RANDOM_OPS, ids=lambda op: type(op).__name__)
def test_one_draw_moves_the_image_and_all_targets(op):
    sample = scene(3, 1)
    sample["image"] = np.repeat(sample["masks"][0, ..., None] * 255, 3, axis=2)
    centre = sample["boxes"].reshape(1, 2, 2).mean(axis=1, keepdims=True)
    sample["keypoints"] = np.dstack([centre, [[2]]]).astype(np.float32)
    steps = [TARGETS, op, ops.SanitizeBoundingBoxes(3)]
    found = [
        {name: column[0] for name, column in batch.items()}
        for batch in rl.Loader([sample] * 30, steps, num_workers=0)
    ]
    for each in found:
        is_bright, covered = each["image"][..., 0] > 127, each["masks"].any(axis=0)
        assert (is_bright != covered).mean() < 0.015
        for mask, box, ((x, y, seen),) in zip(
            each["masks"], each["boxes"], each["keypoints"], strict=True
        ):
            rows, columns = mask.nonzero()
            assert (
                np.abs(np.c_[columns, rows] - (box[:2] + box[2:]) / 2)
                < np.ptp(box.reshape(2, 2), axis=0) / 2 + 3
            ).all()
            assert not seen or mask[min(int(y), len(mask) - 1), min(int(x), mask.shape[1] - 1)]
    assert sum(len(each["boxes"]) for each in found) > 15


@pytest.mark.parametrize("policy", [ops.RandAugment(3, 15), ops.TrivialAugmentWide()])
def test_policies_move_targets_in_their_geometric_steps(policy):
    sample = scene(3, 1)
    sample["image"] = np.repeat(60 + sample["masks"][0, ..., None] * 60, 3, axis=2)
    moved = 0
    for batch in rl.Loader([sample] * 60, [TARGETS, policy], num_workers=0):
        inside = batch["image"][0, ..., 0][batch["masks"][0][0] > 0]
        assert not inside.size or (inside == np.median(inside)).mean() > 0.7
        moved += not same(batch["boxes"][0], sample["boxes"])
    assert moved > 10


def test_semantic_masks_are_padded_with_the_ignore_value():
    classes = np.random.default_rng(0).integers(0, 21, (HEIGHT, WIDTH), np.uint8)
    moves = [ops.Resize((45, 200)), padding([2] * 4, 45, 200, fill=7), ops.RandomHorizontalFlip(1)]
    resized = v2.Resize((45, 200), NEAREST)(torch.from_numpy(classes)[None])[0].numpy()
    image = photo(WIDTH, HEIGHT)
    for mask, first, ignore in [
        (classes, [], 255),
        (classes.astype(np.int64), [], -100),
        (encoded(classes, "PNG"), [ops.Decode(None, key="mask")], 255),
    ]:
        targets = ops.Targets(masks="mask", ignore=ignore)
        found = through({"image": image, "mask": mask}, *first, targets, *moves)
        expected = np.pad(resized.astype(int), 2, constant_values=ignore)[:, ::-1]
        assert (found["mask"].squeeze() == expected).all() and (found["image"][0] == 7).all()
    own = padding([2] * 4, fill={"image": 7, "mask": 3})
    found = through({"image": image, "mask": classes}, ops.Targets(masks="mask"), own)
    assert (found["mask"][0] == 3).all() and (found["image"][0] == 7).all()


def test_a_flip_swaps_left_and_right_keypoints():
    def flipped(count, **options):
        points = np.array([[[10 + n, 20, 2] for n in range(count)]], np.float32)
        sample = {"image": photo(WIDTH, HEIGHT), "points": points}
        steps = ops.Targets(keypoints="points", **options), ops.RandomHorizontalFlip(1)
        return (WIDTH - 11 - through(sample, *steps)["points"][0, :, 0]).tolist()

    assert flipped(17) == [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]
    assert flipped(4, flip_pairs=[(0, 3)]) == [3, 1, 2, 0]
    with pytest.raises(rl.SampleError, match="flip_pairs="):
        flipped(4)


def test_coco_pairs_keypoints_by_name_and_hides_those_that_leave(coco_files):
    source = rl.Coco(*coco_files, keypoints=True)

    def first(*steps):
        batch = next(iter(rl.Loader(source, [ops.Decode(), *steps], num_workers=0)))
        return batch["keypoints"][0][0].tolist()

    nose, eye, hidden = first()
    width = int(source.sizes[0, 1])
    mirrored = [[width - 1 - x, y, seen] for x, y, seen in (nose, eye)]
    assert first(ops.RandomHorizontalFlip(1)) == [mirrored[0], hidden, mirrored[1]]
    assert first(ops.CenterCrop((999, 20))) == [hidden] * 3 == [[0, 0, 0]] * 3


def test_per_box_fields_are_dropped_with_their_boxes():
    sample = scene(1, 12) | {"names": list("abcdefghijkl"), "other": np.arange(12)}
    targets = ops.Targets("boxes", "masks", "keypoints", ["labels", "names"])
    ours = through(sample, targets, ops.CenterCrop(40), ops.SanitizeBoundingBoxes(4))
    theirs = v2.SanitizeBoundingBoxes(4)(v2.CenterCrop(40)(as_tv(sample)))
    kept = theirs["labels"].tolist()
    assert 0 < len(kept) < 12 and ours["labels"].tolist() == kept and len(ours["other"]) == 12
    assert list(ours["names"]) == [sample["names"][row] for row in kept]
    assert same(ours["masks"], theirs["masks"].numpy()) and len(ours["keypoints"]) == len(kept)


@pytest.mark.parametrize("form", ["XYXY", "XYWH", "CXCYWH"])
@pytest.mark.parametrize("as_pair", [False, True])
def test_tv_tensors_follow_without_targets(form, as_pair):
    sample = v2.ConvertBoundingBoxFormat(form)(as_tv(scene(1, 12)))
    sample = (sample.pop("image"), sample) if as_pair else sample
    steps = [ops.Resize(60), ops.CenterCrop(30), ops.RandomHorizontalFlip(1)]
    transforms = [v2.Resize(60, NEAREST), v2.CenterCrop(30), v2.RandomHorizontalFlip(1)]
    transforms += [v2.SanitizeBoundingBoxes(), v2.ConvertBoundingBoxFormat(form)]
    theirs = v2.Compose(transforms)(as_tv(scene(1, 12)))
    theirs["keypoints"] = tv_tensors.wrap(  # torchvision keeps those of dropped boxes.
        theirs["keypoints"][theirs["labels"]], like=theirs["keypoints"]
    )
    ours = ops.Compose([*steps, ops.SanitizeBoundingBoxes()])(sample)
    assert tuple(ours[0 if as_pair else "image"].shape) == (3, 30, 30)
    ours = ours[1] if as_pair else ours
    assert (ours["boxes"].format.name, ours["boxes"].canvas_size) == (form, (30, 30))
    for name in ("boxes", "masks", "keypoints", "labels"):
        assert type(ours[name]) is type(theirs[name]) and len(ours[name]) < 12
        torch.testing.assert_close(ours[name], theirs[name], atol=0.001, rtol=0)


def test_labels_beside_tv_tensors_follow_in_a_tuple_and_as_a_list():
    given = as_tv(scene(1, 12))
    steps = ops.Compose([ops.CenterCrop(40), ops.SanitizeBoundingBoxes(4)])
    expected = steps(given)["labels"].tolist()
    assert steps((given["image"], given["boxes"], given["labels"]))[2].tolist() == expected
    assert steps(given | {"labels": list(range(12))})["labels"] == expected != list(range(12))


def test_a_tv_tensor_that_an_op_names_moves_only_there():
    classes = scene()["masks"][0]
    sample = {"image": photo(WIDTH, HEIGHT), "mask": tv_tensors.Mask(classes)}
    flips = [ops.RandomHorizontalFlip(1, key=key) for key in (None, "mask")]
    assert (through(sample, *flips)["mask"] == classes[:, ::-1]).all()
    for last in ops.ExpandDims(key="mask"), ops.Normalize(0, 1, 1, key="mask"):
        assert (through(sample, flips[0], last)["mask"].squeeze() == classes[:, ::-1]).all()


def test_decoding_only_the_surviving_region_changes_no_pixel():
    sample = through(scene(), TARGETS, ops.Resize(330))  # Small images are computed at once.
    sample["image"] = jpeg(sample["image"])
    steps = [ops.RandomZoomOut(9), ops.RandomIoUCrop(), ops.ScaleJitter((499, 499), (0.4, 2))]
    steps += [ops.RandomCrop(400, pad_if_needed=True), ops.RandomHorizontalFlip()]
    steps += [ops.Normalize(0, 1, 1), ops.ToCHW()]

    def run(between):
        chain = [part for step in [ops.Decode(), TARGETS, *steps] for part in (step, between)]
        return list(rl.Loader([sample] * 25, chain, num_workers=0))

    lazy, eager = run(ops.Map(np.copy, key="labels")), run(ops.Map(dict))
    for ours, theirs in zip(lazy, eager, strict=True):
        assert np.abs(ours.pop("image").astype(int) - theirs.pop("image")).max() <= 1
        assert same(ours, theirs)


def outcome(sample):
    _, height, width = sample["image"].shape
    return [width, height, *np.asarray(sample["boxes"])[:2].ravel()]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("RandomIoUCrop", ()),
        ("RandomZoomOut", (0, (1.0, 2.0))),
        ("ScaleJitter", ((40, 60),)),
        ("RandomShortestSize", ([20, 30, 50], 60)),
        ("RandomAffine", (20, (0.1, 0.3), (0.6, 1.2), (-5, 20, 0, 9))),
    ],
)
@pytest.mark.slow
def test_draws_have_torchvisions_distribution(name, arguments):
    sample, count = {key: as_tv(scene(5, 2))[key] for key in ("image", "boxes")}, 700
    sample["image"] = tv_tensors.Image(sample["image"][:1])  # torch keeps that to one thread.
    transform = getattr(v2, name)(*arguments)
    torch.manual_seed(0)
    theirs = np.array([outcome(transform(sample)) for _ in range(count)])
    steps = [getattr(ops, name)(*arguments), lambda each: np.array(outcome(each))]
    (ours,) = rl.Loader([sample] * count, steps, batch_size=count, num_workers=0)
    for a, b in zip(np.sort(ours.T).round(2), np.sort(theirs.T).round(2), strict=True):
        at = np.r_[a, b] + 0.015
        distance = np.abs(a.searchsorted(at) - b.searchsorted(at)).max() / count
        assert distance < 0.105  # Kolmogorov and Smirnov's test, at 0.001.


def test_samples_without_objects_pass_every_op():
    steps = [ops.RandomIoUCrop(), *RANDOM_OPS, ops.SanitizeBoundingBoxes()]
    found = through(scene(0, 0), TARGETS, *steps)
    assert found["boxes"].shape == (0, 4) and found["masks"].shape == (0, 128, 128)


def test_letterbox_centres_the_image():
    sample = scene()
    found = through(sample, TARGETS, ops.Letterbox((100, 60)))
    assert (found["image"][:27] == 114).all() and (found["image"][72:] == 114).all()
    assert same(found["image"][27:72], through(sample["image"], ops.Resize((45, 60))))
    assert np.allclose(found["boxes"], sample["boxes"] / 2 + [0, 27, 0, 27])
    kept = through(sample, TARGETS, ops.Letterbox(200, scale_up=False))
    assert same(kept["image"][55:145, 40:160].copy(), sample["image"])


def test_the_source_is_never_changed():
    sample = scene()
    list(rl.Loader(Calls(20, lambda _: sample), [TARGETS, *RANDOM_OPS], num_workers=0))
    assert same(sample, scene())


@pytest.mark.parametrize(
    ("changes", "steps", "message"),
    [
        ({}, [ops.Targets(boxes="bbox")], "no field 'bbox'; its fields are 'image', 'boxes'"),
        ({"boxes": np.ones((4, 5))}, [TARGETS], r"Boxes must be \(N, 4\)"),
        ({"masks": np.ones((90, 120, 4))}, [TARGETS], "the image has 120 x 90 pixels"),
        ({"keypoints": np.ones((4, 51))}, [TARGETS], r"Keypoints must be \(N, K, 3\)"),
        ({"labels": np.ones(3)}, [TARGETS], "'labels' has 3 rows, but there are 4 boxes"),
        ({}, [], "The sample has no boxes"),
        ({}, [TARGETS, lambda s: {"image": s["image"]}], "no longer has the field 'boxes'"),
    ],
)
def test_mistakes_are_named(changes, steps, message):
    with pytest.raises(rl.SampleError, match=message):
        through(scene() | changes, *steps, ops.CenterCrop(50), ops.SanitizeBoundingBoxes())


def test_sanitizing_refuses_another_field_for_the_image():
    with pytest.raises(ValueError, match="takes no out="):
        ops.SanitizeBoundingBoxes(out="clean")
