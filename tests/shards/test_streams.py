"""Order, sharing and memory of streams, and iterables as sources."""

import gzip
import itertools
import multiprocessing
import os
import random
import zlib

import numpy as np
import pytest
import torch
from records import example, framed, numbered_shards, tar
from support import labels, ring_bytes, same

import ringload as rl

SIZES = [300, 1, 0, 77, 512, 40, 40, 230]


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return numbered_shards(tmp_path_factory.mktemp("shards"), SIZES, 60, gzip.compress)


def drawn(sample):
    return {**sample, "draw": random.random()}


@pytest.mark.parametrize("window", [1, 30_000, 1 << 28])
@pytest.mark.parametrize("batch_size", [7, 500])
@pytest.mark.slow
def test_batches_are_the_same_for_any_worker_count(shards, window, batch_size):
    def epochs(workers, method="fork"):
        options = {"shuffle": True, "shuffle_bytes": window, "batch_size": batch_size}
        options |= {"num_workers": workers, "start_method": method}
        with rl.Loader(rl.TFRecords(shards), [drawn], **options) as loader:
            return [list(loader) for _ in range(3)]

    expected = epochs(0)
    for epoch in expected:
        assert sorted(labels(epoch)) == list(range(1200))
        assert {len(batch["label"]) for batch in epoch[:-1]} == {batch_size}
    assert labels(expected[0]) != labels(expected[1])
    assert same(epochs(1), expected) and same(epochs(5), expected)
    assert window != 30_000 or batch_size == 7 or same(epochs(2, "spawn"), expected)


def test_one_file_feeds_all_workers(tmp_path):
    barrier = multiprocessing.Barrier(3)
    source = rl.TFRecords(numbered_shards(tmp_path, [3], pack=gzip.compress))
    steps = [lambda _: (barrier.wait(20), os.getpid())[1]]
    with rl.Loader(source, steps, batch_size=3, num_workers=3) as loader:
        assert len(set(next(iter(loader)).tolist())) == 3


def test_the_default_window_mixes_sorted_shards(tmp_path):
    source = rl.TFRecords(numbered_shards(tmp_path, [100] * 50))
    batches = list(rl.Loader(source, batch_size=100, shuffle=True))
    # A perfect shuffle puts 43.5 of the 50 shards into a batch.
    assert np.mean([len(set(batch["label"] // 100)) for batch in batches]) > 42.5


@pytest.mark.usefixtures("usual_depth")
def test_memory_is_the_same_for_ten_times_the_data(tmp_path):
    path = numbered_shards(tmp_path, [200], 2000) / "part-000"

    def used(copies):
        source = rl.TFRecords([path] * copies, interleave=4)
        options = {"shuffle": True, "shuffle_bytes": 4 << 20, "num_workers": 2}
        with rl.Loader(source, batch_size=100, **options) as loader:
            assert sum(len(batch["x"]) for batch in loader) == 200 * copies
            return ring_bytes()

    assert used(400) < 1.3 * used(40)


def test_counts_give_len_and_indices_and_are_cached(tmp_path, caplog):
    source = rl.TFRecords(numbered_shards(tmp_path, [5, 6]))
    loader = rl.Loader(source, batch_size=4)
    with pytest.raises(TypeError, match="count"):
        len(loader)
    assert source.count() == 11 and len(loader) == 3 and "Counting" in caplog.text
    loader = rl.Loader(rl.TFRecords(tmp_path), batch_size=4, shuffle=True)
    assert len(loader) == 3 and all((b["label"] == loader.indices).all() for b in loader)

    stale = rl.Loader(source)
    numbered_shards(tmp_path, [5, 4])
    with pytest.raises(rl.FormatError, match="part-001 has 4 records, but had 6"):
        list(stale)
    assert rl.TFRecords(tmp_path).count() == 9


@pytest.mark.parametrize(("on_error", "rows"), [("skip", 3), ("replace", 4)])
def test_a_single_shard_has_indices_without_being_counted(tmp_path, on_error, rows):
    source = rl.TFRecords(numbered_shards(tmp_path, [8]))
    steps = [lambda sample: sample["label"] if sample["label"] % 4 != 1 else 1 / 0]
    with rl.Loader(source, steps, batch_size=4, on_error=on_error) as loader:
        found = [(batch.tolist(), loader.indices.tolist()) for batch in loader]
    assert [len(indices) for _, indices in found] == [rows, rows]
    assert all(batch == indices for batch, indices in found)
    assert [error.index for error in loader.errors] == [1, 5]


def test_a_stored_count_of_version_1_is_read(tmp_path):
    rl.TFRecords(numbered_shards(tmp_path / "data", [5])).count()
    (entry,) = (tmp_path / "..").resolve().glob(f"{tmp_path.name}-cache/counts/*.json")
    entry.write_text('{"version": 1, "records": 12345}')
    assert len(rl.Loader(rl.TFRecords(tmp_path / "data"))) == 12345


def numbers():
    for label in range(500):
        yield {"label": label, "noise": np.random.rand()}


class Counted(torch.utils.data.IterableDataset):
    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 3

    def __iter__(self):
        return ({"label": self.epoch} for _ in range(3))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_generator_function_is_read_once_an_epoch(shuffle):
    def epochs(workers):
        with rl.Loader(
            numbers, [drawn], batch_size=64, shuffle=shuffle, num_workers=workers
        ) as loader:
            return [list(loader) for _ in range(2)]

    expected = epochs(0)
    assert same(epochs(3), expected) and sorted(labels(expected[1])) == list(range(500))
    assert (labels(expected[0]) == list(range(500))) != shuffle


def test_iterable_datasets_endless_and_empty_sources():
    loader = rl.Loader(Counted(), batch_size=2)
    assert len(loader) == 2 and [labels(loader), labels(loader)] == [[0] * 3, [1] * 3]
    endless = rl.Loader(itertools.count(), batch_size=2)
    assert [b.tolist() for b in itertools.islice(endless, 2)] == [[0, 1], [2, 3]]
    empty = rl.Loader(set())
    assert list(empty) == list(empty) == []
    with pytest.raises(rl.RingloadError, match="no records"):
        list(rl.Loader(set(), steps_per_epoch=1))


def test_a_spent_iterator_is_an_error_and_not_an_empty_epoch():
    with rl.Loader(numbers(), batch_size=100) as loader:
        assert len(labels(loader)) == 500
        with pytest.raises(rl.RingloadError, match="only once"):
            list(loader)


def test_an_iterables_exception_comes_after_its_samples():
    seen = []
    with pytest.raises(rl.SampleError, match="Sample 9 failed in read: ZeroDivisionError"):
        seen.extend(rl.Loader(lambda: (1 / (9 - n) for n in range(20)), batch_size=3))
    assert len(seen) == 3


def in_members(content):
    return b"".join(gzip.compress(content[at : at + 777]) for at in range(0, len(content), 777))


@pytest.mark.parametrize("pack", [bytes, gzip.compress, in_members])
@pytest.mark.parametrize(("kind", "checksum"), [("tar", 2184534858), ("tfrecord", 1249436157)])
def test_the_order_of_a_stream_is_fixed_however_its_bytes_arrive(tmp_path, pack, kind, checksum):
    """A saved position means the same records only while these checksums hold."""
    for shard in range(3):
        rows = [(n, bytes(n * 37 % 3000)) for n in range(200 * shard, 200 * shard + 200)]
        if kind == "tar":
            members = [[(f"{n}.cls", b"%d" % n), (f"{n}.bin", rest)] for n, rest in rows]
            content = tar([member for pair in members for member in pair])
        else:
            content = framed(example(cls=[n], bin=rest) for n, rest in rows)
        (tmp_path / f"{shard}.{kind}").write_bytes(pack(content))
    source = (rl.TarShards if kind == "tar" else rl.TFRecords)(tmp_path)
    (batch,) = rl.Loader(source, batch_size=600, shuffle=True, shuffle_bytes=400_000)
    assert sorted(batch["cls"]) == list(range(600))
    assert zlib.crc32(batch["cls"].tobytes()) == checksum
