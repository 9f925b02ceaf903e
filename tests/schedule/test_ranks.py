"""Several ranks: simulated in one process, and under a real torchrun."""

import itertools
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from records import numbered_shards
from support import Numbered, encoded, labels, photo, real_labels, torchrun, wait_until
from torch.utils import data

import ringload as rl
from ringload import ops

pytestmark = pytest.mark.slow


def on_ranks(count, source, steps=(), **options):
    return [
        rl.Loader(source, steps, rank=rank, world_size=count, num_workers=0, **options)
        for rank in range(count)
    ]


def test_a_sampler_that_was_dealt_out_goes_on_in_one_process():
    before = on_ranks(2, Numbered(9, 1), sampler=range(9))
    found = real_labels(before, 2)
    alone = rl.Loader(Numbered(9, 1), sampler=range(9))
    alone.load_state_dict(before[1].state_dict())
    assert sorted(found + labels(alone)) == list(range(9))


def test_the_same_global_batch_size_gives_the_same_batches_and_draws():
    source = [{"image": photo(40, 40), "label": label} for label in range(24)]

    def global_batches(ranks):
        loaders = on_ranks(
            ranks, source, [ops.RandomResizedCrop(8)], batch_size=6 // ranks, shuffle=True
        )
        return [
            {
                (int(n), image.tobytes())
                for b in step
                for n, image in zip(b["label"], b["image"], strict=True)
            }
            for step in zip(*loaders, strict=True)
        ]

    assert global_batches(1) == global_batches(2) == global_batches(3)
    assert len({image for step in global_batches(3) for _, image in step}) == 24


@pytest.mark.parametrize("sizes", [[9, 1, 0, 4], [13], [1], [2, 20]])
@pytest.mark.parametrize("ranks", [2, 3])
def test_uneven_shards_and_fewer_shards_than_ranks(tmp_path, sizes, ranks):
    numbered_shards(tmp_path, sizes)
    loaders = on_ranks(ranks, rl.TFRecords(tmp_path), batch_size=2, shuffle=True)
    for _ in range(2):
        assert sorted(real_labels(loaders)) == list(range(sum(sizes)))


def test_a_batch_sampler_is_dealt_out_whole():
    loaders = on_ranks(2, Numbered(6, 1), batch_sampler=[[0, 1], [2], [3, 4, 5]])
    found = [[loader.indices.tolist() for _ in loader] for loader in loaders]
    assert found == [[[0, 1], [3, 4, 5]], [[2], [-1, -1, -1]]] and len(loaders[1]) == 2


def test_the_environment_decides_also_after_pickling(monkeypatch, caplog):
    sent = pickle.dumps(rl.Loader(Numbered(6, 1)))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader = pickle.loads(sent)
    assert len(loader) == 3 and labels(loader) == labels(loader) == [1, 3, 5]
    assert caplog.text.count("Rank 1 loads its share of 2") == 1
    assert labels(rl.Loader(Numbered(6, 1), world_size=1)) == list(range(6))


def test_samplers_are_never_sharded_twice_or_on_a_guess(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    draws = []
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        sampler = data.DistributedSampler(range(6), 2, rank, shuffle=False)
        assert labels(rl.Loader(Numbered(6, 1), sampler=sampler)) == list(sampler)
        with pytest.raises(ValueError, match="world_size=2"):
            rl.Loader(Numbered(6, 1), sampler=range(6))
        draws += rl.Loader([0], [lambda _: np.random.random()], sampler=[0], world_size=1)
    assert draws[0] != draws[1]


PROGRAM = """
import json, os, signal, sys, pathlib, ringload as rl
from torch import distributed
distributed.init_process_group("gloo")
ranks, folder = distributed.get_world_size(), pathlib.Path(sys.argv[1])
loader = rl.Loader(range(50), batch_size=6 // ranks, shuffle=True)
if ranks == 3:
    loader.load_state_dict(json.loads((folder / "state").read_text()))
for step, batch in enumerate(loader):
    parts = [None] * ranks
    distributed.all_gather_object(parts, batch[loader.indices >= 0].tolist())
    if distributed.get_rank() == 0:
        (folder / "state").write_text(json.dumps(loader.state_dict()))
        print(sorted(sum(parts, [])), flush=True)
        if ranks == 2 and step == 3:
            os.kill(os.getpid(), signal.SIGKILL)
distributed.destroy_process_group()
"""


@pytest.mark.timeout(300)
def test_two_ranks_killed_and_restarted_as_three(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    killed, resumed = (torchrun(ranks, tmp_path / "program.py", tmp_path) for ranks in (2, 3))
    assert killed.returncode != 0 and resumed.returncode == 0, resumed.stderr
    found = [json.loads(line) for line in (killed.stdout + resumed.stdout).splitlines()]
    assert found == [
        sorted(batch.tolist()) for batch in rl.Loader(range(50), batch_size=6, shuffle=True)
    ]


@pytest.mark.timeout(300)
def test_the_training_example_resumes_under_torchrun(tmp_path):
    for split, number in itertools.product(("train", "test"), range(25)):
        path = tmp_path / split / "ab"[number % 2] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encoded(photo(32, 32, number) // (1 + 4 * (number % 2)), "PNG"))
    example, checkpoint = Path(__file__).parents[2] / "examples" / "train.py", tmp_path / "c.pt"
    arguments = [example, tmp_path, "--batch-size=6", f"--checkpoint={checkpoint}"]
    with subprocess.Popen(
        [sys.executable, *arguments, "--epochs=9999"], stdout=subprocess.PIPE
    ) as first:
        wait_until(checkpoint.exists, 200)
        first.kill()
    import torch

    epoch = torch.load(checkpoint)["loader"]["epoch"]
    result = torchrun(2, *arguments, f"--epochs={epoch + 8}")
    assert result.stdout.startswith(f"epoch {epoch}:"), result.stderr
    assert f"epoch {epoch + 7}: 100.0%" in result.stdout


def test_a_loader_keeps_its_length_when_its_ranks_change(monkeypatch):
    rows = list(range(8))
    loader = rl.Loader(rows, batch_size=2, num_workers=0)
    rows += range(8)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert len(loader) == 2
