"""Sources and ops that are written outside the package, on `ringload.extend` alone."""

import gc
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
    Ragged,
    Reader,
    ShardedSource,
    Stage,
)


def rows_of(loader):
    return {row["name"]: row for row in loader.stats().to_dict()["stages"]}


class Counting(IndexedSource):
    """Sample i has the label i. `bulk` shows whether it came through `read_rows`."""

    pure = True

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
            columns[1][-1] = 0  # The loader compares a last row with `read`.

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
        assert (np.mean([batch["bulk"] for batch in batches]) > 0.6) == (factor == 1)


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

    def count_shards(self):
        return self.shards

    def read_shard(self, shard, block):
        for number in range(50 * shard, 50 * shard + 50):
            block.add(b"%8d" % number + bytes(200))
            if block.is_full:
                yield

    def open_parser(self):
        def parse_rows(records, columns):
            columns[0][:], columns[1][:] = [int(bytes(record[:8])) for record in records], 1
            columns[1][-1] = 0

        return Parser(
            lambda line: {"label": int(bytes(line[:8])), "bulk": 0}, parse_rows=parse_rows
        )

    def known_record_counts(self):
        return [50] * self.shards if self.counted else None

    def data_fingerprint(self):
        return self.version


def test_a_sharded_source_is_iterable_and_parsed_in_bulk():
    assert [sample["label"] for sample in Lines(3)] == [*range(150)]
    with rl.Loader(Lines(3), batch_size=75, shuffle=True, shuffle_bytes=8 << 10) as loader:
        batches = list(loader)
    assert sorted(labels(batches)) == [*range(150)] != labels(batches)
    assert np.mean([batch["bulk"] for batch in batches]) > 0.6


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
    pure = True

    def make_step(self):
        return lambda sample, _: sample | {"image": np.asarray(sample["image"])}

    def draws_randomly(self):
        return False


@pytest.mark.parametrize(
    ("after", "direct"),
    [
        ([], True),
        ([lambda sample: sample], False),
        ([Copied()], False),
        ([ops.CenterCrop((6, 8))], False),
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
        pure = False

        def open_reader(self):
            pools = threadpoolctl.threadpool_info()
            return Reader(lambda _: max([1, *(pool["num_threads"] for pool in pools)]))

    with threadpoolctl.threadpool_limits(2), rl.Loader(Threads(), num_workers=1) as loader:
        assert next(iter(loader)).tolist() == [1]


@dataclass(frozen=True)
class Edit(FieldOp):
    edit: object

    def make_edit(self):
        return self.edit


@dataclass
class Step(Op):
    step: object

    def make_step(self):
        return self.step


def one_batch(source, *steps, **options):
    with rl.Loader(source, steps, **{"batch_size": 4, "num_workers": 0} | options) as loader:
        return next(iter(loader))


def test_an_op_sees_computed_arrays_whatever_comes_before_it():
    zeros = Edit(lambda x, _: DeferredArray((2,), "i8", lambda out: out.fill(0)), key="label")
    for op in (
        Edit(lambda x, _: np.where(x == 0, -1, x), key="label"),
        Step(lambda sample, _: {"label": np.where(sample["label"] == 0, -1, 0)}),
    ):
        assert (one_batch(Counting(), zeros, op)["label"] == -1).all()


def test_what_an_op_or_its_source_keeps_is_never_changed():
    table, rows = np.zeros((1, 3)), [{"x": 0} for _ in range(4)]

    def in_place(sample, *_):
        sample["x"] += 1
        return sample

    lookup = Edit(lambda x, _: table[0], key="x")
    assert (one_batch(rows, lookup, in_place)["x"] == 1).all() and not table.any()
    assert (one_batch(rows, Step(in_place))["x"] == 1).all() and rows == [{"x": 0}] * 4
    reused = Edit(lambda x, _: np.add(0, x, table[0]), key="label")
    samples = one_batch(Counting(), reused, collate_fn=list)
    assert [sample["label"][0] for sample in samples] == [0, 1, 2, 3]


def test_global_draws_are_reproducible_unless_the_code_promises_to_make_none():
    class Noise(Counting):
        pure = False

        def open_reader(self):
            return Reader(lambda _: {"label": np.random.randint(1 << 40)})

    noise = Edit(lambda *_: np.random.randint(1 << 40), key="label")
    for parts in [Noise()], [Counting(), noise]:
        alone, shared = (one_batch(*parts, batch_size=64, num_workers=n)["label"] for n in (0, 2))
        assert alone.tolist() == shared.tolist() and len(set(alone.tolist())) == 64


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (Step(lambda *_: None), "returned None"),
        (Edit(lambda *_: None, key="label"), "returned None"),
        (Step(None), "Step.make_step must return a function"),
        (Edit(None), "Edit.make_edit must return a function"),
        (
            Step(lambda *_: DeferredArray((2,), "f4", lambda out: out + 1)),
            "Write into its argument",
        ),
    ],
)
def test_a_mistake_in_an_op_is_named(op, message):
    with pytest.raises(rl.RingloadError, match=message):
        one_batch(Counting(), op)


def test_the_array_that_fill_gets_stays_valid():
    kept = []
    op = Step(
        lambda *_: DeferredArray((1 << 22,), "f4", lambda out: kept.append(out) or out.fill(3))
    )
    op({})
    one_batch(Counting(), op, batch_size=1)
    gc.collect()
    assert len(kept) == 2 and kept[0].min() == 3 and in_ring(kept[1])


@pytest.mark.parametrize(
    "read_rows",
    [lambda rows, _: [rows, -rows], lambda rows, columns: np.copyto(columns[1], rows)],
    ids=["returned", "swapped"],
)
def test_rows_that_are_written_wrongly_in_bulk_are_refused(read_rows):
    class Careless(Counting):
        def open_reader(self):
            return Reader(lambda index: {"a": index, "b": -index}, read_rows=read_rows)

    with pytest.raises(rl.WorkerError, match="Write into the columns"):
        one_batch(Careless(), batch_size=128)


def test_stats_tell_of_a_bulk_read_that_fails_on_good_rows():
    with rl.Loader(Counting(None, ValueError()), batch_size=128, num_workers=0) as loader:
        assert labels(loader) == [*range(256)]
        assert "Check the source's read_rows" in loader.stats().warnings[0]


class Sequences(Counting):
    """Sample i has i tokens."""

    def open_reader(self):
        def read_batch(indices, allocate):
            if self.bulk_error:
                return self.bulk_error(indices)
            tokens = allocate((indices.sum(),), np.dtype(np.int32))
            tokens[:] = np.repeat(indices, indices)
            return {"tokens": Ragged(tokens, indices.cumsum()), "bulk": [True] * len(indices)}

        def read(index):
            return {"tokens": np.full(index, index, np.int32), "bulk": False}

        return Reader(read, read_batch=read_batch)


@pytest.mark.parametrize("declines", [False, True])
def test_a_batch_that_is_read_at_once_is_padded(declines):
    source = Sequences(bulk_error=(lambda indices: None) if declines else None)
    batch = one_batch(source, batch_size=3, pad_value=-1)
    assert batch["tokens"].tolist() == [[-1, -1], [1, -1], [2, 2]]
    assert batch["bulk"].tolist() == [not declines] * 3


def test_a_column_of_another_length_is_refused():
    with pytest.raises(rl.WorkerError, match="'bulk' must be an array, a list or a Ragged with 3"):
        one_batch(Sequences(bulk_error=lambda indices: {"bulk": indices[1:]}), batch_size=3)


def test_a_source_can_offer_a_stream_for_all_but_samplers():
    class Batched(Lines):
        def open_parser(self):
            def parse_batch(records, allocate):
                return {"label": [int(bytes(line[:8])) for line in records], "bulk": [2] * 4}

            return Parser(super().open_parser().parse, parse_batch=parse_batch)

    class Both(Counting):
        def as_stream(self):
            return Batched(1)

    streamed, sampled = one_batch(Both(), batch_size=4), one_batch(Both(), sampler=[9])
    assert streamed["label"].tolist() == [0, 1, 2, 3]
    assert streamed["bulk"].tolist() == [2] * 4 and sampled["label"].tolist() == [9]


def test_an_indexed_source_ends_where_its_length_says():
    assert len(list(Counting())) == 256 and Counting()[-1]["label"] == 255


def test_records_can_be_read_straight_into_a_block():
    class Direct(Lines):
        def read_shard(self, shard, block):
            for first in (0, 2):
                block.space(64)[:16] = b"%8d%8d" % (first, first + 1)
                block.commit([0, 8], [8, 16])
            block.warn("Some are left out.")
            yield

    with pytest.warns(UserWarning, match="Some are left out"):
        assert labels(rl.Loader(Direct(1), num_workers=1)) == [0, 1, 2, 3]


def damaged(self, shard, block):
    raise rl.FormatError("It is cut off.")
    yield


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"read_shard": lambda *_: (yield b"1")}, "must not yield a value"),
        ({"read_shard": lambda _, __, block: block.add(b"1")}, "has no `yield`"),
        ({"read_shard": lambda _, __, block: (yield block.commit([0], [1 << 30]))}, "outside"),
        ({"read_shard": damaged, "record_origin": lambda *_: [][0]}, r"\(shard 0\): It is cut off"),
        ({"open_parser": lambda _: bytes}, "must return a Parser"),
        ({"known_record_counts": lambda _: [50]}, "must count each shard"),
        ({"shards_at_once": lambda *_: 0}, "at least 1"),
        ({"data_fingerprint": lambda _: ("a", 1)}, "must return a str"),
    ],
)
def test_a_mistake_in_a_sharded_source_is_named(methods, message):
    source = type("Mistaken", (Lines,), methods)(2)
    with (
        pytest.raises((rl.RingloadError, TypeError, ValueError), match=message),
        rl.Loader(source, num_workers=1) as loader,
    ):
        loader.state_dict(), list(loader)


def test_a_tiny_shuffled_stream_is_not_flooded_with_read_requests():
    with rl.Loader(Lines(2), batch_size=10, shuffle=True, num_workers=1) as loader:
        assert len(labels(loader)) == 100 and rows_of(loader)["read"]["calls"] < 100
