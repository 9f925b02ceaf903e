"""`ringload.torch.DataLoader` against PyTorch's."""

import collections
import dataclasses
import inspect
import itertools
import json
import multiprocessing
import os
import pickle
import random
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from support import Calls, in_ring, workers
from torch.utils import data
from torchvision import tv_tensors

from ringload.torch import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Box:
    content: object


def alike(a, b):
    if type(a) is not type(b):
        return False
    if isinstance(a, torch.Tensor):
        described = [(t.dtype, t.layout, t.requires_grad, vars(t)) for t in (a, b)]
        return described[0] == described[1] and torch.equal(a.to_dense(), b.to_dense())
    if isinstance(a, np.ndarray):
        return a.dtype == b.dtype and np.array_equal(a, b)
    if isinstance(a, dict):
        return list(a) == list(b) and all(alike(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(alike, a, b))
    return alike(a.content, b.content) if isinstance(a, Box) else a == b


def random_maker(rng, depth=2):
    """A function from an index to a sample of some random structure."""
    if depth and rng.random() < 0.6:
        parts = [random_maker(rng, depth - 1) for _ in range(2)]
        build = rng.choice(
            [
                tuple,
                list,
                Pair._make,
                lambda v: dict(enumerate(v)),
                lambda v: collections.OrderedDict(a=v[0], b=v[1]),
            ]
        )
        return lambda i: build([part(i) for part in parts])
    shape = rng.choice([(), (0,), (3,), (2, 700), (20_000,)])
    dtype = rng.choice([torch.float32, torch.uint8, torch.bfloat16, torch.bool, torch.complex64])
    return rng.choice(
        [
            int,
            float,
            bool,
            str,
            np.float32,
            np.int16,
            lambda i: b"%d" % i,
            lambda i: i if i % 2 else i + 0.5,
            lambda i: torch.full(shape, i).to(dtype),
            lambda i: (torch.arange(2400.0).reshape(40, 60) + i).T,
            lambda i: np.full(shape, i, np.float16),
            lambda i: np.full((*shape, 2), i)[..., 0],
            lambda i: tv_tensors.Image(torch.full((3, 2, 2), i)),
        ]
    )


class Batched(Calls):
    def __getitems__(self, indices):
        return [self.function(index + 1) for index in indices]


class Strided(data.IterableDataset):
    def __init__(self, size, function):
        self.size, self.function, self.start = size, function, 0

    def __iter__(self):
        info = data.get_worker_info()
        return map(self.function, range(self.start, self.size, info.num_workers if info else 1))


def start_at_own_number(number):
    data.get_worker_info().dataset.start = number


def random_arguments(seed):
    rng = random.Random(seed)
    size, kind = rng.randint(1, 14), rng.choice([Calls, Calls, Batched, Strided])
    dataset, generator = kind(size, random_maker(rng)), torch.Generator().manual_seed(seed)
    options = {"num_workers": rng.choice([0, 2, 3]), "batch_size": rng.choice([None, 1, 3, 4])}
    options["drop_last"] = bool(options["batch_size"]) and rng.random() < 0.3
    options["persistent_workers"] = options["num_workers"] > 0 and rng.random() < 0.5
    options["generator"] = rng.choice([None, generator])
    options["collate_fn"] = rng.choice([None, None, None, Box, lambda batch: batch])
    if kind is Strided:
        return dataset, options | {"worker_init_fn": start_at_own_number}
    if rng.random() < 0.2:
        dataset = data.Subset(dataset, rng.sample(range(size), size))
    batches = {"batch_sampler": [[0], [size - 1, 0]], "batch_size": 1, "drop_last": False}
    return dataset, options | rng.choice(
        [
            {},
            {"shuffle": True},
            {"shuffle": True},
            {"sampler": data.WeightedRandomSampler([1] * size, 7, generator=generator)},
            {"sampler": data.DistributedSampler(dataset, 2, 1)},
            batches,
        ]
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("RINGLOAD_CASES", 70))))
@pytest.mark.slow
def test_random_datasets_and_arguments_give_pytorchs_batches(seed):
    runs = []
    for cls in (data.DataLoader, DataLoader):
        dataset, options = random_arguments(seed)
        torch.manual_seed(seed)
        loader = cls(dataset, **options)
        length = None if isinstance(dataset, Strided) else len(loader)
        runs.append([length, list(loader), list(loader), torch.rand(1)])
        del loader
    assert alike(*runs)


def test_the_signature_is_pytorchs():
    def described(cls):
        return [(p.name, p.kind, p.default) for p in inspect.signature(cls).parameters.values()]

    stock = described(data.DataLoader)
    assert described(DataLoader)[: len(stock)] == stock
    assert described(DataLoader)[-1][0] == "native" and not DataLoader([], in_order=False).in_order


def test_unusual_batches_arrive_whole():
    def collate(_):
        boxes = tv_tensors.BoundingBoxes([[0, 1, 2, 3]], format="XYXY", canvas_size=(9, 9))
        sparse, leaf = torch.eye(3).to_sparse(), torch.ones(2, requires_grad=True)
        return [boxes, sparse, leaf, np.array(["a"]), np.ones(30_000), None, torch.ones(30_000)]

    (batch,) = DataLoader([0], collate_fn=collate, num_workers=1)
    assert alike(batch, collate(None)) and in_ring(batch[4]) and in_ring(batch[6])
    (batch,) = DataLoader([0], collate_fn=lambda _: lambda: "does not pickle")
    assert batch() == "does not pickle"


def draw(_):
    return torch.rand(1).item(), np.random.random(), random.random()


@pytest.mark.parametrize(("kind", "count"), [(Calls, 0), (Strided, 0), (Strided, 2)])
def test_draws_are_pytorchs_own_where_the_docs_say_so(kind, count):
    runs = []
    for cls in (data.DataLoader, DataLoader):
        torch.manual_seed(0), np.random.seed(0), random.seed(0)
        loader = cls(kind(6, draw), batch_size=2, num_workers=count)
        runs.append([list(loader), list(loader)])
    assert alike(*runs)


@pytest.mark.parametrize("persistent", [False, True])
def test_draws_follow_torchs_seed_and_differ_between_epochs(persistent):
    def run(seed, count):
        torch.manual_seed(seed)
        loader = DataLoader(Calls(6, draw), 2, num_workers=count, persistent_workers=persistent)
        return [list(loader), list(loader)]

    first = run(0, 1)
    assert alike(first, run(0, 3)) and not alike(first, run(1, 1)) and not alike(*first)


@pytest.mark.parametrize("persistent", [False, True])
def test_changes_between_epochs_are_seen_unless_workers_persist(persistent):
    dataset = [1, 1]
    loader = DataLoader(dataset, 2, num_workers=1, persistent_workers=persistent)
    assert sum(loader).sum() == 2 and len(multiprocessing.active_children()) == persistent
    dataset[0] = 5
    assert sum(loader).sum() == (2 if persistent else 6)


def test_two_iterators_at_once():
    loader = DataLoader(range(6), 2, num_workers=2)
    assert [(a.tolist(), b.tolist()) for a, b in zip(loader, loader, strict=True)] == [
        ([n, n + 1], [n, n + 1]) for n in (0, 2, 4)
    ]


@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.parametrize("kind", [Calls, Strided])
def test_the_original_exception_type_is_raised(kind, count):
    class Local(KeyError):
        pass

    def fail(index):
        raise Local(index, lambda: "does not pickle")

    with pytest.raises(Local):
        list(DataLoader(kind(3, fail), num_workers=count))


def test_iteration_goes_on_after_an_exception_and_a_timeout_is_a_runtime_error():
    batches = iter(DataLoader(Calls(3, lambda i: 2 // i), num_workers=1))
    with pytest.raises(ZeroDivisionError, match="Sample 0"):
        next(batches)
    assert [int(batch) for batch in batches] == [2, 1]
    with pytest.raises(RuntimeError, match=r"DataLoader timed out after 0\.3 seconds"):
        list(DataLoader(Calls(1, lambda _: time.sleep(99)), num_workers=1, timeout=0.3))


@pytest.mark.parametrize("count", [0, 1])
def test_an_exception_in_a_sampler_ends_the_epoch(count):
    failing = Strided(3, lambda index: 1 // (1 - index))
    batches = iter(DataLoader(range(3), sampler=failing, num_workers=count))
    assert next(batches) == 1
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert list(batches) == []


def test_prefetch_factor_bounds_how_far_the_sampler_is_read():
    read = []
    sampler = (read.append(index) or index for index in range(99))
    batches = iter(DataLoader(range(99), sampler=sampler, num_workers=2, prefetch_factor=3))
    next(batches), next(batches)
    assert len(read) == 8


def test_it_does_not_shard_by_itself(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert len(list(DataLoader(range(6), num_workers=1))) == 6


def test_it_pickles_and_spawns():
    loader = DataLoader(range(4), 4, num_workers=1, multiprocessing_context="spawn")
    assert alike(list(pickle.loads(pickle.dumps(DataLoader(range(4), 4)))), list(loader))


@pytest.mark.parametrize("kind", [Calls, Strided])
def test_a_killed_worker_changes_nothing(kind):
    def run(kill):
        torch.manual_seed(0)
        batches = iter(DataLoader(kind(200, draw), 2, num_workers=2))
        first = next(batches)
        if kill:
            workers()[0].kill()
            time.sleep(1.1)  # Or the other might finish before anyone looks.
        return [first, *batches]

    with pytest.warns(RuntimeWarning, match="take over"):
        assert alike(run(True), run(False))


@pytest.mark.parametrize("done", [1, 3, 4, 5])
@pytest.mark.parametrize(("kind", "count"), [(Calls, 0), (Calls, 2), (Strided, 0), (Strided, 2)])
def test_resume(kind, count, done):
    def make():
        dataset = kind(8, (lambda i: (i, draw(i))) if count else int)
        order = {"shuffle": True, "generator": torch.Generator().manual_seed(3)}
        return DataLoader(dataset, 2, num_workers=count, **(order if kind is Calls else {}))

    original, resumed = make(), make()
    batches = itertools.chain.from_iterable([original] * 4)
    list(itertools.islice(batches, done))
    resumed.load_state_dict(json.loads(json.dumps(original.state_dict())))
    steps = 6 if kind is Calls or not count else -done % 4
    expected = list(itertools.islice(batches, steps))
    assert alike(
        list(itertools.islice(itertools.chain.from_iterable([resumed] * 4), steps)), expected
    )
    assert resumed.stats().to_dict()["batches"] == steps


def shuffled_nine():
    return DataLoader(range(9), 2, True, num_workers=1, generator=torch.Generator().manual_seed(0))


def test_a_state_of_version_1_still_loads():
    """The file is never written again: it stands for users' checkpoints."""
    saved = json.loads((Path(__file__).parents[1] / "fixtures" / "dataloader_v1.json").read_text())
    loader = shuffled_nine()
    loader.load_state_dict(saved["state"])
    assert torch.cat([*loader, *loader]).tolist() == saved["rows"]


class Shuffling(data.IterableDataset):
    def __iter__(self):
        return iter(random.sample(range(40), 40))


@pytest.mark.parametrize("persistent", [False, True])
def test_a_peek_does_not_disturb_an_iterables_epoch(persistent):
    loader, found = DataLoader(Shuffling(), 2, num_workers=1, persistent_workers=persistent), []
    for batch in loader:
        found += batch.tolist()
        if len(found) == 20:
            next(iter(loader))
    assert sorted(found) == list(range(40))


def test_close_keeps_the_place_and_the_stats():
    loader = shuffled_nine()
    next(iter(loader))
    state = loader.state_dict()
    loader.close()
    assert loader.state_dict() == state and loader.stats().to_dict()["batches"] == 1
    assert len(list(loader)) == 5


class Unsized:
    def __getitems__(self, keys):
        return keys

    __getitem__ = None


@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        (
            data.Subset(data.TensorDataset(torch.arange(9)), [8, 2, 5]),
            {"batch_size": None, "sampler": [[0, 2], [1]]},
        ),
        (data.Subset({"a": 1, "b": 2}, ["b", "a"]), {}),
        (Unsized(), {"sampler": [3, 4]}),
    ],
)
def test_unusual_datasets(dataset, options):
    loader = DataLoader(dataset, num_workers=1, **options)
    assert alike(list(loader), list(data.DataLoader(dataset, **options))) and loader.state_dict()


def test_a_state_is_for_the_dataset_as_it_was_in_that_epoch():
    loader = DataLoader(dataset := [0, 1])
    list(loader), loader.state_dict(), dataset.append(2), next(iter(loader))
    resumed = DataLoader([0, 1, 2])
    resumed.load_state_dict(loader.state_dict())
    assert torch.cat(list(resumed)).tolist() == [1, 2]
