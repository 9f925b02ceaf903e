"""Sources and ops that are written outside the package, on `ringload.extend` alone."""

import os
import signal
import time
from dataclasses import dataclass

import numpy as np
import pytest
import threadpoolctl
from support import in_ring, labels

import ringload as rl
from ringload import ops
from ringload.extend import (
    DeferredArray,
    FieldOp,
    IndexedSource,
    Op,
    Origin,
    Parser,
    Reader,
    ShardedSource,
    Stage,
)


def rows_of(loader):
    return {row["name"]: row for row in loader.stats().to_dict()["stages"]}


class Counting(IndexedSource):
    """Sample i has the label i. `bulk` shows whether it came through `read_rows`."""

    def __init__(self, before_read=None, bulk_error=None):
        self.before_read, self.bulk_error = before_read or (lambda _: None), bulk_error

    def __len__(self):
        return 256

    def open_reader(self):
        def read(index):
            self.before_read(index)
            return {"label": index, "bulk": 0}

        def read_rows(indices, columns):
            if self.bulk_error:
                raise self.bulk_error
            columns[0][:], columns[1][:] = indices, 1

        return Reader(read, read_rows=read_rows)

    def sample_origin(self, index):
        return Origin(index, "counting.db", f"key {index:x}")


def test_rows_are_read_in_bulk_unless_getitem_is_overridden():
    class Doubled(Counting):
        def __getitem__(self, index):
            return super().__getitem__(index) | {"label": 2 * index}

    for source, factor in (Counting(), 1), (Doubled(), 2):
        with rl.Loader(source, batch_size=128, num_workers=2) as loader:
            batches = list(loader)
        assert labels(batches) == [factor * n for n in range(256)]
        assert (np.mean([batch["bulk"] for batch in batches]) > 0.8) == (factor == 1)


@pytest.mark.parametrize("error", [ValueError, OSError])
def test_a_bad_row_in_bulk_is_found_by_reading_one_by_one(error):
    source = Counting(lambda index: 1 / (index - 26), error())
    with pytest.raises(rl.SampleError, match=r"Sample 26 \(counting.db, key 1a\) failed in read"):
        list(rl.Loader(source, batch_size=128, num_workers=1))


def test_a_mistake_in_read_rows_is_not_hidden():
    loader = rl.Loader(Counting(None, TypeError("oops")), batch_size=128, on_error="skip")
    with loader, pytest.raises(rl.WorkerError, match=r"(?s)in bulk: TypeError: oops.*in read_rows"):
        list(loader)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_source_or_op_that_cannot_start_says_why(workers):
    class Gone(Counting):
        def open_reader(self):
            raise FileNotFoundError("counting.db")

    for source, steps, message in (
        (Gone(), [], "FileNotFoundError: counting.db"),
        (Counting(), [Op()], "Op must define make_step"),
    ):
        loader = rl.Loader(source, steps, num_workers=workers, on_error="skip")
        with loader, pytest.raises(rl.WorkerError, match=f"failed in start-up: .*{message}"):
            list(loader)


class Lines(ShardedSource):
    """Each shard has 50 records, and all are numbered through."""

    def __init__(self, shards, counted=False, version="a"):
        self.shards, self.counted, self.version = shards, counted, version

    def shard_count(self):
        return self.shards

    def read_shard(self, shard, block):
        for number in range(50 * shard, 50 * shard + 50):
            block.add(b"%8d" % number + bytes(200))
            if block.is_full:
                yield

    def open_parser(self):
        def parse_rows(records, columns):
            columns[0][:], columns[1][:] = [int(bytes(record[:8])) for record in records], 1

        return Parser(
            lambda line: {"label": int(bytes(line[:8])), "bulk": 0}, parse_rows=parse_rows
        )

    def record_counts(self):
        return [50] * self.shards if self.counted else None

    def data_fingerprint(self):
        return self.version


def test_a_sharded_source_is_iterable_and_parsed_in_bulk():
    assert [sample["label"] for sample in Lines(3)] == [*range(150)]
    with rl.Loader(Lines(3), batch_size=75, shuffle=True, shuffle_bytes=8 << 10) as loader:
        batches = list(loader)
    assert sorted(labels(batches)) == [*range(150)] != labels(batches)
    assert np.mean([batch["bulk"] for batch in batches]) > 0.8


def test_counts_give_a_length_and_ranks_count_for_themselves():
    assert len(rl.Loader(Lines(3, counted=True), batch_size=40)) == 4
    with pytest.raises(TypeError, match="not known"):
        len(rl.Loader(Lines(3)))
    shares = [labels(rl.Loader(Lines(3), rank=rank, world_size=2)) for rank in range(2)]
    assert shares == [[*range(75)], [*range(75, 150)]]


def test_a_state_is_refused_if_the_fingerprint_has_changed():
    state = rl.Loader(Lines(3)).state_dict()
    rl.Loader(Lines(3)).load_state_dict(state)
    for other in Lines(3, version="b"), Lines(4):
        with pytest.raises(ValueError, match="other data"):
            rl.Loader(other).load_state_dict(state)


@dataclass(frozen=True)
class Filled(FieldOp):
    """An image of the field's value. Its last pixel says whether it was computed in the ring."""

    pause: float = 0
    bad: int = -1

    def make_edit(self):
        def edit(value, rng):
            def fill(out):
                time.sleep(self.pause)
                out[...] = value + 0 / (value - self.bad)
                out[-1, -1] = in_ring(out)

            return DeferredArray((6, 8), np.uint8, fill)

        return edit


class Copied(Op):
    def make_step(self):
        return lambda sample, _: sample | {"image": np.asarray(sample["image"])}

    def is_random(self):
        return False


@pytest.mark.parametrize(
    ("after", "direct"),
    [
        ([], True),
        ([lambda sample: sample], False),
        ([Copied()], False),
        ([ops.RandomHorizontalFlip(1), ops.RandomHorizontalFlip(1), ops.CenterCrop((6, 8))], True),
    ],
)
def test_a_deferred_array_is_computed_in_the_batch_unless_someone_needs_it(after, direct):
    steps = [Filled(key="label", out="image"), *after]
    batch = next(iter(rl.Loader(Counting(), steps, batch_size=5, num_workers=1)))
    assert batch["image"].shape == (5, 6, 8) and batch["image"].dtype == np.uint8
    assert (batch["image"][:, 0] == np.arange(5)[:, None]).all()
    assert batch["image"][:, -1, -1].tolist() == [direct] * 5


def test_an_op_of_your_own_can_follow_the_built_in_ones():
    pixels = np.arange(48, dtype=np.uint8).reshape(6, 8)
    steps = [ops.RandomVerticalFlip(1), Copied()]
    assert np.array_equal(ops.Compose(steps)({"image": pixels})["image"], pixels[::-1])


def test_deferred_work_and_its_errors_belong_to_the_op():
    steps = [Filled(0.01, bad=7, key="label", out="image")]
    with rl.Loader(Counting(), steps, batch_size=4, num_workers=0) as loader:
        batches = iter(loader)
        next(batches)
        rows = rows_of(loader)
        assert rows["Filled"]["seconds"] >= 0.04 and rows["Filled"]["python"]
        with pytest.raises(rl.SampleError, match=r"Sample 7 .* failed in Filled: ZeroDivision"):
            next(batches)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2, -1), "f4"), ((1,) * 99, "f4"), ((2.5,), "f4"), ((2,), "O"), ((2,), "U3")],
)
def test_a_deferred_array_refuses_what_no_batch_can_hold(shape, dtype):
    with pytest.raises((TypeError, ValueError)):
        DeferredArray(shape, dtype, print)


def test_cache_follows_an_op_only_if_that_is_not_random():
    rl.Loader(Counting(), [Copied(), ops.Cache(1 << 20)])
    with pytest.raises(ValueError, match="Filled is random"):
        rl.Loader(Counting(), [Filled(), ops.Cache(1 << 20)])


def test_named_stages_are_merged_by_name_across_workers():
    def before_read(index):
        with Stage("odd" if index % 2 else "even"), Stage("sleep"):
            time.sleep(0.002)

    with rl.Loader(Counting(before_read), [dict], num_workers=2) as loader:
        list(loader)
    rows = rows_of(loader)
    assert abs(rows["odd"]["calls"] - rows["even"]["calls"]) <= 2 <= 128 <= rows["odd"]["calls"]
    assert rows["sleep"]["seconds"] >= 0.5 and rows["sleep"]["kind"] == "source"
    assert loader.stats().slowest[0].stage in rows


def test_more_stages_than_there_is_room_for_lose_no_sample():
    def before_read(index):
        with Stage(f"{index} " + "é" * 99):
            pass

    with rl.Loader(Counting(before_read), [dict], num_workers=0) as loader:
        assert labels(loader) == [*range(256)]
        assert sum(name[0].isdigit() for name in rows_of(loader)) == 32
    before_read(0)  # Outside a worker.


def test_a_worker_that_dies_in_a_named_stage_is_traced_to_its_sample():
    def before_read(index):
        with Stage("unpack"):
            if index == 3:
                os.kill(os.getpid(), signal.SIGKILL)

    loader = rl.Loader(Counting(before_read), [dict], batch_size=2, num_workers=2, on_error="skip")
    with loader, pytest.warns(RuntimeWarning, match=r"in unpack of sample 3 \(counting.db"):
        assert labels(loader) == [n for n in range(256) if n != 3]


def test_thread_pools_are_limited_for_a_source_of_your_own():
    class Threads(Counting):
        def open_reader(self):
            pools = threadpoolctl.threadpool_info()
            return Reader(lambda _: max([1, *(pool["num_threads"] for pool in pools)]))

    with threadpoolctl.threadpool_limits(2), rl.Loader(Threads(), num_workers=1) as loader:
        assert next(iter(loader)).tolist() == [1]
