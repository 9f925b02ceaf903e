"""Accelerate, on one rank and on several."""

import subprocess
import sys

import pytest
from support import Calls, in_ring, output_of
from trainers import Logged, flat, on_ranks

import ringload as rl

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(120)]

SIZE = 19
KINDS = ["own", "sampler", "batch_sampler", "DataLoader"]


def make(kind, source, shuffle, world_size=1):
    from torch.utils import data

    from ringload.torch import DataLoader

    if kind == "DataLoader":
        return DataLoader(source, 4, shuffle, num_workers=1)
    options = {"output": "torch", "num_workers": 1}
    if kind == "own":
        return rl.Loader(source, batch_size=4, shuffle=shuffle, **options)
    sampler = (data.RandomSampler if shuffle else data.SequentialSampler)(source)
    if kind == "sampler":
        return rl.Loader(source, batch_size=4, sampler=sampler, world_size=world_size, **options)
    batches = data.BatchSampler(sampler, 4, False)
    return rl.Loader(source, batch_sampler=batches, world_size=world_size, **options)


def train(accelerator, kind, folder, resume):
    """Three epochs, with a checkpoint after the first batch of the second."""
    import torch

    from ringload.huggingface import prepare

    accelerator.free_memory()
    torch.manual_seed(accelerator.process_index + 10 * resume)
    source = Logged(SIZE, folder / f"{kind}-{resume}-{accelerator.process_index}.log")
    loader = prepare(accelerator, make(kind, source, True, accelerator.num_processes))
    model = torch.nn.Linear(1, 1)
    model, optimizer, kept = accelerator.prepare(model, torch.optim.SGD(model.parameters()), loader)
    assert kept is loader
    if resume:
        accelerator.load_state(folder / kind)
    seen, own = [], []
    for epoch in range(loader.state_dict()["epoch"], 3):
        loader.set_epoch(epoch)
        seen.append([])
        for step, batch in enumerate(loader):
            assert in_ring(batch["x"])
            with accelerator.accumulate(model):
                accelerator.backward(model(batch["x"][:, :1]).sum())
                optimizer.step()
                optimizer.zero_grad()
            seen[-1].append(accelerator.gather_for_metrics(batch["labels"]).tolist())
            own += batch["labels"].tolist()
            if not resume:
                assert accelerator.sync_gradients == (step % 2 == 1 or step == len(loader) - 1)
            if (epoch, step, resume) == (1, 0, False):
                accelerator.save_state(folder / kind)
    assert loader.stats().batches == len(flat(seen)) and len(loader) == len(seen[-1])
    loader.close()
    accelerator.wait_for_everyone()
    assert source.reads()[: len(own)] == own
    return seen


def check(accelerator, kind, folder):
    from ringload.huggingface import prepare

    whole = train(accelerator, kind, folder, resume=False)
    assert all(sorted(flat(epoch)) == list(range(SIZE)) for epoch in whole)
    assert whole[0] != whole[1] != whole[2]
    rest = train(accelerator, kind, folder, resume=True)
    assert rest == [whole[1][1:], whole[2]]

    for size in (1, 4, 13, 17, 24):
        loader = prepare(accelerator, make(kind, Logged(size), False, accelerator.num_processes))
        gathered, marked = [], []
        for batch in loader:
            gathered += accelerator.gather_for_metrics(batch["labels"]).tolist()
            marked += accelerator.gather(batch["labels"].new_tensor(loader.indices)).tolist()
        loader.close()
        assert gathered == list(range(size))
        assert marked == gathered + [-1] * (len(marked) - size)


@pytest.fixture
def accelerator():
    from accelerate import Accelerator, state

    yield Accelerator(cpu=True, gradient_accumulation_steps=2)
    state.AcceleratorState._reset_state(True)
    state.GradientState._reset_state()


@pytest.mark.parametrize("kind", KINDS)
def test_trains_resumes_and_evaluates(accelerator, kind, tmp_path):
    check(accelerator, kind, tmp_path)


def check_every_kind(folder):
    from accelerate import Accelerator
    from torch.utils import data

    from ringload.huggingface import prepare
    from ringload.torch import DataLoader

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    for kind in KINDS:
        check(accelerator, kind, folder)
    loader = prepare(accelerator, rl.Loader(Sized(), batch_size=4, output="torch", num_workers=1))
    with pytest.warns(UserWarning, match="cannot drop the rows"):
        rows = flat(accelerator.gather_for_metrics(batch).tolist() for batch in loader)
    assert set(rows) == set(range(SIZE))
    with pytest.raises(ValueError, match="cannot share an IterableDataset"):
        prepare(accelerator, DataLoader(data.ChainDataset([])))
    return accelerator.num_processes


class Sized:
    def __len__(self):
        return SIZE

    def __iter__(self):
        return iter(range(SIZE))


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_see_every_sample_once_and_gather_in_order(ranks, tmp_path):
    assert on_ranks(ranks, tmp_path, __name__, "check_every_kind") == [ranks] * ranks


def filtered_run(folder):
    """It saves after three batches, or goes on from there if that has been done."""
    from accelerate import Accelerator

    from ringload.huggingface import prepare

    accelerator, checkpoint = Accelerator(cpu=True), folder.parent / "checkpoint"
    steps = [rl.ops.Filter(lambda label: label % 3)]
    options = {"batch_size": 4, "shuffle": True, "steps_per_epoch": 9, "num_workers": 1}
    loader = prepare(accelerator, rl.Loader(range(900), steps, **options))
    if resumes := checkpoint.exists():
        accelerator.load_state(checkpoint)
    accelerator.wait_for_everyone()
    found = []
    for step, batch in enumerate(loader, 1):
        found.append(batch.tolist())
        if step == 3 and not resumes:
            accelerator.save_state(checkpoint)
    return found


def test_a_checkpoint_has_every_ranks_place_in_a_filtered_stream(tmp_path):
    def job(name, ranks):
        (tmp_path / name).mkdir()
        return on_ranks(ranks, tmp_path / name, __name__, "filtered_run")

    first = job("first", 2)
    assert job("same", 2) == [batches[3:] for batches in first]
    found = flat(flat([batches[:3] for batches in first] + job("more", 3)))
    assert len(set(found)) == len(found) == 4 * (2 * 3 + 3 * 6)


def test_stream_of_unknown_length_marks_its_end_and_resumes(accelerator):
    from ringload.huggingface import prepare

    def numbers():
        yield from range(10)

    first, second = (
        prepare(accelerator, rl.Loader(numbers, batch_size=4, output="torch", num_workers=1))
        for _ in range(2)
    )
    notes = [(accelerator.gradient_state.end_of_dataloader, first.state_dict()) for _ in first]
    assert [end for end, _ in notes] == [False, False, True]
    second.load_state_dict(notes[0][1])
    assert [batch.tolist() for batch in second] == [[4, 5, 6, 7], [8, 9]]
    first.close(), second.close()


@pytest.mark.parametrize("workers", [0, 1])
def test_dataloader_of_an_iterable_resumes(accelerator, workers):
    import torch

    from ringload.huggingface import prepare
    from ringload.torch import DataLoader

    class Numbers(Sized, torch.utils.data.IterableDataset):
        pass

    first, second = (
        prepare(accelerator, DataLoader(Numbers(), 8, num_workers=workers)) for _ in "ab"
    )
    notes = [
        (accelerator.gather_for_metrics(batch).tolist(), first.state_dict()) for batch in first
    ]
    assert flat(rows for rows, _ in notes) == list(range(SIZE)) and len(first) == 3
    second.load_state_dict(notes[0][1])
    assert flat(batch.tolist() for batch in second) == list(range(8, SIZE))
    first.close(), second.close()


def test_batch_before_a_bad_sample_is_delivered(accelerator):
    from ringload.huggingface import prepare

    source = Calls(4, lambda index: 1 // (2 - index))
    batches = iter(prepare(accelerator, rl.Loader(source, batch_size=2, num_workers=0)))
    assert next(batches).tolist() == [0, 1]
    with pytest.raises(rl.SampleError):
        next(batches)
    assert not accelerator.gradient_state.in_dataloader
    accelerator.free_memory()


def test_an_evaluation_within_an_epoch_does_not_end_it(accelerator):
    from ringload.huggingface import prepare

    loader, seen = prepare(accelerator, rl.Loader(range(4), num_workers=0)), []
    for batch in loader:
        seen.append((batch.item(), loader.indices.item(), loader.end_of_dataloader))
        assert len(list(loader)) == 4
    assert seen == [(row, row, row == 3) for row in range(4)]
    loader.close()


def test_layers_are_timed_on_a_prepared_loader(accelerator):
    import torch

    from ringload.huggingface import prepare
    from ringload.torch import time_layers

    loader, model = prepare(accelerator, rl.Loader(range(4), num_workers=0)), torch.nn.Identity()
    with time_layers(model, loader):
        list(map(model, loader))
    assert "Identity forward" in str(loader.stats().to_dict())
    loader.close()


def test_what_cannot_work_is_refused(accelerator):
    import torch

    from ringload.huggingface import prepare

    with pytest.raises(TypeError, match=r"accelerator\.prepare"):
        prepare(accelerator, torch.utils.data.DataLoader(range(4)))
    with pytest.raises(rl.RingloadError, match="load_state has already"):
        accelerator.skip_first_batches(prepare(accelerator, rl.Loader(range(4))), 1)
    with rl.Loader(range(4), num_workers=0) as used:
        next(iter(used))
        with pytest.raises(rl.RingloadError, match="before its first batch"):
            prepare(accelerator, used)
    accelerator.dataloader_config.split_batches = True
    with pytest.raises(ValueError, match="split_batches"):
        prepare(accelerator, rl.Loader(range(4)))


def test_importing_ringload_imports_no_framework():
    code = "import ringload, sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "jax", "keras", "lightning", "accelerate", "transformers"} & set(modules)


def test_a_prepared_loader_calls_its_subclass(tmp_path):
    code = """
        import ringload as rl
        from accelerate import Accelerator
        from ringload.huggingface import prepare

        class Curriculum(rl.Loader):
            def set_epoch(self, epoch):
                print("epoch", epoch)
                super().set_epoch(epoch)

            def __len__(self):
                return 2

        loader = prepare(Accelerator(cpu=True), Curriculum(range(16), batch_size=2))
        loader.set_epoch(3)
        print(len(loader))
    """
    assert output_of(tmp_path, code).split() == ["epoch", "3", "2"]
