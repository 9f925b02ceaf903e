"""Predict clicks from a Parquet table like Criteo's, with a logistic regression on hashed features.

    python clicks.py FOLDER

The table has a `label`, the counts `I1` to `I13`, and the categories `C1` to `C26` as text or as
integers. Any count or category may be null. It needs pyarrow and torch, and uses a GPU if there is
one.
"""

import argparse
import zlib
from typing import Any

import numpy as np
import torch
from torch import nn

import ringload as rl

COUNTS, CATEGORIES = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]
BUCKETS = 100_003  # For each category.


def bucket(column: Any) -> np.ndarray:
    if isinstance(column, list):
        column = np.array([zlib.crc32((text or "").encode()) for text in column])
    return column.astype(np.int64) % BUCKETS


def features(batch: dict[str, Any]) -> dict[str, np.ndarray]:
    """It runs in the workers, on whole columns."""
    counts = np.stack([batch[name] for name in COUNTS], axis=1).astype(np.float32)
    buckets = np.stack([bucket(batch[name]) for name in CATEGORIES], axis=1)
    return {
        "counts": np.log1p(counts.clip(0)),
        "buckets": buckets + BUCKETS * np.arange(len(CATEGORIES)),
        "label": batch["label"].astype(np.float32),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=8192)
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    source = rl.Parquet(args.folder, ["label", *COUNTS, *CATEGORIES], fill=0)
    options = {"batch_size": args.batch_size, "output": "torch", "device": device}
    loader = rl.Loader(source, batch_ops=[features], shuffle=True, **options)

    torch.manual_seed(0)
    dense = nn.Linear(len(COUNTS), 1, device=device)
    sparse = nn.EmbeddingBag(BUCKETS * len(CATEGORIES), 1, mode="sum", device=device)
    nn.init.zeros_(sparse.weight)
    optimizer = torch.optim.Adagrad([*dense.parameters(), *sparse.parameters()], 0.05)
    for epoch in range(args.epochs):
        total = torch.zeros((), device=device)
        for batch in loader:
            optimizer.zero_grad()
            logits = (dense(batch["counts"]) + sparse(batch["buckets"])).squeeze(1)
            loss = nn.functional.binary_cross_entropy_with_logits(logits, batch["label"])
            loss.backward()
            optimizer.step()
            total += loss.detach() * len(logits)
        print(f"epoch {epoch}: loss {total / len(source):.3f}", flush=True)
    print(loader.stats())


if __name__ == "__main__":
    main()
