"""Keras 3 and a plain JAX loop need no adapter. Each runs in a process of its own."""

import re
from pathlib import Path

import pytest
from support import output_of

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(120)]

KERAS = """
    import sys
    import keras, numpy as np
    import ringload as rl
    from trainers import Logged

    # Sample i counts 2**i, so a total of all ones means each once.
    class Totals(keras.metrics.Metric):
        def __init__(self):
            super().__init__(name="counts")
            self.counts = self.add_variable((22,), "zeros")

        def update_state(self, labels, outputs, sample_weight=None):
            rows = keras.ops.one_hot(keras.ops.cast(keras.ops.ravel(labels), "int32"), 22)
            self.counts.assign_add(keras.ops.sum(rows, 0))

        def result(self):
            return keras.ops.sum(self.counts * 2.0 ** np.arange(22, dtype="float32"))

    def compiled():
        model = keras.Sequential([keras.Input((20_000,)), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.0), "mse", metrics=[Totals()])
        return model

    def check(history, epochs):
        assert history.history["counts"] == [2**22 - 1] * epochs, history.history
        assert history.history["val_counts"] == [2**14 - 1] * epochs, history.history

    for initial_epoch in (0, 2):
        model = compiled()
        train = rl.Loader(Logged(22), batch_size=4, shuffle=True, num_workers=1)
        validation = rl.Loader(Logged(14), batch_size=4, num_workers=1)
        with train, validation:
            exec(sys.argv[1])
            check(history, 4 - initial_epoch)
            assert train.state_dict()["epoch"] == 3

    if keras.backend.backend() == "torch":
        from ringload.torch import DataLoader

        pairs = [tuple(Logged(22)[index].values()) for index in range(22)]
        train, validation = (DataLoader(pairs[:n], 4, True, num_workers=1) for n in (22, 14))
        check(compiled().fit(train, validation_data=validation, epochs=2, shuffle=False), 2)
        assert train.stats().samples >= 44
"""


@pytest.mark.parametrize("backend", ["jax", "torch", "tensorflow"])
def test_keras_sees_every_sample_once_per_epoch(backend, tmp_path):
    page = (Path(__file__).parents[2] / "docs/trainers.md").read_text()
    recipe = re.search(r"```python\n(class Batches.*?)```", page, re.DOTALL)[1]
    output_of(tmp_path, KERAS, recipe, KERAS_BACKEND=backend, KERAS_HOME=str(tmp_path))


def test_jax_loop_learns_compiles_once_and_resumes(tmp_path):
    code = """
        import json
        import jax, numpy as np
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        import ringload as rl

        x = np.random.default_rng(0).normal(size=(70, 3)).astype("float32")
        source = rl.Arrays({"x": x, "y": x @ np.float32([1, 2, 3])})
        sharding = NamedSharding(Mesh(jax.devices(), "data"), PartitionSpec("data"))
        traces = []

        @jax.jit
        def step(weights, batch):
            traces.append(1)
            loss = lambda weights: ((batch["x"] @ weights - batch["y"]) ** 2).mean()
            return weights - 0.05 * jax.grad(loss)(weights)

        def train(weights, state=None):
            saved = None
            with rl.Loader(source, batch_size=8, shuffle=True, drop_last=True, num_workers=1,
                           output="jax", device=sharding) as loader:
                if state:
                    loader.load_state_dict(json.loads(state))
                weights = jax.device_put(weights, NamedSharding(sharding.mesh, PartitionSpec()))
                for epoch in range(loader.state_dict()["epoch"], 6):
                    loader.set_epoch(epoch)
                    for number, batch in enumerate(loader):
                        assert batch["x"].sharding == sharding
                        weights = step(weights, batch)
                        if (epoch, number) == (1, 2):
                            saved = weights, json.dumps(loader.state_dict())
                return weights.tolist(), saved, loader.stats().batches

        weights, saved, batches = train(np.zeros(3, "float32"))
        assert np.allclose(weights, [1, 2, 3], atol=0.2) and batches == 48
        resumed, _, batches = train(*saved)
        assert resumed == weights and batches == 48 - 11
        assert len(traces) == 1 and len(jax.devices()) == 2
    """
    flags = "--xla_force_host_platform_device_count=2"
    output_of(tmp_path, code, JAX_PLATFORMS="cpu", XLA_FLAGS=flags)
