"""The source and the op in examples/ give the right values, on public names alone."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gain_op import RandomGain

import ringload as rl

h5py = pytest.importorskip("h5py")
Hdf5 = pytest.importorskip("hdf5_source").Hdf5

EXAMPLES = Path(__file__).parents[1] / "examples"
X = np.random.default_rng(0).random((300, 5, 7), np.float32)


def write(path, x=X, userblock_size=None, **options):
    with h5py.File(path, "w", userblock_size=userblock_size) as file:
        file.create_dataset("x", data=x, **options)
        file["label"] = np.arange(len(x))
    return path


@pytest.mark.parametrize("name", ["hdf5_source.py", "gain_op.py"])
def test_an_example_is_short_and_public_and_has_its_row(name, tmp_path):
    text = (EXAMPLES / name).read_text()
    assert len(text.splitlines()) < 80
    assert set(re.findall(r"(?:from|import) (ringload\S*)", text)) == {
        "ringload",
        "ringload.extend",
    }
    assert not re.search(r"(?<!self)\._[a-z]", text)
    command = [sys.executable, EXAMPLES / name, write(tmp_path / "a.h5"), "x"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert re.search(rf"(?m)^  {'hdf5' if 'hdf5' in name else 'RandomGain'} +\d", printed)


@pytest.mark.parametrize(
    ("options", "start_method"),
    [
        ({}, "spawn"),
        ({"userblock_size": 512}, "fork"),
        ({"dtype": ">f4"}, "fork"),
        ({"chunks": (16, 5, 7), "compression": "gzip"}, "fork"),
    ],
)
def test_hdf5_rows_are_the_files(tmp_path, options, start_method):
    source = Hdf5(write(tmp_path / "a.h5", **options), ["x", "label"])
    with rl.Loader(source, batch_size=64, shuffle=True, start_method=start_method) as loader:
        batches = list(loader)
    rows, x = (np.concatenate([batch[name] for batch in batches]) for name in ("label", "x"))
    assert sorted(rows) == [*range(300)] and np.array_equal(x, X[rows])
    assert np.array_equal(source[7]["x"], X[7])


def test_a_state_knows_its_hdf5_file_wherever_that_lies(tmp_path):
    def loader(name, x):
        return rl.Loader(Hdf5(write(tmp_path / name, x), ["x"]))

    state = loader("a.h5", X).state_dict()
    loader("moved.h5", X).load_state_dict(state)
    with pytest.raises(ValueError, match="other data"):
        loader("other.h5", X + 1).load_state_dict(state)


def test_the_gain_is_one_factor_within_its_bounds_for_each_clip():
    clips = np.random.default_rng(0).integers(1, 30_000, (200, 50), np.int16)
    source, steps = rl.Arrays({"audio": clips}), [RandomGain(3, key="audio")]
    alone, shared = (
        next(iter(rl.Loader(source, steps, batch_size=200, num_workers=workers)))["audio"]
        for workers in (0, 2)
    )
    assert alone.dtype == np.float32 and np.array_equal(alone, shared)
    decibels = 20 * np.log10(alone / (clips / 32768))
    assert np.ptp(decibels, axis=1).max() < 1e-4
    assert -3.001 < decibels.min() < -2.8 and 2.8 < decibels.max() < 3.001
