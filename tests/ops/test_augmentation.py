"""The random ops on an image's values give torchvision's pixels, and draw as it does."""

import collections
import dataclasses
import itertools
import pickle
import random

import numpy as np
import pytest
import torch
from PIL import Image
from support import in_ring, jpeg, photo, same, through
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

import ringload as rl
from ringload import ops

NORMALIZE = ops.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
RANDOM_OPS = [
    ops.ColorJitter(0.4, 0.4, 0.4, 0.1),
    ops.RandomGrayscale(1),
    ops.GaussianBlur(5, (1, 2)),
    ops.TrivialAugmentWide(interpolation="bilinear"),
    ops.RandAugment(),
    ops.RandomErasing(1, value="random"),
]
MOVES = ("ShearX", "ShearY", "Rotate")
EXACT = ("Identity", "TranslateX", "TranslateY", "Posterize", "Solarize", "Equalize")


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)
    torch.manual_seed(0)


@pytest.fixture(params=["generated", "grey", "real"])
def photos(request):
    if request.param == "real":
        paths = sorted((request.getfixturevalue("data") / "imagenet").glob("*/*.JPEG"))
        return [np.array(Image.open(p).convert("RGB").resize((96, 80))) for p in paths[::400]]
    return [photo(67, 45) if request.param == "generated" else photo(45, 67)[..., 0].copy()]


def on_pillow(function, image, *arguments):
    return np.asarray(function(Image.fromarray(image), *arguments))


def on_tensor(function, image, *arguments):
    tensor = torch.from_numpy(np.atleast_3d(image)).permute(2, 0, 1)
    return function(tensor, *arguments).permute(1, 2, 0).numpy().reshape(image.shape)


def error(ours, theirs):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    return np.abs(ours.astype(np.int16) - theirs)


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation"])
def test_factors_match_torchvision(photos, name):
    for image, factor in itertools.product(photos, (0, 0.37, 0.9, 1.4, 3)):
        ours = ops.ColorJitter(**{name: (factor, factor)})(image)
        assert same(ours, on_pillow(getattr(F, f"adjust_{name}"), image, factor))


def test_hue_matches_torchvision_on_tensors(photos):
    for image, turn in itertools.product(photos, (-0.5, -0.1, -1e-9, 0.02, 0.33, 0.5)):
        ours = ops.ColorJitter(hue=(turn, turn))(image)
        assert error(ours, on_tensor(F.adjust_hue, image, turn)).max() <= 1


def test_grayscale_matches_torchvision(photos):
    for image in photos:
        assert same(ops.RandomGrayscale(1)(image), on_pillow(v2.RandomGrayscale(1), image))


@pytest.mark.parametrize("size", [1, 3, (3, 9), 23])
def test_blur_matches_torchvision(photos, size):
    for image, sigma in itertools.product([*photos, photos[0] | 255], (0.1, 0.7, 2.0, 30.0)):
        theirs = on_tensor(v2.GaussianBlur(size, sigma), image)
        errors = error(ops.GaussianBlur(size, sigma)(image), theirs)
        assert errors.max() <= 1 and errors.mean() < 0.05


def outcomes(reference, image, magnitudes):
    """Each edit's name with all that torchvision's policy can make of the image."""
    for name, (table, signed) in reference._AUGMENTATION_SPACE.items():
        amounts = table(reference.num_magnitude_bins, *image.shape[:2])
        amounts = [0.0] if amounts is None else amounts[magnitudes].tolist()
        for amount in {*amounts, *(-amount for amount in amounts if signed)}:
            arguments = name, amount, reference.interpolation, reference._fill
            yield name, on_pillow(reference._apply_image_or_video_transform, image, *arguments)


def matches(name, ours, theirs, interpolation):
    errors = error(ours, theirs)
    if name in MOVES and interpolation == "nearest":  # A tie may go to the other neighbour.
        return (errors > 0).mean() <= 0.03
    return errors.max() <= (name not in EXACT)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
@pytest.mark.parametrize("policy", ["TrivialAugmentWide", "RandAugment"])
def test_policies_make_torchvisions_edits_and_no_others(photos, policy, interpolation):
    wide = policy == "TrivialAugmentWide"
    for image in photos:
        options = {"num_magnitude_bins": 5} if wide else {"num_ops": 1}
        options |= {"interpolation": InterpolationMode(interpolation)}
        options |= {"fill": (9, 120, 250) if image.ndim == 3 else 77}
        op = getattr(ops, policy)(**options)
        ours = {(made := op(image)).tobytes(): made for _ in range(1200 if wide else 300)}
        theirs = list(
            outcomes(getattr(v2, policy)(**options), image, [0, 1, 2, 3, 4] if wide else [9])
        )
        found = np.array(
            [[matches(name, a, b, interpolation) for a in ours.values()] for name, b in theirs]
        )
        assert not [name for (name, _), row in zip(theirs, found, strict=True) if not row.any()]
        assert found.any(axis=0).all()


def test_policies_draw_edits_and_signs_evenly():
    image, op = photo(40, 30) // 2 + 20, ops.RandAugment(1, 20)
    counts = sorted(collections.Counter(op(image).tobytes() for _ in range(5600)).values())
    assert len(counts) == 9 * 2 + 5
    assert np.allclose(counts[:18], 200, atol=55) and np.allclose(counts[18:], 400, atol=75)
    assert len({ops.RandAugment(2, 20)(image).tobytes() for _ in range(300)}) > 150


@pytest.mark.parametrize("shape", [(1, 1), (2, 7, 3), (7, 2, 3), (9, 9, 1)])
def test_policies_take_tiny_and_flat_images(shape):
    for level in (0, 200, 255):
        image, op = np.full(shape, level, np.uint8), ops.RandAugment(3, 30, 31, "bilinear")
        assert all(op(image).shape == shape for _ in range(60))


def test_jitter_draws_even_factors_in_any_order():
    grey = np.full((2, 2), 100, np.uint8)
    levels = [ops.ColorJitter(0.5)(grey)[0, 0] for _ in range(2000)]
    assert np.allclose(np.histogram(levels, 4, (50, 150))[0], 500, atol=70)
    image, op = photo(20, 20), ops.ColorJitter((1.7, 1.7), (0.5, 0.5), (2, 2), (0.2, 0.2))
    assert len({op(image).tobytes() for _ in range(300)}) == 24


@pytest.mark.parametrize("op", RANDOM_OPS, ids=lambda op: type(op).__name__)
def test_random_ops_keep_the_common_promises(op):
    image = photo(24, 20)
    before = image.copy()

    def changed(op):
        return np.mean([not same(op(image), image) for _ in range(600)])

    assert changed(dataclasses.replace(op, p=0)) == 0
    assert changed(dataclasses.replace(op, p=0.3)) == pytest.approx(0.3 * changed(op), abs=0.06)
    forked = through(
        {"x": jpeg(image)}, ops.Decode(key="x"), dataclasses.replace(op, key="x", out="y")
    )
    assert same(forked["x"], ops.Decode()(jpeg(image))) and forked["y"].shape == image.shape
    assert same(image, before) and pickle.loads(pickle.dumps(op)) == op
    with pytest.raises(ValueError, match="Put Cache before it"):
        rl.Loader([image], [op, ops.Cache(1 << 20)])


def test_several_keys_share_a_draw():
    image = photo(24, 20)
    both = ops.ColorJitter(0.5, hue=0.5, key=["a", "b"])({"a": image, "b": image})
    assert same(both["a"], both["b"]) and not same(both["a"], image)


def test_augmented_batches_ignore_worker_count(folder):
    steps = [ops.Decode(), ops.RandomResizedCrop(48), *RANDOM_OPS, NORMALIZE, ops.ToCHW()]

    def load(workers):
        with rl.Loader(rl.ImageFolder(folder), steps, batch_size=8, num_workers=workers) as loader:
            return list(loader)

    assert same(load(0), batches := load(2)) and in_ring(batches[0]["image"])


def boxes(erase):
    """The top, left, height and width of many boxes."""
    found = []
    for _ in range(1500):
        rows, columns = np.nonzero(erase(np.ones((40, 64), np.uint8)) == 0)
        found.append((rows[0], columns[0], np.ptp(rows) + 1, np.ptp(columns) + 1))
        assert len(rows) == found[-1][2] * found[-1][3]
    return np.array(found)


def test_erasing_draws_torchvisions_boxes():
    ours, reference = boxes(ops.RandomErasing(1)), v2.RandomErasing(1)
    theirs = boxes(lambda image: on_tensor(reference, image))
    assert np.allclose(ours.mean(axis=0), theirs.mean(axis=0), atol=1.2)
    assert np.allclose(ours.std(axis=0), theirs.std(axis=0), atol=1)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("value", [0, (1, 20, 3), "random"])
def test_erasing_gives_the_same_fused_or_step_by_step(value, dtype):
    erase, data = ops.RandomErasing(1, value=value), jpeg(photo(50, 40))
    normalize = dataclasses.replace(NORMALIZE, dtype=dtype)
    moves = [ops.RandomHorizontalFlip(1), ops.CenterCrop(36), ops.Resize(30)]
    lists = [[erase, normalize, ops.ToCHW()], [normalize, erase, ops.ToCHW()]]
    lists += [[normalize, ops.ToCHW(), erase], [erase, erase, normalize], [erase, RANDOM_OPS[0]]]
    for steps in [*lists, *([erase, move] for move in moves)]:
        fused, apart = (
            through(data, ops.Decode(), *(op for step in steps for op in (step, between)))
            for between in (ops.RandomVerticalFlip(0), lambda pixels: pixels)
        )
        assert same(fused, apart)


def test_erasing_paints_its_value():
    blank, size = np.full((90, 80, 3), 100, np.float32), {"p": 1, "scale": (0.3, 0.3)}
    erased = through(blank, ops.ToCHW(), ops.RandomErasing(**size, value=(1, -2.5, 3)))
    assert np.unique(erased.reshape(3, -1).T, axis=0).tolist() == [[1, -2.5, 3], [100, 100, 100]]
    noise = (erased := ops.RandomErasing(**size, value="random")(blank))[erased != 100]
    assert abs(noise.mean()) < 0.05 and abs(noise.std() - 1) < 0.05
    assert len(np.unique(ops.RandomErasing(**size, value="random")(blank.astype(np.uint8)))) == 256


@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (lambda: ops.ColorJitter(-1), "brightness must be between"),
        (lambda: ops.ColorJitter(contrast=(2, 1)), "contrast must be bounds"),
        (lambda: ops.ColorJitter(hue=0.6), "hue must be between 0 and 0.5"),
        (lambda: ops.ColorJitter(saturation=float("nan")), "saturation must be"),
        (lambda: ops.RandomGrayscale(2), "between 0 and 1"),
        (lambda: ops.GaussianBlur(4), "odd"),
        (lambda: ops.GaussianBlur(3, 0), "sigma must be positive"),
        (lambda: ops.TrivialAugmentWide(1), "at least 2"),
        (lambda: ops.TrivialAugmentWide(interpolation="bicubic"), "bilinear"),
        (lambda: ops.TrivialAugmentWide(fill=300), "0 to 255"),
        (lambda: ops.TrivialAugmentWide(key=["image", "mask"]), "Give one key"),
        (lambda: ops.RandAugment(magnitude=31), "from 0 to 30"),
        (lambda: ops.RandomErasing(scale=(0.5, 2)), "scale must be bounds"),
        (lambda: ops.RandomErasing(value="noise"), '"random"'),
        (lambda: ops.ColorJitter(1, p=0)(np.zeros((8, 8, 3), np.float32)), "before Normalize"),
        (lambda: ops.RandAugment()(np.zeros((8, 8, 4), np.uint8)), "Use Decode"),
        (lambda: ops.RandAugment()(np.zeros((3, 8, 8), np.uint8)), "seems to be CHW"),
        (lambda: ops.RandAugment(fill=(1, 2, 3))(np.zeros((8, 8), np.uint8)), "one for all"),
        (lambda: ops.RandomGrayscale()(b"bytes"), r"Put ops.Decode\(\) before"),
        (lambda: ops.GaussianBlur(23, p=0)(photo(8, 30)), "lower kernel_size"),
        (lambda: ops.RandomErasing(value=(1, 2))(photo(8, 8)), "one for all"),
        (lambda: ops.RandomErasing(value=0.5)(photo(8, 8)), "after Normalize"),
    ],
)
def test_mistakes_get_a_remedy(make, remedy):
    with pytest.raises((ValueError, TypeError), match=remedy):
        make()
