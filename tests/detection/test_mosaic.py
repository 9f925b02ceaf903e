"""`Mosaic`, on scenes whose boxes can be seen in their pixels."""

import shutil

import numpy as np
import pytest
from support import same
from torch.utils.data import Subset

import ringload as rl
from ringload import ops


def epochs(source, steps, count=1, **options):
    with rl.Loader(source, steps, **{"num_workers": 0, "batch_size": 4} | options) as loader:
        return [batch for _ in range(count) for batch in loader]


def test_each_box_and_mask_lies_on_its_object(coco_files):
    steps = [ops.Decode(), ops.RandomHorizontalFlip(), ops.Mosaic((160, 200))]
    batches, counts = epochs(rl.Coco(*coco_files, True, True), steps, 6), []
    for batch in batches:
        assert batch["image"].shape == (4, 160, 200, 3)
        fields = (batch[name] for name in ("image", "boxes", "masks", "labels", "keypoints"))
        for image, boxes, masks, labels, points in zip(*fields, strict=True):
            counts.append(len(boxes))
            assert len(points) == len(boxes)
            for box, mask, label in zip(boxes, masks, labels, strict=True):
                rows, columns = mask.nonzero()
                around = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
                assert np.abs(box - around).max() <= 1
                assert np.median(image[rows, columns, label - 1]) > 200
    assert max(counts) > 3  # No single image has more than three.


def test_the_others_come_from_the_whole_source_and_from_no_further():
    plain = [{"image": np.full((32, 32, 3), n, np.uint8), "number": n} for n in range(20)]
    batches = epochs(Subset(plain, range(10)), [ops.Mosaic(32, scale=(0.5, 0.5))], 8, batch_size=1)
    shown = [set(np.unique(batch["image"]).tolist()) - {114} for batch in batches]
    assert all(batch["number"][0] in each for batch, each in zip(batches, shown, strict=True))
    assert set().union(*shown[::10]) == set(range(10)) and max(map(len, shown)) == 4


def test_batches_depend_neither_on_workers_nor_on_a_cache(coco_files):
    source, mosaic = rl.Coco(*coco_files, True), ops.Mosaic(96)
    steps = [ops.Decode(), ops.Resize(64), ops.Cache(1 << 24), mosaic]
    expected = epochs(source, steps, 3, shuffle=True)
    assert same(epochs(source, steps, 3, shuffle=True, num_workers=2), expected)
    steps[2] = ops.Cache(1)
    assert same(epochs(source, steps, 3, shuffle=True), expected)


def test_without_its_draw_it_is_a_letterbox(coco_files):
    found = [
        epochs(rl.Coco(*coco_files, True), [ops.Decode(), op])
        for op in (ops.Mosaic(96, p=0), ops.Letterbox(96))
    ]
    assert same(*found)


@pytest.mark.parametrize("cut", [0, -200])
def test_a_bad_file_costs_only_its_own_sample(coco_files, tmp_path, cut):
    images = shutil.copytree(coco_files[0], tmp_path / "images")
    (images / "8.jpg").write_bytes((images / "8.jpg").read_bytes()[:cut])
    source, steps = rl.Coco(images, coco_files[1]), [ops.Decode(), ops.Mosaic(96, scale=(0.5, 0.5))]
    batches = epochs(source, steps, 5, on_error="skip")
    assert [n for batch in batches for n in batch["image_id"].tolist()] == [*range(1, 8)] * 5
    with pytest.raises(rl.SampleError, match=r"Sample 7.*8\.jpg"):
        epochs(source, steps)
    with pytest.raises(rl.SampleError, match=r"(?s)1\.jpg.*Its mosaic needs .*8\.jpg"):
        epochs(Subset(source, [0] + [7] * 99), steps)


def test_it_is_refused_where_there_are_no_others():
    rows = [{"image": np.zeros((9, 9, 3), np.uint8)}]
    with pytest.raises(ValueError, match="cannot follow Filter"):
        epochs(rows, [ops.Filter(bool), ops.Mosaic(9)])
    with pytest.raises(rl.WorkerError, match="an indexed source"):
        epochs(lambda: iter(rows), [ops.Mosaic(9)])
