"""`on_error` with damaged images, samples that do not fit their batch, and many bad samples."""

import shutil

import numpy as np
import pytest
from support import Calls, same

import ringload as rl
from ringload import ops


def epoch(loader):
    with loader:
        return [(batch, loader.indices.tolist()) for batch in loader]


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
