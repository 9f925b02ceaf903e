"""Corners in which `ringload.torch.DataLoader` does just what PyTorch's does."""

import itertools
import json
import typing
import warnings

import pytest
import torch
from support import Calls, output_of
from torch.utils import data
from torch.utils.data.datapipes.iter import IterableWrapper

import ringload as rl
from ringload.torch import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class Items(data.IterableDataset):
    def __init__(self, size, function=int):
        self.size, self.function = size, function

    def __len__(self):
        return self.size

    def __iter__(self):
        return map(self.function, range(self.size))


def on_both(run):
    found = []
    for cls in (data.DataLoader, DataLoader):
        torch.manual_seed(0)
        found.append(run(cls))
    assert found[0] == found[1]
    return found[1]


def test_the_class_is_generic():
    class Numbers(DataLoader[int]):
        pass

    assert typing.get_args(DataLoader[int]) == (int,) and len(Numbers(range(3))) == 3


def test_the_seed_of_a_batch_fits_an_int64():
    seeds = Calls(40, lambda _: torch.tensor(torch.initial_seed()))
    for loader in (DataLoader(seeds, num_workers=1), rl.Loader(seeds, num_workers=1)):
        assert len({int(seed[0]) for seed in loader}) == 40


@pytest.mark.parametrize("batch_size", [None, 4])
def test_workers_that_repeat_an_iterable_are_reported(batch_size):
    for workers, expected in ((1, False), (2, True)):
        loader = DataLoader(Items(5), batch_size, num_workers=workers)
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            len(loader), list(loader)
        assert any("get_worker_info" in str(each.message) for each in warned) == expected


@pytest.mark.parametrize("workers", [0, 2])
def test_stats_count_an_iterables_samples(workers):
    loader = DataLoader(Items(10), 4, num_workers=workers)
    batches = len([batch for batch in loader])  # noqa: C416  `list` would ask for the length.
    assert (loader.stats().samples, loader.stats().batches) == (10 * max(workers, 1), batches)


def pipe():
    return IterableWrapper(range(20)).shuffle().sharding_filter()


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (3, True)])
def test_a_pipe_is_shuffled_and_sharded_as_in_pytorch(workers, persistent):
    def run(cls):
        loader = cls(pipe(), 3, num_workers=workers, persistent_workers=persistent)
        return [torch.cat([*iter(loader)]).tolist() for _ in range(3)], torch.rand(1).item()

    epochs, _ = on_both(run)
    assert sorted(epochs[1]) == list(range(20)) and epochs[0] != epochs[1]


def test_a_pipe_resumes():
    original, resumed = (DataLoader(pipe(), 2, num_workers=2) for _ in range(2))
    batches = iter(original)
    list(itertools.islice(batches, 3))
    resumed.load_state_dict(json.loads(json.dumps(original.state_dict())))
    assert torch.cat([*resumed]).tolist() == torch.cat([*batches]).tolist()


def test_ranks_share_a_pipe(tmp_path):
    code = """
        import os, sys, torch
        from torch.utils.data.datapipes.iter import IterableWrapper
        from ringload.torch import DataLoader
        rank = int(os.fork() == 0)
        torch.distributed.init_process_group("gloo", sys.argv[1], world_size=2, rank=rank)
        torch.manual_seed(rank)
        for workers in (0, 2):
            pipe = IterableWrapper(range(20)).shuffle().sharding_filter()
            items = [f"{item}\\n" for item in DataLoader(pipe, None, num_workers=workers)]
            os.write(1, "".join(items).encode())
        torch.distributed.barrier()
        os._exit(0 if rank else os.wait()[1])
    """
    found = output_of(tmp_path, code, f"file://{tmp_path}/store", GLOO_SOCKET_IFNAME="lo").split()
    assert sorted(map(int, found)) == sorted([*range(20)] * 2)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("batch_size", [None, 2])
def test_an_exception_in_an_iterable_costs_only_its_batch(workers, batch_size):
    def run(cls):
        batches = iter(cls(Items(7, lambda n: 6 // (n - 3)), batch_size, num_workers=workers))
        found = []
        while True:
            try:
                found.append(str(next(batches)))
            except ZeroDivisionError:
                found.append("error")
            except StopIteration:
                return found

    assert on_both(run)[-1] != "error"


@pytest.mark.parametrize("workers", [0, 1])
def test_an_empty_batch_goes_to_the_collate_fn(workers):
    options = {"batch_sampler": [[1], [], [0, 2]], "num_workers": workers}
    found = on_both(lambda cls: list(cls([4, 5, 6], collate_fn=list, **options)))
    assert found == list(rl.Loader([4, 5, 6], collate_fn=list, **options)) == [[5], [], [4, 6]]
    with pytest.raises(IndexError, match="An empty batch failed"):
        list(DataLoader([4, 5, 6], **options))


def test_strides_survive():
    def collate(images):
        return torch.stack(images).contiguous(memory_format=torch.channels_last)

    def image(number):
        return torch.arange(30_000.0).reshape(3, 100, 100) + number

    def run(cls):
        loaders = (cls(kind(2, image), 2, collate_fn=collate, num_workers=1) for kind in kinds)
        return [(batch.stride(), batch.tolist()) for (batch,) in loaders]

    kinds = Calls, Items
    assert on_both(run)[0][0] == (30_000, 1, 300, 3)


DTYPES = sorted(
    {
        dtype
        for dtype in vars(torch).values()
        if isinstance(dtype, torch.dtype) and not str(dtype).startswith("torch.q")
    },
    key=str,
)


def of_every_type(size):
    bits = torch.arange(16 * size, dtype=torch.int64).remainder(2).to(torch.uint8)
    return {str(dtype): bits[: size * dtype.itemsize].clone().view(dtype) for dtype in DTYPES}


def described(tensors):
    return {name: (t.dtype, t.view(torch.uint8).flatten().tolist()) for name, t in tensors.items()}


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("size", [4, 5000])
def test_every_dtype_survives(size):
    sample = of_every_type(size)
    loaders = [
        DataLoader([sample], None, num_workers=1),
        DataLoader(Items(1, lambda _: sample), None, num_workers=1),
        rl.Loader([sample], output="torch", num_workers=1),
        rl.Loader([sample], [rl.ops.Cache(1 << 30)], output="torch", pad_value=0, num_workers=1),
        rl.Loader(lambda: iter([sample]), output="torch", num_workers=1),
        rl.Loader(rl.Arrays({name: t[None] for name, t in sample.items()}), output="torch"),
    ]
    for loader in loaders:
        assert described(next(iter(loader))) == described(sample)
        loader.close()


@pytest.mark.filterwarnings("ignore:.*(quantize|TypedStorage)")
def test_tensors_that_are_more_than_their_memory_survive():
    values = torch.tensor([1 + 2j, 3 - 1j])
    quantized = torch.quantize_per_tensor(torch.tensor([0.5, 1.0]), 0.5, 1, torch.qint8)
    sample = [values.conj(), values.conj().imag, quantized]
    for source in ([sample], Items(1, lambda _: sample)):
        (batch,) = DataLoader(source, None, num_workers=1)
        assert all(map(torch.equal, batch, sample))


def test_numpy_output_has_the_types_of_ml_dtypes_and_refuses_others():
    (batch,) = rl.Loader([torch.ones(2).to(torch.float8_e5m2)], num_workers=0)
    assert (batch.dtype.name, batch.tolist()) == ("float8_e5m2", [[1, 1]])
    with (
        rl.Loader([torch.zeros(2, dtype=torch.int32).view(torch.complex32)]) as loader,
        pytest.raises(TypeError, match='output="torch"'),
    ):
        list(loader)


def test_a_type_that_numpy_lacks_gets_a_remedy_that_works():
    rows = [torch.tensor([1 + 2j, 3j]).to(torch.complex32)] * 2
    with (
        rl.Loader(rows, batch_size=2, num_workers=0) as loader,
        pytest.raises(TypeError, match=r'no type for complex32\. Pass output="torch"'),
    ):
        next(iter(loader))
    with rl.Loader(rows, batch_size=2, num_workers=0, output="torch") as loader:
        assert next(iter(loader)).to(torch.complex64).tolist() == [[1 + 2j, 3j]] * 2
