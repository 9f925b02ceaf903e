"""The examples for tables learn something."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import jpeg, photo

pytestmark = [pytest.mark.slow, pytest.mark.torch]


def run(name, *arguments):
    """Its output, and the loss of each epoch."""
    command = [sys.executable, Path(__file__).parents[2] / "examples" / name, *map(str, arguments)]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return output, [*map(float, re.findall(r"epoch \d+: loss (\S+)", output))]


def test_clicks(data, tmp_path):
    frame = pytest.importorskip("pandas").read_csv(data / "parquet/criteo_sample.csv")
    frame.to_parquet(tmp_path / "part-0.parquet")
    _, losses = run("clicks.py", tmp_path, "--batch-size=64", "--epochs=5")
    assert len(losses) == 5 and losses[-1] < losses[0] / 2


@pytest.mark.frameworks
def test_hub_images(tmp_path):
    datasets = pytest.importorskip("datasets")
    tints = np.eye(3, dtype=np.uint8)
    columns = {"img": [jpeg(photo(40, 40, n) * tints[n % 3]) for n in range(96)]}
    features = datasets.Features(img=datasets.Image(), label=datasets.ClassLabel(names=[*"rgb"]))
    dataset = datasets.Dataset.from_dict({**columns, "label": [0, 1, 2] * 32}, features)
    dataset.to_parquet(tmp_path / "train-0.parquet")
    options = ["--image=img", "--size=32", "--epochs=3", "--batch-size=32"]
    output, losses = run("hub_images.py", f"{tmp_path}/train-*.parquet", *options)
    assert output.startswith("96 images in 3 classes") and "directly" in output
    assert losses[-1] < losses[0] / 2
