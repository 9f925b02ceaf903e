"""NumPy, torch and JAX outputs, and ops on the device. JAX runs apart, since its threads last."""

import ml_dtypes
import numpy as np
import pytest
import torch
from support import output_of, photo

import ringload as rl
from ringload import ops

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGES = [{"image": photo(20, 10, seed), "label": seed} for seed in range(4)]


def first(steps=(), source=IMAGES, **options):
    return next(iter(rl.Loader(source, steps, batch_size=4, num_workers=0, **options)))["image"]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("split", [0, 1, 2])
def test_device_ops_equal_the_ops_in_workers(dtype, split):
    steps = [ops.ToCHW(), ops.Normalize(MEAN, STD, dtype=dtype)]
    expected = first(steps)
    assert expected.dtype == getattr(ml_dtypes, dtype, dtype)
    options = {"steps": steps[:split], "device_ops": steps[split:]}
    assert np.array_equal(first(**options), expected)
    tensor = first(**options, output="torch", device="cpu")
    assert tensor.dtype == getattr(torch, dtype)
    assert np.array_equal(tensor.float().numpy(), expected.astype(np.float32))


def test_to_chw_on_the_device_gives_channels_last():
    image = first(output="torch", device_ops=[ops.Normalize(MEAN, STD), ops.ToCHW()])
    assert image.shape == (4, 3, 10, 20) and image.is_contiguous(memory_format=torch.channels_last)


def test_device_ops_refuse_what_they_cannot_do():
    with pytest.raises(TypeError, match="Resize cannot be a device op"):
        first(device_ops=[ops.Resize(4)])
    with pytest.raises(ValueError, match="which axis"):
        first([ops.Resize((3, 3))], device_ops=[ops.Normalize(MEAN, STD)])
    with pytest.raises(ValueError, match='Add output="torch"'):
        first(device="cuda")


def test_torch_gets_bfloat16_without_ml_dtypes(tmp_path):
    code = """
        import sys; sys.modules["ml_dtypes"] = None
        import numpy as np, ringload as rl
        source, steps = [np.full((2, 2), 255, np.uint8)], [rl.ops.Normalize(0, 2, dtype="bfloat16")]
        print(next(iter(rl.Loader(source, steps, output="torch")))[0, 0, 0])
        try:
            next(iter(rl.Loader(source, steps)))
        except ImportError as error:
            print(error)
    """
    printed = output_of(tmp_path, code)
    assert (
        "0.5000, dtype=torch.bfloat16" in printed and 'pip install "ringload[bfloat16]"' in printed
    )


def test_jax_batches_stay_correct_and_can_be_sharded(tmp_path):
    code = """
        import jax, numpy as np, pytest, ringload as rl
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        from ringload import ops
        from support import Numbered, intact, labels, photo

        rl.Loader(Numbered(1), output="jax", device="cpu:1")
        assert not jax._src.xla_bridge.backends_are_initialized()  # That would start CUDA.
        with rl.Loader(Numbered(1200), batch_size=4, output="jax", num_workers=2) as loader:
            kept = [{name: x[:2] for name, x in batch.items()} for batch in loader]
            means = [jax.jit(jax.numpy.max)(batch["x"]) for batch in loader]
            whole = list(loader)
        assert all(map(intact, kept + whole)) and isinstance(whole[0]["x"], jax.Array)
        assert labels(whole) == list(range(1200)) and np.array_equal(means, range(3, 1200, 4))

        def first(source, steps=(), **options):
            return next(iter(rl.Loader(source, steps, output="jax", num_workers=0, **options)))

        assert first(Numbered(1), device="cpu:1")["x"].devices() == {jax.devices()[1]}
        sharding = NamedSharding(Mesh(np.array(jax.devices()), ["data"]), PartitionSpec("data"))
        batch = first(Numbered(8), batch_size=8, device=sharding)
        assert intact(batch) and [len(s.data) for s in batch["x"].addressable_shards] == [4, 4]
        with pytest.raises(rl.RingloadError, match="drop_last"):
            first(Numbered(3), batch_size=8, device=sharding)
        with pytest.raises(rl.RingloadError, match="beyond 32 bits"):
            first([2**40])
        with pytest.raises(rl.RingloadError, match="no device 'cpu:9'"):
            first([1], device="cpu:9")
        for dtype in ("float16", "bfloat16"):
            steps = [ops.Normalize((0.1, 0.2, 0.3), 0.5, dtype=dtype), ops.ToCHW()]
            early, late = first([photo(8, 6)], steps), first([photo(8, 6)], device_ops=steps)
            assert early.dtype == late.dtype == dtype and abs(early - late).max() < 0.02
        print("done")
    """
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    assert output_of(tmp_path, code, **flags) == "done\n"
