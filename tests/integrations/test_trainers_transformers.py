"""The Hugging Face Trainer, and tables of the datasets library."""

import gc
import os

import numpy as np
import pytest
from support import in_ring, workers
from trainers import Logged, flat, on_ranks

import ringload as rl

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(120)]

SIZE = 37
WORDS = ["[PAD]", "[UNK]", "ring", "slot", "lease", "batch"]


@pytest.fixture(autouse=True)
def fresh_accelerate():
    from accelerate import state

    yield
    state.AcceleratorState._reset_state(True)
    state.GradientState._reset_state()


def trainer_of(model, folder, arguments=(), **options):
    import transformers

    from ringload.huggingface import TrainerMixin

    class Trainer(TrainerMixin, transformers.Trainer):
        def _prepare_inputs(self, inputs):
            assert "x" not in inputs or in_ring(inputs["x"])
            return super()._prepare_inputs(inputs)

    defaults = {
        "per_device_train_batch_size": 4,
        "per_device_eval_batch_size": 4,
        "dataloader_num_workers": 1,
        "disable_tqdm": True,
    }
    arguments = transformers.TrainingArguments(folder, use_cpu=True, **defaults | dict(arguments))
    return Trainer(model, arguments, **options)


def recorder():
    """A model that predicts each sample's number, and notes the batches that it trains on."""
    import torch

    class Recorder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

        def forward(self, x, labels):
            if self.training:
                self.seen.append(labels.tolist())
            return {"loss": (self.weight * x[:, 0]).mean(), "logits": x[:, 0]}

    return Recorder()


def train(kind, folder, checkpoint=None):
    """Two epochs, in which two batches make a step."""
    from ringload.torch import DataLoader

    source = Logged(SIZE, folder / f"{kind}-{checkpoint}-{os.getpid()}.log")
    data, evaluation = source, Logged(11)
    if kind == "loader":
        options = {"batch_size": 4, "output": "torch", "num_workers": 1}
        data = rl.Loader(source, shuffle=True, **options)
        evaluation = rl.Loader(evaluation, **options)
    if kind == "DataLoader":
        data = DataLoader(source, 4, True, num_workers=1)
        evaluation = DataLoader(evaluation, 4, num_workers=1)
    model, rows = recorder(), []

    def compute_metrics(result):
        rows.append(result.predictions.tolist())
        return {}

    trainer = trainer_of(
        model,
        folder / kind,
        {
            "num_train_epochs": 2,
            "gradient_accumulation_steps": 2,
            "save_steps": 1,
            "eval_strategy": "steps",
            "eval_steps": 3,
        },
        train_dataset=data,
        eval_dataset=evaluation,
        compute_metrics=compute_metrics,
    )
    trainer.train(checkpoint and str(folder / kind / f"checkpoint-{checkpoint}"))
    trainer.accelerator.wait_for_everyone()
    assert rows and all(row == list(range(11)) for row in rows)
    assert trainer.callback_handler.train_dataloader.stats().batches == len(model.seen)
    assert trainer.predict(Logged(13)).predictions.tolist() == list(range(13))
    if len(workers()) > 3:
        gc.collect()
        assert len(workers()) <= 3
    return model.seen, source.reads(), model.weight.item()


def check(kind, folder):
    whole, _, weight = train(kind, folder)
    batches = len(whole) // 2
    steps = -(-batches // 2)
    for checkpoint, done in [(steps, batches), (steps + 1, batches + 2)]:
        rest, reads, resumed_weight = train(kind, folder, checkpoint)
        assert rest == whole[done:] and resumed_weight == weight
        assert reads[: len(flat(rest))] == flat(rest)
    return flat(whole[:batches]), flat(whole[batches:])


@pytest.mark.parametrize("kind", ["dataset", "loader", "DataLoader"])
def test_trainer_resumes_and_evaluates(kind, tmp_path):
    first, second = check(kind, tmp_path)
    assert first != second and sorted(first) == sorted(second) == list(range(SIZE))


def check_both(folder):
    return [*check("dataset", folder), *check("DataLoader", folder)]


def test_trainer_on_two_ranks(tmp_path):
    for left, right in zip(*on_ranks(2, tmp_path, __name__, "check_both"), strict=True):
        assert len(left) == len(right) <= 20 and set(left + right) == set(range(SIZE))


def test_trainer_refuses_what_would_mislead_it(tmp_path):
    import transformers

    from ringload.huggingface import TrainerMixin

    with pytest.raises(TypeError, match="first among the bases"):
        type("Backwards", (transformers.Trainer, TrainerMixin), {})
    with pytest.raises(ValueError, match="per_device_eval_batch_size"):
        trainer_of(recorder(), tmp_path).evaluate(rl.Loader(Logged(8), batch_size=2))


@pytest.fixture
def tokenizer():
    import tokenizers
    import transformers

    vocabulary = {word: number for number, word in enumerate(WORDS)}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]")


@pytest.fixture
def table():
    import datasets

    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(WORDS[2:], rng.integers(1, 9))) for _ in range(SIZE)]
    return datasets.Dataset.from_dict({"text": texts, "label": [n % 2 for n in range(SIZE)]})


def test_table_with_a_tokenising_collator_equals_torch(table, tokenizer):
    import torch

    def collate(rows):
        batch = tokenizer([row["text"] for row in rows], padding=True, return_tensors="pt")
        batch["labels"] = torch.tensor([row["label"] for row in rows])
        return batch

    # This comes first, so that the workers are forked from a tokenizer that has used its threads.
    expected = list(torch.utils.data.DataLoader(table, 8, collate_fn=collate))
    with rl.Loader(table, batch_size=8, collate_fn=collate, output="torch", num_workers=2) as ours:
        for batch, reference in zip(ours, expected, strict=True):
            assert type(batch) is type(reference) and list(batch) == list(reference)
            assert all(torch.equal(batch[key], reference[key]) for key in batch)


@pytest.mark.parametrize("strategy", ["random", "group_by_length", "stream"])
def test_trainer_fine_tunes_on_a_table(table, tokenizer, strategy, tmp_path):
    import transformers

    config = transformers.BertConfig(
        vocab_size=len(WORDS),
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
    )
    table = table.map(lambda row: tokenizer(row["text"]))
    arguments = {"max_steps": 6, "save_steps": 3}
    if strategy != "stream":
        arguments["train_sampling_strategy"] = strategy
    data = table.to_iterable_dataset() if strategy == "stream" else table
    weights = []
    for checkpoint in (None, str(tmp_path / "checkpoint-3")):
        model = transformers.BertForSequenceClassification(config)
        ours = trainer_of(
            model, tmp_path, arguments, train_dataset=data, processing_class=tokenizer
        )
        ours.train(checkpoint)
        weights.append(model.classifier.weight.tolist())
    assert weights[0] == weights[1]
    if strategy == "random":
        stock = transformers.Trainer(model, ours.args, processing_class=tokenizer).predict(table)
        result = ours.predict(table)
        assert np.array_equal(result.predictions, stock.predictions)
        assert result.metrics["test_loss"] == stock.metrics["test_loss"]
