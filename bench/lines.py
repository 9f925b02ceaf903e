"""`JsonLines` with a filter, against bare processes and against `datasets`; and a mix of folders.

It needs orjson, torch and datasets, and RINGLOAD_DATA. Name any of its parts to run only those.
"""

from __future__ import annotations

import gzip
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import orjson

import ringload as rl
from extensions import ratio
from ringload import ops

DATA = Path(os.environ["RINGLOAD_DATA"])
FILES, FILE_BYTES, BATCH_SIZE, WORKERS, ROUNDS = 8, 96 << 20, 128, 2, 5
Keep = Callable[[dict[str, Any]], bool]


def by_metadata(sample: dict[str, Any]) -> bool:
    return bool(sample["metadata"]["perplexity"] < 270)


def by_words(sample: dict[str, Any]) -> bool:
    """Two of Gopher's rules: the number of words, and their mean length."""
    words = sample["text"].split()
    return 300 <= len(words) <= 100_000 and 3 <= sum(map(len, words)) / len(words) <= 10


def write_documents(folder: Path) -> list[Path]:
    """Ten Common Crawl documents of about 10 KB, as Dolma stores them, again and again."""
    lines = gzip.decompress((DATA / "text" / "cc_en_head-0091.jsonl.gz").read_bytes())
    paths = [folder / f"{number}.jsonl" for number in range(FILES)]
    for path in paths:
        path.write_bytes(lines * (FILE_BYTES // len(lines)))
    return paths


def count_kept(paths: list[Path], keep: Keep) -> int:
    kept = 0
    for path in paths:
        with path.open("rb", buffering=1 << 20) as file:
            for line in file:
                kept += keep(orjson.loads(line))
    return kept


def bare(paths: list[Path], keep: Keep) -> int:
    with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
        return sum(pool.starmap(count_kept, [(paths[n::WORKERS], keep) for n in range(WORKERS)]))


def only_text(sample: dict[str, Any]) -> dict[str, Any]:
    return {"text": sample["text"]}


def ours(paths: list[Path], keep: Keep) -> int:
    steps = [ops.Filter(keep), only_text]
    with rl.Loader(
        rl.JsonLines(paths), steps, batch_size=BATCH_SIZE, num_workers=WORKERS
    ) as loader:
        return sum(len(batch["text"]) for batch in loader)


def hugging_face(paths: list[Path], keep: Keep) -> int:
    import datasets
    import torch

    rows = datasets.IterableDataset.from_json([*map(str, paths)]).filter(keep)
    loader = torch.utils.data.DataLoader(
        rows.select_columns("text"), BATCH_SIZE, num_workers=WORKERS
    )
    return sum(len(batch["text"]) for batch in loader)


def measure_lines(folder: Path) -> None:
    """Each contender reads all files once, start-up included, in turns."""
    paths = write_documents(folder)
    hugging_face([DATA / "text" / "cc_en_head-0091.jsonl.gz"] * WORKERS, by_metadata)  # Imports.
    lines = sum(path.read_bytes().count(b"\n") for path in paths)
    for keep in (by_metadata, by_words):
        seconds: dict[str, list[float]] = {"ours": [], "bare": [], "hugging_face": []}
        kept = set()
        for turn in range(ROUNDS):
            for contender in (ours, bare, hugging_face)[:: (-1) ** turn]:
                start = time.perf_counter()
                kept.add(contender(paths, keep))
                seconds[contender.__name__].append(time.perf_counter() - start)
        assert len(kept) == 1, kept
        against = {
            name: round(median(b / a for a, b in zip(seconds["ours"], theirs, strict=True)), 2)
            for name, theirs in seconds.items()
        }
        print(
            f"JsonLines, filter {keep.__name__}, which keeps {kept.pop() / lines:.0%}: "
            f"{lines / median(seconds['ours']):,.0f} lines a second; {against['bare']} of bare "
            f"processes (aim 0.8); {against['hugging_face']} of datasets (aim 3)"
        )


def measure_mix(folder: Path) -> None:
    """The same photos, as one folder and as two."""
    for number, photo in enumerate(sorted((DATA / "imagenet").glob("*/*"))):
        (folder / "photos" / f"{number % 2}").mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, folder / "photos" / f"{number % 2}")
    for half in "01":
        shutil.copytree(folder / "photos" / half, folder / half / "class")
    steps = [ops.Decode(), ops.RandomResizedCrop(224), ops.RandomHorizontalFlip()]
    mix = rl.Mix([rl.ImageFolder(folder / half) for half in "01"])
    one = rl.ImageFolder(folder / "photos")
    found = ratio({"source": mix, "ops": steps}, {"source": one, "ops": steps}, 2, 6)
    print(f"A Mix of two folders against one folder: {found:.2f} (aim 0.95)")


PARTS = {"lines": measure_lines, "mix": measure_mix}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](Path(scratch))
