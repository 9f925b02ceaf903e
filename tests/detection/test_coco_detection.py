"""torchvision's `CocoDetection` and detection transforms by the import."""

import numpy as np
import pytest
import torch
from torch.utils import data
from torchvision import tv_tensors
from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2
from torchvision.transforms import v2

import ringload as rl
from ringload import ops
from ringload.torch import DataLoader, from_torchvision

pytestmark = [
    pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning"),
    pytest.mark.filterwarnings("error:(These transforms|native=True)"),
]
FLOATS = v2.ToDtype(torch.float32, scale=True)
SSD = [
    v2.ToImage(),
    v2.RandomPhotometricDistort(p=1),
    v2.RandomZoomOut(fill={tv_tensors.Image: (123, 117, 104), "others": 0}),
    v2.RandomIoUCrop(),
    v2.RandomHorizontalFlip(),
    v2.SanitizeBoundingBoxes(),
    FLOATS,
]


def unzipped(samples):
    return tuple(zip(*samples, strict=True))


def wrapped(files, transforms, keys=None):
    dataset = CocoDetection(*files, transforms=v2.Compose(transforms) if transforms else None)
    return wrap_dataset_for_transforms_v2(dataset, keys)


def check_equal(dataset):
    loader = DataLoader(dataset, 8, num_workers=1, collate_fn=unzipped, native=True)
    (ours,), (theirs,) = loader, data.DataLoader(dataset, 8, collate_fn=unzipped)
    for a, b in zip(ours[0], theirs[0], strict=True):
        assert isinstance(b, type(a)) and np.asarray(a).dtype == np.asarray(b).dtype
        levels = np.abs(np.asarray(a, float) - np.asarray(b, float))
        assert levels.max() <= (2.01 / 255 if np.asarray(a).dtype.kind == "f" else 2)
    for a, b in zip(ours[1], theirs[1], strict=True):
        assert {key: type(a[key]) for key in a} == {key: type(b[key]) for key in b}
        for key, value in b.items():
            if torch.is_tensor(value):
                assert getattr(a[key], "__dict__", {}) == getattr(value, "__dict__", {})
                torch.testing.assert_close(a[key], value, atol=0.001, rtol=0)
            else:
                assert a[key] == value
    assert "Decode" in {stage["name"] for stage in loader.stats().to_dict()["stages"]}


@pytest.mark.parametrize("keys", [None, ("boxes", "masks", "labels"), "all"])
@pytest.mark.parametrize(
    "transforms",
    [
        [],
        [v2.ToImage(), v2.RandomHorizontalFlip(1), v2.CenterCrop((80, 70)), FLOATS],
        [v2.RandomVerticalFlip(1), v2.ConvertBoundingBoxFormat("CXCYWH"), v2.PILToTensor()],
        [v2.ToImage(), v2.CenterCrop(60), FLOATS, v2.ToPureTensor()],
    ],
)
def test_batches_equal_the_dataloaders(coco_files, transforms, keys):
    check_equal(wrapped(coco_files, transforms, keys))


def test_real_annotations_give_the_dataloaders_batch(data):
    files = data / "coco/images", data / "coco/instances.json"
    transforms = [v2.ToImage(), v2.Resize(200), v2.CenterCrop(150), v2.SanitizeBoundingBoxes()]
    dataset = wrapped(files, transforms)
    rows = [row for row, number in enumerate(dataset.ids) if dataset.coco.imgToAnns[number]]
    check_equal(torch.utils.data.Subset(dataset, rows[:8]))


def test_a_transform_without_an_op_is_named_and_moves_the_targets(coco_files):
    transforms = [v2.ToImage(), v2.RandomHorizontalFlip(1), v2.Pad(5), v2.CenterCrop(90)]
    with pytest.warns(UserWarning, match="run unchanged, in Python: Pad, CenterCrop"):
        check_equal(wrapped(coco_files, transforms, ("boxes", "masks", "labels")))


def test_the_ssd_recipe_is_all_native(coco_files):
    dataset = data.Subset(wrapped(coco_files, SSD, ("boxes", "masks", "labels")), [0, 1, 2] * 8)
    ((images, targets),) = DataLoader(dataset, 24, collate_fn=unzipped, native=True)
    assert len({image.shape for image in images}) > 12
    for image, target in zip(images, targets, strict=True):
        assert image.shape[1:] == target["masks"].shape[1:] == target["boxes"].canvas_size
        assert len(target["boxes"]) == len(target["labels"]) == len(target["masks"]) > 0
    names = {type(step).__name__ for step in from_torchvision(v2.Compose(SSD))}
    assert names == {type(each).__name__ for each in SSD[1:-1]} | {"Normalize", "ToCHW"}


def test_a_transform_without_an_op_never_leaves_boxes_behind(coco_files):
    with pytest.warns(UserWarning, match="Pad"):
        steps = from_torchvision(v2.Compose([v2.Pad(5), v2.ToImage()]))
    with pytest.raises(rl.SampleError, match="Pad runs unchanged on the image, so boxes"):
        list(rl.Loader(rl.Coco(*coco_files), [ops.Decode(), *steps], num_workers=0))


@pytest.mark.parametrize("shape", [(30, 40), (1, 30, 40)])
@pytest.mark.parametrize("fill", [0, 255, {tv_tensors.Mask: 7, "others": (1, 2, 3)}])
def test_converted_transforms_keep_their_fills_and_box_formats(shape, fill):
    sample = {
        "image": tv_tensors.Image(torch.ones(3, 30, 40, dtype=torch.uint8)),
        "mask": tv_tensors.Mask(torch.ones(shape, dtype=torch.uint8)),
        "boxes": tv_tensors.BoundingBoxes([[9.0, 9, 5, 5]], format="XYWH", canvas_size=(30, 40)),
    }
    pads = [v2.ToImage(), v2.RandomCrop((34, 44), 2, fill=fill), v2.CenterCrop(50)]
    transform = v2.Compose([*pads, v2.ConvertBoundingBoxFormat("XYXY")])
    ours, theirs = ops.Compose(from_torchvision(transform))(sample), transform(sample)
    assert all(np.array_equal(ours[name], theirs[name]) for name in sample)
