"""What the manual's pages on trainers and list files assume that the reader has."""

import shutil
from pathlib import Path

import numpy as np

import ringload as rl


def list_files(monkeypatch, stack):
    import pandas

    images = [f"images/00{number}.jpg" for number in range(1, 5)]
    for path in map(Path, [*images, "scans/ct.jpg", "scans/seg.jpg", "data/pets/cat/1.jpg"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy("imagenet/train/a/00.jpg", path)
    Path("train.txt").write_text("images/001.jpg beagle\nimages/002.jpg poodle\n")
    Path("valid.csv").write_text("file,breed,age\n003.jpg,poodle,4\n004.jpg,beagle,7\n")
    Path("pets.txt").write_text("/home/user/pets/cat/1.jpg cat\n")
    return {"frame": pandas.DataFrame({"patient": [7, 90], "ct": "ct.jpg", "seg": "seg.jpg"})}


def for_lightning_and_accelerate():
    import lightning
    import torch

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 1)

        def training_step(self, batch):
            return self.layer(batch["x"]).mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    network = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(network.parameters())
    return {"module": Module(), "network": network, "optimizer": optimizer, "checkpoint": None}


def for_transformers():
    import datasets
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[PAD]": 0, "a": 1}, "[PAD]"))
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=2, num_hidden_layers=1, **sizes)
    return {
        "classifier": transformers.BertForSequenceClassification(config),
        "dataset": datasets.Dataset.from_dict({"input_ids": [[1], [1, 1]], "label": [0, 1]}),
        "tokenizer": transformers.PreTrainedTokenizerFast(
            tokenizer_object=words, pad_token="[PAD]"
        ),
    }


def for_keras(source, stack):
    import keras

    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    train, validation = (stack.enter_context(rl.Loader(source, batch_size=4)) for _ in range(2))
    names = {"model": model, "train": train, "validation": validation}
    return {"keras": keras, "initial_epoch": 0, **names}


def trainers(monkeypatch, stack):
    from accelerate.state import AcceleratorState, GradientState

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    monkeypatch.setenv("KERAS_HOME", str(Path("keras").absolute()))
    # Accelerate keeps these for the whole process, where later tests would find them.
    stack.callback(AcceleratorState._reset_state, reset_partial_state=True)
    stack.callback(GradientState._reset_state)
    source = rl.Arrays({"x": np.ones((8, 3), "float32"), "labels": np.ones(8, "float32")})
    return {
        "source": source,
        "steps": [],
        **for_lightning_and_accelerate(),
        **for_transformers(),
        **for_keras(source, stack),
    }


SETUPS = {"list-files.md": list_files, "trainers.md": trainers}
NEEDS_FRAMEWORKS = {"trainers.md"}
