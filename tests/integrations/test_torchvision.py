"""`from_torchvision` and `DataLoader(native=True)`, against the transforms themselves."""

import warnings

import numpy as np
import pytest
import torch
from support import jpeg, photo
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import ringload as rl
from ringload import ops
from ringload.torch import DataLoader, from_torchvision

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BICUBIC = v1.InterpolationMode.BICUBIC


def pipelines(t):
    """Each without randomness, and with the names of the transforms that have no op."""
    fit = [t.Resize(64), t.CenterCrop((40, 56))]
    finish = [v1.ToTensor(), t.Normalize(MEAN, STD)]
    certain = [t.RandomHorizontalFlip(1), t.RandomApply([t.RandomVerticalFlip(1)], 1)]
    yield [*fit, *finish], ""
    yield [t.Resize((30, 50), BICUBIC), t.Compose(certain), t.PILToTensor()], ""
    yield [*fit, t.RandomCrop((46, 60), (1, 2, 3, 4), fill=9), v1.ToTensor()], ""
    yield (
        [
            *fit,
            t.ColorJitter((0.5, 0.5)),
            t.RandomGrayscale(1),
            t.RandomRotation((180, 180)),
            *finish,
        ],
        "",
    )
    yield [t.PILToTensor(), *fit, t.ConvertImageDtype(torch.float32), finish[1]], ""
    yield [t.Pad(3), *fit, t.Grayscale(), v1.ToTensor()], "Pad, Grayscale"
    yield [*fit, *finish, t.Lambda(torch.neg), t.CenterCrop(8)], "Lambda, CenterCrop"
    yield [*fit, t.Lambda(lambda image: v1.ToTensor()(image))], "Lambda"
    modes = [t.Lambda(lambda image, mode=mode: image.convert(mode)) for mode in ("YCbCr", "RGB")]
    yield [*modes, *fit, *finish], "Lambda, Lambda"
    yield (
        [*fit, np.array, np.negative, np.negative, v1.ToTensor()],
        "array, negative, negative, ToTensor",
    )
    if t is v2:
        yield [v2.ToImage(), *fit, v2.ToDtype(torch.float32, scale=True), v2.ToPureTensor()], ""


@pytest.mark.parametrize(("steps", "unknown"), [*pipelines(v1), *pipelines(v2)])
def test_native_batches_match_and_unknown_transforms_are_named(folder, steps, unknown):
    dataset = ImageFolder(folder, v1.Compose(steps), lambda label: label + 10)
    dataset = data.Subset(dataset, range(23, 0, -2))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loader = DataLoader(dataset, 12, num_workers=1, native=True)
        (ours,), _ = loader, list(loader)
    (theirs,) = data.DataLoader(dataset, 12)
    said = [str(warning.message) for warning in caught if "unchanged" in str(warning.message)]
    assert said == [f"These transforms run unchanged, in Python: {unknown}."] * bool(unknown)
    assert type(ours) is list and torch.equal(ours[1], theirs[1])
    assert (ours[0].dtype, ours[0].shape) == (theirs[0].dtype, theirs[0].shape)
    level = 1 if ours[0].dtype == torch.uint8 else 1 / 255 / min(STD)
    difference = (ours[0].float() - theirs[0].float()).abs()
    assert difference.max() <= 3 * level and difference.mean() < 0.5 * level
    assert "Decode" in {stage["name"] for stage in loader.stats().to_dict()["stages"]}


@pytest.mark.filterwarnings("error:These transforms")
@pytest.mark.parametrize("t", [v1, v2])
def test_the_whole_recipe_is_native_and_works_with_loader(t):
    recipe = [
        t.RandomResizedCrop(24, scale=(0.2, 1)),
        t.TrivialAugmentWide(interpolation=v1.InterpolationMode.BILINEAR),
        t.RandAugment(3, 7),
        t.RandomApply([t.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
        t.GaussianBlur(3),
        v1.ToTensor(),
        t.Normalize(MEAN, STD),
        t.RandomErasing(0.1, value="random"),
    ]
    steps = from_torchvision(t.Compose(recipe))
    assert steps[0] == ops.RandomResizedCrop(24, scale=(0.2, 1))
    assert steps[3] == ops.ColorJitter(0.4, 0.4, 0.4, 0.1, p=0.8)
    (batch,) = rl.Loader([{"image": jpeg(photo(50, 40))}], [ops.Decode(), *steps])
    assert (batch["image"].shape, batch["image"].dtype) == ((1, 3, 24, 24), np.float32)


def test_a_changed_transform_and_a_collate_fn_are_honoured(folder):
    def sizes(samples):
        return {(type(image), *image.shape) for image, _ in samples}

    dataset = ImageFolder(folder)
    loader = DataLoader(dataset, 24, num_workers=1, collate_fn=sizes, native=True)
    for size in (16, 20):
        dataset.transform = v1.Compose([v1.RandomResizedCrop(size), v1.ToTensor()])
        assert list(loader) == [{(torch.Tensor, 3, size, size)}]


@pytest.mark.parametrize("count", [0, 1])
def test_what_the_users_code_returns_is_collated_as_by_pytorch(folder, count):
    transform = v1.Compose([v1.CenterCrop(8), v1.ToTensor()])
    dataset = ImageFolder(folder, transform, lambda label: [label, 7])
    ((images, targets),) = DataLoader(dataset, 24, num_workers=count, native=True)
    assert images.shape == (24, 3, 8, 8)
    assert [target.tolist() for target in targets] == [dataset.targets, [7] * 24]


def test_another_dataset_runs_unchanged_and_says_so():
    with pytest.warns(UserWarning, match="This range runs unchanged"):
        assert next(iter(DataLoader(range(3), 3, native=True))).tolist() == [0, 1, 2]
