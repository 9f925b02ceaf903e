"""What a loader does with the user's own datasets and iterables, and what it leaves alone."""

import collections
import dataclasses
import functools
import multiprocessing
import pickle
import random
import threading
import types

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import Numbered, labels
from torch.utils import data

import ringload as rl
from ringload import ops
from ringload.torch import DataLoader


@dataclasses.dataclass(slots=True)
class Record:
    x: np.ndarray


class Holder:
    def __init__(self):
        self.x = np.zeros(1)


def bump_attribute(sample):
    sample.x += 1
    return int(sample.x.sum()) if hasattr(sample.x, "sum") else sample.x


def bump_item(sample):
    sample[0] += 1
    return sample[0]


def bump_pixel(image):
    image.putpixel((0, 0), image.getpixel((0, 0)) + 1)
    return image.getpixel((0, 0))


@pytest.mark.parametrize(
    ("make", "bump"),
    [
        (lambda: Record(np.zeros(1)), bump_attribute),
        (Holder, bump_attribute),
        (lambda: types.SimpleNamespace(x=0), bump_attribute),
        (lambda: collections.OrderedDict({0: 0}), bump_item),
        (lambda: types.SimpleNamespace(x=[np.zeros(1)]), lambda sample: bump_item(sample.x)),
        (lambda: bytearray(1), bump_item),
        (lambda: Image.new("L", (1, 1)), bump_pixel),
    ],
)
def test_an_op_never_changes_the_objects_of_a_source(make, bump):
    with rl.Loader([make()], [bump], num_workers=0) as loader:
        assert [next(iter(loader)).item() for _ in range(3)] == [1, 1, 1]


@pytest.mark.parametrize("wrap", [lambda source: source, lambda source: data.Subset(source, [0])])
def test_an_op_never_changes_the_arrays_of_a_subclass(wrap):
    held = np.zeros(1)

    class Table(rl.Arrays):
        @functools.wraps(rl.Arrays.__getitem__)
        def __getitem__(self, index):
            return [held]

    with rl.Loader(wrap(Table({"unused": [7]})), [bump_item], num_workers=0) as loader:
        assert [next(iter(loader)).item() for _ in range(3)] == [1, 1, 1]


def test_a_batch_op_never_changes_what_a_collate_fn_passes_on():
    class Rows:
        held = np.zeros(1)

        def __len__(self):
            return 1

        def __getitem__(self, index):
            return self.held

    with rl.Loader(Rows(), collate_fn=list, batch_ops=[bump_item], num_workers=0) as loader:
        assert [next(iter(loader)).item() for _ in range(3)] == [1, 1, 1]


def test_an_object_that_is_more_than_data_is_not_copied(tmp_path):
    with open(tmp_path / "file", "w") as file:
        reader = Holder()
        reader.file = file
        with rl.Loader([reader], [lambda sample: sample is reader], num_workers=0) as loader:
            assert next(iter(loader)).all()


class Scaled(rl.Arrays):
    factor = 1


def test_a_subclass_of_arrays_keeps_its_attributes_when_it_is_sent_to_a_worker():
    source = Scaled({"x": [1]})
    source.factor = 5
    assert pickle.loads(pickle.dumps(source)).factor == 5


def draws():
    return ((random.random(), np.random.random(), torch.rand(1).item()) for _ in range(4))


def drawn_on(monkeypatch, rank, source, /, **options):
    monkeypatch.setenv("RANK", str(rank))
    monkeypatch.setenv("WORLD_SIZE", "2")
    with rl.Loader(source, collate_fn=list, **{"num_workers": 0, **options}) as loader:
        return [number for batch in loader for sample in batch for number in sample]


def test_an_iterable_that_shards_itself_draws_differently_on_each_rank(monkeypatch):
    first, second = (drawn_on(monkeypatch, rank, draws, world_size=1) for rank in range(2))
    assert len({*first, *second}) == 24
    assert drawn_on(monkeypatch, 1, draws, world_size=1, num_workers=2) == second
    assert drawn_on(monkeypatch, 1, draws, rank=0, world_size=1) == first


def test_a_run_from_before_ranks_drew_differently_keeps_its_draws(monkeypatch):
    expected = drawn_on(monkeypatch, 0, draws, world_size=1)
    state = rl.Loader(draws, world_size=1).state_dict() | {"position": 1}
    del state["processes"], state["own_draws"]
    monkeypatch.setenv("RANK", "1")
    for done in (1, 2):
        with rl.Loader(draws, collate_fn=list, world_size=1, num_workers=0) as loader:
            loader.load_state_dict(state)
            assert list(next(iter(loader))[0]) == expected[3 * done : 3 * done + 3]
            state = loader.state_dict()


def test_an_iterable_that_the_loader_deals_out_is_the_same_on_each_rank(monkeypatch):
    def shuffled():
        return ([number] for number in random.sample(range(20), 20))

    shares = [drawn_on(monkeypatch, rank, shuffled, steps_per_epoch=10) for rank in range(2)]
    assert sorted(shares[0] + shares[1]) == list(range(20))


def test_worker_init_fn_draws_differently_on_each_rank(monkeypatch):
    rows = [[0.0], [0.0]]

    def start(_):
        rows[:] = [[random.random()]] * 2

    options = {"worker_init_fn": start, "num_workers": 1}
    assert drawn_on(monkeypatch, 0, rows, **options) != drawn_on(monkeypatch, 1, rows, **options)


class Curriculum:
    epoch = -1

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 5

    def __getitem__(self, index):
        return self.epoch


class Lessons(data.IterableDataset):
    epoch = -1
    set_epoch = Curriculum.set_epoch

    def __iter__(self):
        return iter([self.epoch] * 5)


def seen(loader):
    (epoch,) = {int(value) for batch in loader for value in batch}
    return epoch


class Slotted:
    __slots__ = ("epoch",)
    set_epoch, __len__ = Curriculum.set_epoch, Curriculum.__len__
    __getitem__ = Curriculum.__getitem__


class Forwarding:
    def __init__(self, inner):
        self.inner = inner

    def set_epoch(self, epoch):
        self.inner.set_epoch(epoch)

    def __len__(self):
        return 5

    def __getitem__(self, index):
        return self.inner[index]


WRAPPED = {
    "bare": lambda: (part := Curriculum(), part),
    "slots": lambda: (part := Slotted(), part),
    "forwarding": lambda: (part := Curriculum(), Forwarding(part)),
    "in wrappers": lambda: (part := Curriculum(), data.Subset(data.ConcatDataset([part]), [1, 2])),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", WRAPPED)
def test_a_dataset_is_told_the_epoch_unless_the_user_is_doing_that(kind, workers):
    part, source = WRAPPED[kind]()
    for _ in range(2):
        with rl.Loader(source, batch_size=2, num_workers=workers) as loader:
            assert [seen(loader) for _ in range(3)] == [0, 1, 2]
    with rl.Loader(source, batch_size=2, num_workers=workers) as loader:
        assert seen(loader) == 0
        part.set_epoch(40)
        assert [seen(loader), seen(loader)] == [40, 40]
        part.set_epoch(41)
        loader.set_epoch(7)
        assert seen(loader) == 41
        loader.set_epoch(9)
        assert [seen(loader), seen(loader)] == [9, 10]
    part.set_epoch(30)
    with rl.Loader(source, num_workers=workers) as loader:
        assert seen(loader) == 30


def test_two_loaders_in_one_process_each_tell_their_own_epoch():
    source = Curriculum()
    first, second = (rl.Loader(source, num_workers=0) for _ in range(2))
    first.set_epoch(7)
    for expected in ((7, 0), (8, 1)):
        assert {(a.item(), b.item()) for a, b in zip(first, second, strict=True)} == {expected}
    assert vars(source).keys() == {"epoch"}


def test_an_epoch_in_shared_memory_is_the_users_alone():
    class Shared(Curriculum):
        epoch = multiprocessing.Value("i", 4)

        def set_epoch(self, epoch):
            self.epoch.value = epoch

        def __getitem__(self, index):
            return self.epoch.value

    with rl.Loader(Shared(), num_workers=2) as loader:
        assert [seen(loader), seen(loader)] == [4, 4]


def test_iterables_in_a_chain_are_told_the_epoch():
    with rl.Loader(data.ChainDataset([Lessons(), Lessons()]), num_workers=1) as loader:
        assert [seen(loader) for _ in range(3)] == [0, 1, 2]


def test_spawned_workers_and_a_resumed_loader_tell_the_epoch_too():
    with rl.Loader(Curriculum(), num_workers=0) as loader:
        seen(loader), next(iter(loader))
    with rl.Loader(Curriculum(), num_workers=1, start_method="spawn") as resumed:
        resumed.load_state_dict(loader.state_dict())
        assert [seen(resumed), seen(resumed)] == [1, 2]


def test_a_dataset_whose_length_changes_with_the_epoch_needs_a_new_loader():
    class Growing(Curriculum):
        def __len__(self):
            return 5 + max(self.epoch, 0)

    source = Growing()
    with rl.Loader(source, num_workers=1) as loader:
        assert seen(loader) == 0
        with pytest.raises(rl.WorkerError, match=r"now has 6 samples.*Make a new loader"):
            seen(loader)
    source.set_epoch(1)
    with rl.Loader(source, num_workers=1) as loader:
        assert len(list(loader)) == 6


def test_the_dataloader_leaves_a_datasets_epoch_alone():
    assert seen(DataLoader(Curriculum(), num_workers=1)) == -1


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", ["indexed", "stream", "DataLoader"])
def test_threads_that_share_an_iterator_get_each_batch_once(kind, workers):
    rows = Numbered(600, 1)
    source = (lambda: (rows[index] for index in range(600))) if kind == "stream" else rows
    loader = (DataLoader if kind == "DataLoader" else rl.Loader)(
        source, batch_size=2, num_workers=workers
    )
    batches, found = iter(loader), []
    threads = [threading.Thread(target=lambda: found.extend(labels(batches))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    loader.close()
    assert sorted(found) == list(range(600))


def follow(error, **names):
    """The source that a message says to pass."""
    return eval(str(error.value).partition("Pass ")[2].rstrip("."), {"ringload": rl, **names})


@pytest.mark.parametrize("kind", ["pandas", "Table", "RecordBatch"])
def test_a_table_inside_a_subset_is_refused_with_a_remedy_that_works(kind):
    table = pd.DataFrame({"x": [0.5, 1.5, 2.5], "label": [4, 5, 6]}, index=[9, 8, 7])
    if kind != "pandas":
        table = getattr(pytest.importorskip("pyarrow"), kind).from_pandas(table)
    with pytest.raises(TypeError, match="indexed by column") as error:
        rl.Loader(data.Subset(table, [0]))
    subset = data.Subset(follow(error, table=table), [2, 0])
    assert labels(rl.Loader(subset, num_workers=0)) == [6, 4]


def test_other_things_that_are_not_indexed_by_rows_are_refused():
    columns, samples = {"label": [4, 5]}, {"a": {"label": 4}, "b": {"label": 5}}
    for source in (columns, samples):
        with pytest.raises(TypeError, match=r"Arrays\(columns\).*sampler=list\(samples\)"):
            rl.Loader(source)
    assert labels(rl.Loader(rl.Arrays(columns), num_workers=0)) == [4, 5]
    assert labels(rl.Loader(samples, sampler=list(samples), num_workers=0)) == [4, 5]
    series = pd.Series([4, 5], index=[3, 9])
    with pytest.raises(TypeError, match=r"to_numpy\(\)"):
        rl.Loader(series)
    assert np.concatenate(list(rl.Loader(series.to_numpy(), num_workers=0))).tolist() == [4, 5]


def test_an_image_may_have_several_short_axes_of_channels():
    fields = np.random.default_rng(0).random((32, 32, 9, 2))
    assert np.array_equal(ops.RandomHorizontalFlip(1)(fields), fields[:, ::-1])


def test_a_clip_can_be_joined_as_channels_or_normalised_with_one_mean():
    clip = np.random.default_rng(0).integers(256, size=(4, 10, 12, 3), dtype=np.uint8)
    flipped = ops.RandomHorizontalFlip(1)(np.concatenate(clip, axis=-1))
    assert np.array_equal(np.split(flipped, 4, axis=-1), clip[:, :, ::-1])
    assert np.allclose(ops.Normalize(0.5, 2)(clip), (clip / 255 - 0.5) / 2, atol=1e-6)
