"""Built-in sources and ops run from the read to the slot without the interpreter."""

import sys
from collections import Counter

import numpy as np
import pytest
from records import tar
from support import jpeg, photo

import ringload as rl
from ringload import ops

ROWS = 512
IMAGE_OPS = [
    ops.Resize(40),
    ops.RandomResizedCrop(32),
    ops.RandomCrop(28, padding=2),
    ops.CenterCrop(24),
    ops.RandomHorizontalFlip(),
    ops.RandomVerticalFlip(),
    ops.RandomRotation(30, "bilinear"),
    ops.ColorJitter(0.4, 0.4, 0.4, 0.1),
    ops.RandomGrayscale(),
    ops.GaussianBlur(3),
    ops.TrivialAugmentWide(),
    ops.RandAugment(),
    ops.MinMax(),
    ops.Normalize(0.5, 0.2),
    ops.ToCHW(),
    ops.RandomErasing(),
]


def python_calls_per_sample(source, steps):
    """Of the functions that run for at least every other sample."""
    calls = Counter()
    with rl.Loader(source, steps, batch_size=ROWS // 2, num_workers=0) as loader:
        list(loader)
        sys.setprofile(lambda frame, event, _: calls.update([frame.f_code] * (event == "call")))
        try:
            assert sum(len(batch["image"]) for batch in loader) == ROWS
        finally:
            sys.setprofile(None)
    return round(sum(count for count in calls.values() if count >= ROWS // 2) / ROWS)


@pytest.fixture(params=["folder", "list", "tar", "arrays"])
def job(request, tmp_path):
    pixels = photo(48, 36)
    if request.param == "arrays":
        return rl.Arrays({"image": np.stack([pixels] * ROWS), "label": np.arange(ROWS)}), IMAGE_OPS
    files, steps = {f"{row}.jpg": jpeg(pixels) for row in range(ROWS)}, [ops.Decode(), *IMAGE_OPS]
    if request.param == "tar":
        (tmp_path / "x.tar").write_bytes(tar(files.items()))
        return rl.TarShards(tmp_path / "x.tar", {"image": "jpg"}), steps
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    if request.param == "folder":
        return rl.ImageFolder(tmp_path), steps
    return rl.ListFile({"path": [*files], "label": [1] * ROWS}, root=tmp_path), steps


def test_python_runs_for_batches_and_not_for_samples(job):
    pickled_keys = isinstance(job[0], rl.TarShards)  # The batch's list of them takes a call each.
    assert python_calls_per_sample(*job) <= pickled_keys


def test_a_function_in_the_middle_adds_only_its_own_calls(job):
    source, steps = job
    split = [*steps[:5], lambda sample: sample, *steps[5:]]
    added = python_calls_per_sample(source, split) - python_calls_per_sample(source, steps)
    assert 1 <= added <= 3  # It, its adapter and a check.


def test_an_op_leaves_a_sample_alone_that_the_source_keeps():
    kept = [{"image": photo(8, 6, seed)} for seed in range(4)]
    images = [sample["image"] for sample in kept]
    assert len(list(rl.Loader(kept, [ops.RandomHorizontalFlip(1)], num_workers=0))) == 4
    assert all(sample["image"] is image for sample, image in zip(kept, images, strict=True))
