"""A batch stays valid while anything refers to it, and memory stays bounded."""

import os

import numpy as np
import pytest
import torch
from support import (
    Calls,
    Numbered,
    in_ring,
    intact,
    output_of,
    ring_bytes,
    ring_mappings,
    wait_until,
)

import ringload as rl
from ringload import ops


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_large_fields_are_views_of_the_ring_and_small_ones_copies(workers, output):
    with rl.Loader(Numbered(8), batch_size=4, num_workers=workers, output=output) as loader:
        for batch in loader:
            assert in_ring(batch["x"]) and not in_ring(batch["label"]) and intact(batch)
            assert np.asarray(batch["x"]).ctypes.data % 64 == 0


def test_built_in_ops_write_the_batch_itself(folder):
    steps = [ops.Decode(), ops.Resize((128, 128)), ops.Normalize(0.5, 0.5), ops.ToCHW()]
    with rl.Loader(rl.ImageFolder(folder), steps, batch_size=24, num_workers=0) as loader:
        image = next(iter(loader))["image"]
        assert in_ring(image) and ring_bytes() < 1.2 * image.nbytes


@pytest.mark.parametrize(
    "keep", [lambda x: x[1:2, 5:9], torch.from_numpy, memoryview, np.from_dlpack, torch.from_dlpack]
)
def test_any_view_keeps_its_slot_leased(keep):
    with rl.Loader(Numbered(400), batch_size=4, num_workers=2) as loader:
        batches = iter(loader)
        next(batches)
        kept = keep(next(batches)["x"])
        before = np.array(np.asarray(kept))
        assert all(map(intact, batches))
    assert np.array_equal(np.asarray(kept), before) and before.min() >= 4


def test_labels_of_5000_batches_are_kept_under_256_descriptors(tmp_path):
    code = """
        import resource, ringload as rl
        from support import Numbered
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        loader = rl.Loader(Numbered(10_000), batch_size=2, num_workers=2, output="torch")
        kept = [batch["label"] for batch in loader]
        assert [label for pair in kept for label in pair.tolist()] == list(range(10_000))
        print(loader.stats().to_dict()["copied_batches"])
    """
    assert output_of(tmp_path, code) == "0\n"


@pytest.mark.parametrize("workers", [0, 2])
def test_slots_grow_while_earlier_batches_are_held(workers):
    def sample(index):
        size = 30_000 * (1, 10, 100)[index // 24]
        return {"x": np.full(size, index, np.float32), "label": index}

    with rl.Loader(Calls(72, sample), batch_size=2, num_workers=workers) as loader:
        held = []
        for number, batch in enumerate(loader):
            assert intact(batch) and in_ring(batch["x"])
            held += [batch] if number % 12 == 0 else []
    assert [batch["x"].shape[1] for batch in held] == [30_000, 300_000, 3_000_000]
    assert all(map(intact, held))


@pytest.mark.usefixtures("usual_depth")
def test_large_batches_need_no_more_slots_for_32_workers_than_for_2():
    def slots(workers):
        with rl.Loader(Numbered(1280, 40_000), batch_size=64, num_workers=workers) as loader:
            for _ in loader:
                pass
            return loader.stats().to_dict()["slots"]

    assert slots(32) <= slots(2) <= 6


def test_close_frees_all_but_the_held_slot():
    with rl.Loader(Numbered(640), batch_size=64, num_workers=2) as loader:
        batch = next(iter(loader))
        wait_until(lambda: ring_bytes() > 3 * batch["x"].nbytes)
        address = batch["x"].ctypes.data
    (mapping,) = (part for part in ring_mappings() if address in part)
    try:
        blocks = os.stat(f"/proc/self/map_files/{mapping.start:x}-{mapping.stop:x}").st_blocks
    except PermissionError:
        pytest.skip("this user may not inspect mapped files")
    assert intact(batch) and blocks * 512 < 1.2 * batch["x"].nbytes
