"""MixUp and CutMix pair and weigh as torchvision's do, in the batch's own memory."""

import random
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import torch
from support import in_ring, same
from torchvision.transforms import v2

import ringload as rl
from ringload import ops

LABELS = np.arange(5)
MIXUP, CUTMIX = ops.MixUp(num_classes=5), ops.CutMix(num_classes=5)


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)
    torch.manual_seed(0)


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(0).uniform(0, 255, shape).astype(dtype)


def torchvisions(transform, images, **drawn):
    transform = transform(num_classes=5)
    transform.make_params = lambda _: drawn
    return [made.numpy() for made in transform(torch.from_numpy(images), torch.from_numpy(LABELS))]


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [("u1", 0.501), ("f2", 0.063), (ml_dtypes.bfloat16, 0.501), ("f4", 1e-4), ("f8", 1e-4)],
)
def test_mixup_matches_torchvision(dtype, tolerance):
    images = noise(5, 3, 151, 150, dtype=dtype)
    ours, labels = MIXUP((images.copy(), LABELS))
    theirs, their_labels = torchvisions(v2.MixUp, images.astype("f4"), lam=float(labels[0, 0]))
    assert ours.dtype == dtype and np.abs(ours.astype("f4") - theirs).max() <= tolerance
    assert labels.dtype == np.float32 and np.allclose(labels, their_labels, atol=1e-6)


def test_mixup_keeps_every_float16_that_meets_itself():
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    mixed, _ = MIXUP((np.tile(values, (5, 1)), LABELS))
    assert np.array_equal(mixed[0], values, equal_nan=True)


def test_mixup_rounds_float16_alike_in_long_and_short_rows():
    values = np.random.default_rng(0).integers(0x7C00, size=(5, 700), dtype=np.uint16).view("f2")
    values[:, :200] /= 1 << 14

    def mixed(part):
        random.seed(1)
        return MIXUP((part.copy(), LABELS))[0]

    assert same(mixed(values), np.hstack([mixed(part) for part in np.hsplit(values, 100)]))


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["NCHW", "NHWC"])
@pytest.mark.parametrize(("channels", "dtype"), [(1, "f4"), (3, "u1"), (7, "f2")])
def test_cutmix_matches_torchvision(axes, channels, dtype):
    images = (noise(1, channels, 30, 41) // 2 + LABELS[:, None, None, None]).astype(dtype)
    layout = "".join("NCHW"[axis] for axis in axes) if channels > 4 else None
    for _ in range(10):
        batch = {"image": images.transpose(axes).copy(), "label": LABELS}
        batch = ops.CutMix(num_classes=5, layout=layout)(batch)
        ours = batch["image"].transpose(np.argsort(axes))
        ys, xs = np.nonzero(ours[0, 0] != images[0, 0])
        box = (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1) if len(xs) else (0, 0, 0, 0)
        theirs, labels = torchvisions(v2.CutMix, images, box=box, lam_adjusted=1 - len(xs) / 1230)
        assert same(ours, theirs) and np.allclose(batch["label"], labels, atol=1e-6)


@pytest.mark.parametrize(("name", "alpha"), [("MixUp", 0.2), ("CutMix", 1.0)])
def test_shares_have_torchvisions_distribution(name, alpha):
    images = noise(5, 1, 16, 24)
    ours, theirs = (getattr(module, name)(alpha=alpha, num_classes=5) for module in (ops, v2))
    tensors = torch.from_numpy(images), torch.from_numpy(LABELS)
    shares = [(ours((images, LABELS))[1][0, 0], theirs(*tensors)[1][0, 0]) for _ in range(1500)]
    counts = [np.histogram(column, 5, (0, 1))[0] / 1500 for column in np.array(shares).T]
    assert np.allclose(*counts, atol=0.05)


def test_skipped_batches_get_the_same_kind_of_labels():
    images = noise(5, 8, 8)
    batch = ops.MixUp(num_classes=5, p=0, key="x", label_key="y")({"x": images.copy(), "y": LABELS})
    assert same(batch, {"x": images, "y": np.eye(5, dtype=np.float32)})


def test_soft_labels_and_read_only_images_are_left_as_they_are():
    images, labels = noise(5, 8, 8), np.eye(5, dtype=np.float32)
    images.flags.writeable = False
    _, mixed = ops.MixUp()((images, labels))
    assert same(images, noise(5, 8, 8)) and labels[0, 0] == 1 and np.count_nonzero(mixed) == 10


@pytest.mark.parametrize("op", [MIXUP, CUTMIX], ids=["MixUp", "CutMix"])
def test_mixing_needs_no_second_batch(op):
    images = noise(64, 3, 64, 64)
    tracemalloc.start()
    results = [op((images, np.zeros(64, int)))[0] for _ in range(5)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert all(np.shares_memory(made, images) for made in results) and peak < images.nbytes / 16


@pytest.mark.parametrize("as_tuple", [False, True])
def test_mixed_batches_ignore_worker_count(as_tuple):
    images = noise(41, 96, 96, 3, dtype=np.uint8)
    samples = [{"image": image, "label": row % 5} for row, image in enumerate(images)]
    samples = [tuple(sample.values()) for sample in samples] if as_tuple else samples

    def load(**options):
        either = ops.RandomChoice([MIXUP, CUTMIX])
        with rl.Loader(samples, batch_size=5, batch_ops=[either], **options) as loader:
            return list(loader)

    batches = load(num_workers=2)
    assert same(batches, load(num_workers=0)) and not same(batches, load(num_workers=0, seed=1))
    assert in_ring(batches[0][0 if as_tuple else "image"])
    assert len({batch[1 if as_tuple else "label"][0, 0] for batch in batches}) > 6
    assert same(images, noise(41, 96, 96, 3, dtype=np.uint8))


@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (lambda: rl.Loader([0], [MIXUP]), "Move it to batch_ops="),
        (lambda: rl.Loader([0], [ops.RandomChoice([CUTMIX])]), "Move it to batch_ops="),
        (lambda: ops.MixUp(0), "lower p"),
        (lambda: ops.MixUp(num_classes=2.5), "positive integer"),
        (lambda: ops.CutMix(layout="HWC"), "NHWC"),
        (lambda: ops.MixUp()((noise(5, 8), LABELS)), "Pass num_classes="),
        (lambda: MIXUP((noise(5, 8), LABELS + 1)), "Label 5 is not among"),
        (lambda: MIXUP((noise(5, 8), LABELS - 1)), "Label -1 is not among"),
        (lambda: MIXUP((noise(5, 8), LABELS / 2)), "one integer"),
        (lambda: MIXUP((noise(5, 8), np.eye(5, 4))), "num_classes=5 columns"),
        (lambda: MIXUP({"image": noise(5, 8), "cls": LABELS}), "Set label_key="),
        (lambda: MIXUP(([noise(8), noise(9)], LABELS)), "Resize them"),
        (lambda: MIXUP((noise(5, 8, dtype=int), LABELS)), "Normalize them first"),
        (lambda: CUTMIX((noise(5, 8), LABELS)), "use MixUp"),
        (lambda: CUTMIX((noise(5, 8, 8, 8), LABELS)), "Pass layout="),
    ],
)
def test_mistakes_get_a_remedy(make, remedy):
    with pytest.raises((ValueError, TypeError, LookupError), match=remedy):
        make()
