"""timm's transforms and `ImageDataset` by the import, against timm itself."""

import random
import warnings

import numpy as np
import pytest
import torch
from PIL import Image
from support import photo
from torch.utils import data

import ringload as rl
from ringload.torch import DataLoader, from_torchvision

pytestmark = [
    pytest.mark.frameworks,
    pytest.mark.filterwarnings("error:(These transforms|native=True|.*ringload has no kernel)"),
]
PLAIN = {"mean": (0, 0, 0), "std": (1, 1, 1)}


@pytest.fixture
def timm():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytest.importorskip("timm.data")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"interpolation": "bicubic", "crop_pct": 0.95},
        {"crop_mode": "squash"},
        {"crop_mode": "border"},
        {"input_size": (3, 32, 48)},
        {"use_prefetcher": True},
        {"normalize": False},
        {"is_training": True, "no_aug": True},
    ],
    ids=str,
)
def test_evaluation_gives_timms_batches(timm, folder, options):
    transform = timm.create_transform(**{"input_size": 40} | PLAIN | options)
    dataset = timm.ImageDataset(str(folder), transform=transform)
    loader = DataLoader(dataset, 24, num_workers=1, native=True)
    ((ours, labels),), ((theirs, expected),) = loader, data.DataLoader(dataset, 24)
    assert torch.equal(labels, expected) and (ours.shape, ours.dtype) == (
        theirs.shape,
        theirs.dtype,
    )
    levels = (ours.float() - theirs).abs() * (255 if ours.is_floating_point() else 1)
    assert levels.max() < 2.01 and levels.mean() < 0.5
    assert "Decode" in {stage["name"] for stage in loader.stats().to_dict()["stages"]}


@pytest.mark.parametrize(
    "policy", ["rand-m9-mstd0.5-inc1", "rand-m7-n3-p1", "rand-m15-mmax20-t3a", "original", "v0"]
)
def test_timms_policies_keep_their_meanings(timm, policy):
    """With the same seeds, the same pixels."""
    recipe = timm.create_transform(48, True, auto_augment=policy, interpolation="random")
    augment, pixels = recipe.transforms[2], photo(48, 48)

    def seeded(seed):
        random.seed(int(seed)), np.random.seed(seed)
        return pixels

    steps = [seeded, *from_torchvision(augment)]
    (ours,) = rl.Loader(list(range(150)), steps, batch_size=150, num_workers=0)
    for seed, image in enumerate(ours.astype(int)):
        assert np.abs(image - augment(Image.fromarray(seeded(seed)))).mean() < 1.5, seed


def facts(images):
    """Of each image: its mean and spread, how rough it is, and how much is erased or noise."""
    is_odd = ((images < 0) | (images > 1) | (images == 0)).any(dim=1).float()
    rough = images.diff(dim=3).abs()
    return [
        images.mean((1, 2, 3)),
        images.std((1, 2, 3)),
        rough.mean((1, 2, 3)),
        is_odd.mean((1, 2)),
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"},
        {"interpolation": "random", "color_jitter": None, "re_prob": 0.7, "re_mode": "rand"},
        {"color_jitter_prob": 0.5, "grayscale_prob": 0.2, "re_prob": 0.7, "re_count": 3},
    ],
    ids=str,
)
def test_training_draws_have_timms_distribution(timm, options):
    transform, count = timm.create_transform(32, True, **PLAIN | options), 1000
    pixels = photo(64, 48).clip(8, None)
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    theirs = torch.stack([transform(Image.fromarray(pixels)) for _ in range(count)])
    steps = from_torchvision(transform)
    (ours,) = rl.Loader([pixels] * count, steps, batch_size=count, num_workers=0, output="torch")
    for a, b in zip(facts(ours), facts(theirs), strict=True):
        a, b = np.sort(a), np.sort(b)
        at = np.r_[a, b]
        distance = np.abs(a.searchsorted(at, "right") - b.searchsorted(at, "right")).max() / count
        assert distance < 0.088  # Kolmogorov and Smirnov's test, at 0.001.


def test_a_run_may_switch_native_on(timm, folder):
    dataset = timm.ImageDataset(str(folder), transform=timm.create_transform(32))
    slow, fast = (DataLoader(dataset, 4, shuffle=True, native=each) for each in (False, True))
    batches = iter(slow)
    next(batches)
    fast.load_state_dict(slow.state_dict())
    assert [labels.tolist() for _, labels in fast] == [labels.tolist() for _, labels in batches]
