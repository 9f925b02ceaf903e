"""`ops.Cache`.

Two workers that store at the same moment may lose an entry, so exact counts need a single one.
"""

import multiprocessing
import os
import shutil

import numpy as np
import pytest
from records import numbered_shards
from support import Calls, Numbered, intact, ring_descriptors, same, workers

import ringload as rl
from ringload import ops


def epochs(source, steps, count=3, between=None, **options):
    with rl.Loader(source, steps, **{"batch_size": 4, "num_workers": 2, **options}) as loader:
        found = []
        for _ in range(count):
            found.append(list(loader))
            if between:
                between()
        return found, loader.stats().to_dict()["cache"]


@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_batches_are_the_same_whatever_fits(folder, tmp_path, place, method):
    def steps(max_bytes):
        listed = [ops.Decode(), ops.Resize(60), ops.RandomResizedCrop(24)]
        return [*listed[:place], ops.Cache(max_bytes), *listed[place:]]

    source = rl.ImageFolder(shutil.copytree(folder, tmp_path / "copy"))
    nothing, _ = epochs(source, steps(1), num_workers=0)
    some, counts = epochs(source, steps(100_000), sampler=range(24))
    assert counts["hits"] and counts["full"]

    def remove_the_files():
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)

    options = {"sampler": range(24), "between": remove_the_files, "start_method": method}
    everything, counts = epochs(source, steps(1e9), num_workers=1, **options)
    assert counts == {"hits": 48, "stored": 24, "full": 0}
    assert same(nothing, some) and same(nothing, everything)


@pytest.mark.filterwarnings("ignore:Worker .* take over")
def test_a_sample_is_kept_for_all_workers_and_their_successors():
    made = multiprocessing.Value("i")

    def sample(index):
        with made.get_lock():
            made.value += 1
        return {"x": np.full(9, index), "label": index, "name": f"n{index}", "none": None}

    cache = ops.Cache(1 << 20, deterministic=True)
    options = {"sampler": range(20), "between": lambda: workers()[0].kill()}
    found, counts = epochs(Calls(20, sample), [cache], **options)
    assert 20 <= made.value == 60 - counts["hits"] < 30 and same(found[0], found[2])


@pytest.mark.parametrize("where", ["op", "collate_fn"])
def test_python_code_gets_a_private_copy(where):
    def spoil(sample):
        sample["x"] += 1
        return sample

    steps = [ops.Cache(1 << 30, deterministic=True), *[spoil] * (where == "op")]
    collate = (lambda samples: [*map(spoil, samples)]) if where == "collate_fn" else None
    found, _ = epochs(Numbered(8), steps, collate_fn=collate)
    assert same(found[0], found[2])


def test_a_shuffled_stream_gets_its_own_records_back(tmp_path):
    source = rl.TFRecords(numbered_shards(tmp_path, [30, 20], padding=3))
    cached, counts = epochs(source, [ops.Cache(1 << 20)], shuffle=True, shuffle_bytes=5000)
    assert same(cached, epochs(source, [], shuffle=True, shuffle_bytes=5000)[0])
    assert counts["hits"] >= 50 and all(map(intact, cached[2]))


def test_memory_stays_within_max_bytes():
    with rl.Loader(Numbered(200), [ops.Cache(1 << 20, deterministic=True)]) as loader:
        list(loader)
        stores = [fd for fd in ring_descriptors() if "blobs" in os.readlink(f"/proc/self/fd/{fd}")]
        assert 0.8 * 2**20 < sum(512 * os.fstat(fd).st_blocks for fd in stores) <= 2**20 + 8192


@pytest.mark.parametrize(
    ("source", "before", "message"),
    [
        ([0], [ops.RandomHorizontalFlip()], "RandomHorizontalFlip is random"),
        ([0], [ops.Map(max, rng=True)], "max is random"),
        ([0], [abs], "whether abs.*deterministic=True"),
        (Numbered(1), [], "whether the source"),
        (lambda: iter([0]), [], "iterable may change its order"),
        ([0], [ops.Cache(9)], "one Cache"),
    ],
)
def test_what_may_differ_between_epochs_is_refused(source, before, message):
    with pytest.raises(ValueError, match=message):
        rl.Loader(source, [*before, ops.Cache(1 << 20)])


@pytest.mark.torch
def test_a_row_of_a_tensor_is_kept_without_the_rest():
    import torch

    source = torch.utils.data.TensorDataset(torch.ones(100, 500))
    cache = ops.Cache(1 << 20, deterministic=True)
    _, counts = epochs(source, [cache], sampler=range(100), num_workers=1)
    assert counts == {"hits": 200, "stored": 100, "full": 0}
