"""Writes the Parquet files that the table workloads read. The images need `datasets`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

IMAGES_IN_FILE = 4000  # About the 500 MB at which `datasets` ends a file for the Hub.

# Of Criteo's Kaggle data: the share of nulls in each count, and the values of each category.
_MISSING = (0.45, 0, 0.21, 0.22, 0.03, 0.22, 0.04, 0, 0.04, 0.45, 0.04, 0.77, 0.22)
_VALUES = (
    *(1460, 583, 10_131_227, 2_202_608, 305, 24, 12_517, 633, 3, 93_145, 5683, 8_351_593, 3194),
    *(27, 14_992, 5_461_306, 10, 5652, 2173, 4, 7_046_547, 18, 15, 286_181, 105, 142_572),
)
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


def write_images(folder: Path, images: Sequence[Path]) -> Path:
    import datasets

    datasets.disable_progress_bars()
    folder.mkdir()
    label = datasets.ClassLabel(num_classes=10)
    features = datasets.Features(image=datasets.Image(), label=label)
    for start in range(0, len(images), IMAGES_IN_FILE):
        paths = images[start : start + IMAGES_IN_FILE]
        cells = [{"bytes": path.read_bytes(), "path": path.name} for path in paths]
        columns = {"image": cells, "label": [int(path.parent.name) for path in paths]}
        rows = datasets.Dataset.from_dict(columns, features)
        rows.to_parquet(folder / f"train-{start // IMAGES_IN_FILE:05}.parquet")
    return folder


def rewrite(folder: Path, original: Path) -> Path:
    """With pyarrow's defaults: Snappy, a dictionary, and one row group."""
    folder.mkdir()
    for path in original.iterdir():
        pq.write_table(pq.read_table(path), folder / path.name)
    return folder


def _category(rng: np.random.Generator, rows: int, values: int, as_text: bool) -> Any:
    """Hashes of ranks that follow Zipf's law."""
    hashes = (values ** rng.random(rows)).astype(np.uint32) * np.uint32(2_654_435_761)
    if not as_text:
        return hashes.view(np.int32)
    digits = _HEX[hashes[:, None] >> np.arange(28, -4, -4, dtype=np.uint32) & 15]
    return pa.array(digits.view("S8").ravel()).cast(pa.string())


def clicks(rows: int, seed: int = 0, as_text: bool = False) -> Any:
    """Like Criteo's: a label, 13 counts with nulls, and 26 hashed categories."""
    rng = np.random.default_rng(seed)
    columns = {"label": (rng.random(rows) < 0.26).astype(np.int32)}
    for number, share in enumerate(_MISSING, 1):
        counts = rng.lognormal(1.5, 1.5, rows).astype(np.int32)
        columns[f"I{number}"] = pa.array(counts, mask=rng.random(rows) < share)
    for number, values in enumerate(_VALUES, 1):
        columns[f"C{number}"] = _category(rng, rows, values, as_text)
    return pa.table(columns)


def write_clicks(folder: Path, files: int, rows: int, as_text: bool = False) -> Path:
    folder.mkdir()
    for number in range(files):
        pq.write_table(clicks(rows, number, as_text), folder / f"part-{number:05}.parquet")
    return folder
