"""The same seed gives the same bytes, for any number of workers, start method and timing."""

import multiprocessing

from support import labels, same

from contract.loading import noisy


def epochs(loader, count=3):
    with loader:
        return [list(loader) for _ in range(count)]


def test_batches_and_draws_ignore_the_number_of_workers(write):
    data = write(60)
    options = {"batch_size": 17, "shuffle": True}
    expected = epochs(data.loader(noisy, **options))
    assert same(epochs(data.loader(noisy, num_workers=3, **options)), expected)


def test_batches_without_ops_ignore_the_number_of_workers(write):
    """Without ops, a source may fill many rows at once."""
    data = write(60, padding=100)
    options = {"batch_size": 17, "shuffle": True}
    expected = epochs(data.plain_loader(**options))
    assert same(epochs(data.plain_loader(num_workers=1, **options)), expected)
    assert list(map(data.numbers, expected)) == list(map(labels, epochs(data.loader(**options))))


def test_a_spawned_worker_gives_the_same_batches(write):
    """It gets the source as a pickle, and so does one from a fork server."""
    data = write(60)
    options = {"batch_size": 17, "shuffle": True}
    found = epochs(data.loader(noisy, num_workers=1, start_method="spawn", **options))
    assert same(found, epochs(data.loader(noisy, **options)))


def test_batches_ignore_which_worker_finishes_first(write):
    data = write(24)
    options = {"batch_size": 4, "shuffle": True}
    (expected,) = epochs(data.loader(noisy, **options), 1)
    order, overtaken = labels(expected), multiprocessing.Event()

    def first_waits_for_second(sample):
        if sample["label"] == order[0]:
            assert overtaken.wait(20)
        elif sample["label"] == order[1]:
            overtaken.set()
        return sample

    loader = data.loader(first_waits_for_second, noisy, num_workers=2, **options)
    assert same(epochs(loader, 1), [expected])


def test_draws_differ_between_samples_epochs_and_seeds(write):
    data = write(24)
    runs = [epochs(data.loader(noisy, batch_size=5, seed=seed), 2) for seed in (0, 1)]
    draws = [n for run in runs for epoch in run for batch in epoch for n in batch["noise"].flat]
    assert len(set(draws)) == len(draws) == 2 * 2 * 24 * 2
