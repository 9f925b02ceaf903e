"""A tensor in a pinned slot gives what an ordinary tensor gives."""

import copy
import gc
import io
import pickle
import random

import numpy as np
import pytest
import torch
from support import Calls, in_ring
from torchvision import tv_tensors
from torchvision.transforms import v2

import ringload as rl
from ringload.outputs._fence import Readers
from ringload.outputs._tensor import PinnedField, watch


class Tagged(torch.Tensor):
    pass


def ordinary():
    return torch.from_numpy(np.random.default_rng(0).random((2, 3, 64, 64), np.float32))


@pytest.fixture
def loader(gpu):
    source = Calls(200, lambda i: ordinary()[i % 2].numpy())
    with rl.Loader(source, batch_size=2, output="torch", pin_memory=True, num_workers=1) as made:
        yield made


def first(loader):
    x = next(iter(loader))
    assert type(x) is not torch.Tensor and x.is_pinned()
    return x


def saved(x):
    file = io.BytesIO()
    torch.save({"x": x}, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)["x"]


def gradient(x):
    x.requires_grad_()
    (x.as_subclass(Tagged) * x).sum().backward()
    return x.grad, copy.deepcopy(x).requires_grad


def with_attribute(x):
    x.note = "kept"
    return pickle.loads(pickle.dumps(x)).note, copy.deepcopy(x).note


def through_a_loader(x):
    return next(iter(rl.Loader([x], collate_fn=list, output="torch", num_workers=1)))[0].sum()


def convolved(x):
    layer = torch.nn.Conv2d(3, 2, 3, bias=False)
    torch.nn.init.ones_(layer.weight)
    return layer(x)


# None of these results shares the pinned address, so even their types are the same.
USES = {
    "arithmetic": lambda x: (x * 2 + x[0], x.sum(), x.max(1), x.double(), x.clone(), x > 0.5),
    "factories": lambda x: (x.new_zeros(3), torch.ones_like(x), torch.stack([x, x]), x[[1, 0]]),
    "python": lambda x: (len(x), x.shape, x.dtype, x[0, 0, 0, :3].tolist(), f"{x[0, 0, 0, 0]:.2f}"),
    "repr": lambda x: (repr(x), str(x[0, 0])),
    "numpy": lambda x: (x.numpy(), np.asarray(x[1, :, 3:]), np.from_dlpack(x), np.exp(x)),
    "copies": lambda x: (copy.copy(x), copy.deepcopy(x[1]), pickle.loads(pickle.dumps(x.mT))),
    "empty": lambda x: (x[:0].numpy(), copy.deepcopy(x[:0]), x[:0].as_subclass(Tagged)),
    "other types": lambda x: (x.view(torch.uint8)[1].numpy(), copy.copy(x.view(torch.int16)[1])),
    "save": saved,
    "attributes": with_attribute,
    "autograd": gradient,
    "module": convolved,
    "subclasses": lambda x: (x + ordinary().as_subclass(Tagged), tv_tensors.Image(x) * x),
    "torchvision": lambda x: (v2.Resize(9)(x), v2.Resize(9)(tv_tensors.Image(x[0]))),
    "collation": lambda x: torch.utils.data.default_collate(list(x)),
    "sparse": lambda x: x[0, 0].to_sparse().to_dense(),
    "vmap": lambda x: torch.vmap(lambda row: row.sum() + x[0, 0, 0, 0])(x),
    "shared": lambda x: x.share_memory_().numpy(),
    "loader": through_a_loader,
}


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, torch.Tensor):
        assert found.stride() == expected.stride() and torch.equal(found, expected)
    else:
        assert np.array_equal(found, expected)


@pytest.mark.parametrize("use", USES)
def test_results_are_those_of_an_ordinary_tensor(loader, use):
    assert_same(USES[use](first(loader)), USES[use](ordinary()))


VIEWS = [
    lambda x, n: x[n % len(x) :],
    lambda x, n: x.transpose(0, n % x.ndim),
    lambda x, n: x.chunk(2, n % x.ndim)[-1],
    lambda x, n: x[..., :: 1 + n % 2],
    lambda x, n: x.unsqueeze_(0),
    lambda x, n: x.detach(),
    lambda x, n: x.add_(n),
]


def test_any_view_stays_pinned_and_its_array_shares_its_bytes(loader):
    for seed, x in enumerate(loader):
        rng, expected, kind = random.Random(seed), ordinary(), type(x)
        for view, n in [(rng.choice(VIEWS), rng.randrange(9)) for _ in range(5)]:
            x, expected = view(x, n), view(expected, n)
        array = x.numpy()
        array[...] *= 2
        assert type(x) is kind and in_ring(x) and in_ring(array) and torch.equal(x, expected * 2)
        assert not torch.from_numpy(array).is_pinned()


@pytest.mark.usefixtures("usual_depth")
def test_a_slot_is_free_without_the_garbage_collector(loader):
    gc.disable()
    try:
        for x in loader:
            x[0].numpy(), copy.copy(x), x.untyped_storage(), repr(x), x.mul_(2).split(1)
    finally:
        gc.enable()
    assert loader.stats().copied_batches == 0 and loader.stats().slots < 50


def watched():
    """The compiler cannot run on the simulated GPU, so this tensor is not from a loader."""
    x = ordinary()
    watch(x, PinnedField(range(x.data_ptr(), x.data_ptr() + x.nbytes), x.numpy(), Readers()))
    return x


def test_compiled_code_takes_it():
    def step(x):
        return (x.to(torch.float64).sort()[0] * 2).sum(0)

    whole = torch.__version__ >= "2.7"  # Before that, any subclass breaks the graph.
    compiled = torch.compile(step, backend="aot_eager", fullgraph=whole)
    changes = [
        lambda x: setattr(x, "data", ordinary() + 1),
        lambda x: x.set_(ordinary() + 2),
        lambda x: x.transpose_(2, 3),
    ]
    for change in [*changes, *[len] * 10]:  # More than the compiler would compile again.
        x, expected = watched(), ordinary()
        change(x), change(expected)
        assert_same(compiled(x), step(expected))


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.unsqueeze_(0),
        lambda x: x.transpose_(0, 1),
        lambda x: x.set_(torch.ones(3)),
        lambda x: x.mul_(2),
    ],
)
def test_compiled_code_may_change_it_in_place(change):
    def step(x):
        change(x)
        return x + x.shape[0]

    torch.compiler.reset()
    x, expected = watched(), ordinary()
    assert torch.equal(torch.compile(step, backend="aot_eager")(x), step(expected))
    assert torch.equal(x, expected)
