"""A killed worker changes no batch."""

import ctypes
import os
import signal

import pytest
from support import ROW, all_workers, intact, labels, same

import ringload as rl
from contract.loading import noisy

pytestmark = pytest.mark.filterwarnings("ignore:Worker .* take over")


def test_a_death_in_an_op_changes_no_batch(write, tmp_path):
    data, died = write(40, padding=500), tmp_path / "died"

    def epochs(op, workers):
        options = {"batch_size": 3, "shuffle": True, "num_workers": workers}
        with data.loader(op, noisy, **options) as loader:
            return [list(loader), list(loader)]

    expected = epochs(dict, 0)

    def die_once(sample):
        if sample["label"] == labels(expected[0])[20] and not died.exists():
            died.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return sample

    with pytest.warns(RuntimeWarning, match="signal 9.*no sample is lost"):
        assert same(epochs(die_once, 2), expected)


@pytest.mark.usefixtures("usual_depth")
def test_killing_all_workers_changes_neither_held_nor_later_batches(write):
    data = write(120)
    expected = labels(data.loader(batch_size=120))
    with data.loader(width=ROW, num_workers=2) as loader:
        batches = iter(loader)
        held = [next(batches) for _ in range(3)]
        for worker in all_workers(2):
            worker.kill()
        with pytest.warns(RuntimeWarning):
            assert labels(batches) == expected[3:]
        assert labels(held) == expected[:3] and all(map(intact, held))
        assert loader.stats().to_dict()["samples"] == 120


def crash_on_6(sample):
    return ctypes.string_at(0) if sample["label"] == 6 else sample


def test_a_sample_that_kills_its_worker_is_a_bad_sample(write):
    data = write(12)
    expected = [label for label in labels(data.loader()) if label != 6]
    with data.loader(crash_on_6, batch_size=4, num_workers=2, on_error="skip") as loader:
        assert labels(loader) == labels(loader) == expected
        (error,) = loader.errors
    assert "kills its worker" in str(error) and "crash_on_6" in str(error)


def test_an_iterator_is_not_replayed_on_a_guess():
    loader = rl.Loader(({"label": label} for label in range(9)), [crash_on_6], num_workers=1)
    with loader, pytest.raises(rl.WorkerError, match="cannot be read again"):
        list(loader)
