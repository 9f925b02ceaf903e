"""What the manual's pages on data assume that the reader has."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from records import megatron, zstd
from support import jpeg, photo


def hub_repositories(monkeypatch, stack):
    """`load_dataset` takes a local folder of a repository's name for that repository."""
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", Path("hub-cache").resolve())

    def write(path, columns, **features):
        features["label"] = datasets.ClassLabel(names=["first", "second"])
        dataset = datasets.Dataset.from_dict(
            {**columns, "label": [0, 1] * 10}, datasets.Features(features)
        )
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        dataset.to_parquet(f"{path}-00000-of-00001.parquet")

    images = [{"bytes": jpeg(photo(32, 32)), "path": None}] * 20
    for split in ("train", "test"):
        write(f"cifar10/plain_text/{split}", {"img": images}, img=datasets.Image())
    shutil.copytree("cifar10", "uoft-cs/cifar10")
    reviews = ["A fine film.", "Not a film that I would see again."] * 10
    write("stanfordnlp/imdb/plain_text/train", {"text": reviews}, text=datasets.Value("string"))


def click_table(monkeypatch, stack):
    frame = pytest.importorskip("pandas").DataFrame(
        {
            "label": [0, 1] * 600,
            "age": [31, None] * 600,
            "price": [9.5, 120.0] * 600,
            "country": ["de", "us"] * 600,
            "items": [[7], [2, 5, 9]] * 600,
        }
    )
    Path("clicks").mkdir()
    for part in range(2):
        frame.to_parquet(f"clicks/part-{part}.parquet")
    frame.to_csv("clicks.csv", index=False)


def corpus_and_model(monkeypatch, stack):
    transformers = pytest.importorskip("transformers")
    Path("web").mkdir()
    line = json.dumps({"text": "A document of a few words. " * 20, "url": "https://example.com"})
    for shard in range(2):
        Path(f"web/{shard:03}.jsonl.zst").write_bytes(zstd(f"{line}\n".encode() * 34))
    np.arange(10_000, dtype=np.uint16).tofile("train.bin")
    megatron(Path("books_text_document"), [[range(1000)]] * 10)
    config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1)
    return {"model": transformers.GPT2LMHeadModel(config)}


SETUPS = {
    "how-to/hugging-face.md": hub_repositories,
    "how-to/tables.md": click_table,
    "how-to/text.md": corpus_and_model,
    "datasets.md": hub_repositories,
    "text.md": corpus_and_model,
}
NEEDS_FRAMEWORKS = {"how-to/hugging-face.md", "how-to/text.md", "datasets.md", "text.md"}
