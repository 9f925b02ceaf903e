"""The forms of a detection batch."""

import numpy as np
import pytest
import torch
from support import in_ring, same
from torchvision.ops import box_convert

import ringload as rl
from ringload import ops

STEPS = [ops.Decode(), ops.Resize(200), ops.Normalize(0, 1), ops.ToCHW()]


@pytest.fixture
def source(coco_files):
    return rl.Coco(*coco_files, masks=True)


def singly(source):
    loader = rl.Loader(source, STEPS, num_workers=0, output="torch")
    return [{name: column[0].clone() for name, column in batch.items()} for batch in loader]


def batch_of(source, batch_op, steps=STEPS, **options):
    options = {"batch_size": 8, "num_workers": 1, "output": "torch"} | options
    (batch,) = rl.Loader(source, steps, batch_ops=[batch_op], **options)
    return batch


def test_torchvisions_form_has_lists_that_are_views_of_the_ring(source):
    images, targets = batch_of(source, ops.TorchvisionBatch())
    assert type(images) is type(targets) is list
    for image, target, expected in zip(images, targets, singly(source), strict=True):
        assert torch.equal(image, expected.pop("image")) and in_ring(image)
        assert target.pop("image_id") == expected.pop("image_id")
        torch.testing.assert_close(target, expected, atol=0, rtol=0)
        assert len(target["masks"]) < 2 or in_ring(target["masks"])


def test_per_box_fields_are_lists_even_where_the_counts_agree(source):
    steps = [ops.Decode(), ops.Letterbox(64)]
    (batch,) = rl.Loader(source, steps, batch_size=2, sampler=[0, 4], num_workers=0)
    assert batch["image"].shape == (2, 64, 64, 3) and batch["image_id"].tolist() == [1, 5]
    for name in ("boxes", "labels", "iscrowd", "masks"):
        assert type(batch[name]) is list and [len(each) for each in batch[name]] == [1, 1]


def test_detrs_form_is_padded_and_has_shares(source):
    batch = batch_of(source, ops.DetrBatch(multiple=32))
    expected = singly(source)
    largest = np.max([each["image"].shape[1:] for each in expected], axis=0)
    assert batch["pixel_values"].shape == (8, 3, *-(-largest // 32) * 32)
    assert in_ring(batch["pixel_values"])
    for pixels, valid, target, sample in zip(*batch.values(), expected, strict=True):
        _, height, width = sample["image"].shape
        assert torch.equal(pixels[:, :height, :width], sample["image"])
        assert valid[:height, :width].all() and valid.sum() == height * width
        assert not pixels[:, ~valid].any() and target["size"].tolist() == [height, width]
        shares = box_convert(sample["boxes"], "xyxy", "cxcywh") / torch.tensor([width, height] * 2)
        torch.testing.assert_close(target["boxes"], shares)
        assert torch.equal(target["class_labels"], sample["labels"])


def test_pairs_become_torchvisions_form():
    pairs = [(np.zeros((3, 9, 9 + n), "f4"), {"boxes": np.ones((n, 4), "f4")}) for n in range(3)]
    found = batch_of(pairs, ops.TorchvisionBatch(), (), output="numpy")
    assert same(list(zip(*found, strict=True)), pairs)


@pytest.mark.parametrize("op", [ops.TorchvisionBatch(), ops.DetrBatch()])
def test_mistakes_are_named(source, op):
    with pytest.raises(TypeError, match="Move it to batch_ops="):
        rl.Loader(source, [*STEPS, op])
    with pytest.raises(rl.SampleError, match="End with ToCHW"):
        batch_of(source, op, STEPS[:-1])


def test_detrs_form_refuses_boxes_that_are_not_xyxy():
    samples = [{"image": np.zeros((3, 99, 99), "f4"), "boxes": np.array([[50, 50, 20, 20]])}]
    with pytest.raises(rl.SampleError, match="needs boxes as xyxy"):
        batch_of(samples, ops.DetrBatch(), ())
