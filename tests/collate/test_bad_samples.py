"""`on_error`, and `python -m ringload check`."""

import gzip
import shutil
import subprocess
import sys

import numpy as np
import pytest
from records import numbered_shards, tar
from support import Calls, Numbered, intact, jpeg, labels, photo, same

import ringload as rl
from ringload import ops

BAD = {3, 8, 9, 10, 11, 17}


def picky(sample):
    label = int(sample["label"])
    if label in BAD:
        raise ValueError(label)
    return {"x": np.full(20_000, label, np.float32), "label": label, "noise": np.random.random()}


@pytest.fixture(params=["indexed", "sampler", "shards", "iterable"])
def make(request, tmp_path):
    source, extra = Numbered(24, 1), {}
    if request.param == "sampler":
        source, extra = Numbered(99, 1), {"sampler": range(24)}
    elif request.param == "shards":
        numbered_shards(tmp_path, [24])
        source = rl.TFRecords(tmp_path)
    elif request.param == "iterable":
        source = lambda: ({"label": label} for label in range(24))  # noqa: E731
    return lambda **options: rl.Loader(source, [picky], **{"batch_size": 4, **extra, **options})


def epoch(loader):
    with loader:
        return [(batch, loader.indices.tolist()) for batch in loader]


def test_skip_shortens_batches_and_loses_no_step(make, caplog):
    loader = make(on_error="skip", num_workers=2)
    list(loader)
    found = epoch(loader)
    assert [indices for _, indices in found[:3]] == [[0, 1, 2], [4, 5, 6, 7], [-1]]
    assert all(intact(batch) for batch, _ in found) and len(found) == 6
    rest = labels(batch for batch, indices in found if indices != [-1])
    assert rest == [label for label in range(24) if label not in BAD]
    assert [error.index for error in loader.errors] == sorted(BAD)
    assert len(caplog.records) == len(BAD)


def test_replace_keeps_batches_full_and_is_reproducible(make):
    runs = [epoch(make(on_error="replace", num_workers=count)) for count in (0, 1, 3)]
    assert same(runs[0], runs[1]) and same(runs[0], runs[2])
    for batch, indices in runs[0]:
        assert intact(batch) and batch["label"].tolist() == indices and len(indices) == 4
    assert set(labels(batch for batch, _ in runs[0])) == set(range(24)) - BAD


@pytest.mark.parametrize(
    "collate_fn", [None, lambda rows: {"label": np.array([r["label"] for r in rows])}]
)
def test_a_file_cut_short_leaves_no_blank_image(folder, tmp_path, collate_fn):
    source = rl.ImageFolder(shutil.copytree(folder, tmp_path / "copy"))
    steps = [ops.Decode(), ops.Resize((80, 80))]
    options = {"batch_size": 24, "collate_fn": collate_fn}
    ((whole, _),) = epoch(rl.Loader(source, steps, **options))
    with open(source.paths[0], "r+b") as file:
        file.truncate(900)
    for on_error, rows in ("skip", 23), ("replace", 24):
        loader = rl.Loader(source, steps, on_error=on_error, **options)
        ((batch, indices),) = epoch(loader)
        assert len(indices) == rows and 0 not in indices
        assert same(batch, {name: field[indices] for name, field in whole.items()})
        assert [error.path for error in loader.errors] == [source.paths[0]]


@pytest.mark.parametrize("odd", [np.zeros(3), {"other": 1}, "text"])
@pytest.mark.parametrize("row", [0, 4])
def test_a_misfit_is_a_bad_sample(odd, row):
    source = Calls(6, lambda index: odd if index == row else np.full(2, index))
    ((batch, indices),) = epoch(rl.Loader(source, batch_size=6, on_error="skip"))
    assert batch[:, 0].tolist() == indices == [index for index in range(6) if index != row]


def test_mostly_broken_data_stops_the_run():
    source = Calls(400, lambda index: 1 // (index % 4 == 0))
    with pytest.raises(rl.SampleError, match=r"36 of the 48 samples.*error_budget.*ZeroDivision"):
        epoch(rl.Loader(source, batch_size=16, on_error="skip"))
    assert len(epoch(rl.Loader(source, batch_size=16, on_error="skip", error_budget=0.8))) == 25
    with pytest.raises(rl.SampleError, match="Every sample"):
        epoch(rl.Loader(Calls(4, lambda _: 1 / 0), on_error="replace"))


def test_an_iterable_that_starts_with_a_bad_sample():
    loader = rl.Loader(lambda: iter([0, 1, 1]), [lambda x: 1 // x], on_error="skip")
    assert [indices for _, indices in epoch(loader)] == [[1], [2]]


def test_ranks_stay_in_step():
    for rank in range(4):
        options = {"rank": rank, "world_size": 4, "on_error": "skip"}
        assert len(epoch(rl.Loader(Numbered(24, 1), [picky], **options))) == 6


def check(path):
    command = [sys.executable, "-m", "ringload", "check", str(path)]
    return subprocess.run(command, capture_output=True, text=True)


def test_check_lists_the_bad_files(folder, tmp_path):
    assert (check(folder).returncode, check(folder).stdout) == (0, "")
    root = shutil.copytree(folder, tmp_path / "copy")
    (root / "a" / "empty.jpg").touch()
    (root / "b" / "cut.jpg").write_bytes(jpeg(photo(99, 99))[:-40])
    result = check(root)
    lines = result.stdout.splitlines()
    assert result.returncode == 1 and "24 good, 2 bad" in result.stderr
    assert len(lines) == 2 and "empty.jpg" in lines[0] and "cut.jpg" in lines[1]


def test_check_goes_on_after_a_damaged_shard(tmp_path):
    image = jpeg(photo(50, 50))
    (tmp_path / "0.tar").write_bytes(tar([("a.jpg", image), ("b.jpg", image[:400])]))
    (tmp_path / "1.tar.gz").write_bytes(gzip.compress(tar([("c.jpg", image)]))[:-300])
    (tmp_path / "2.tar").write_bytes(tar([("d.jpg", image)]))
    (tmp_path / "preview.jpg").write_bytes(image)
    result = check(tmp_path)
    assert "2 good, 2 bad" in result.stderr
    assert "Record 1" in result.stdout and "1.tar.gz" in result.stdout
