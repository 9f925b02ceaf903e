"""The program of docs/how-to/many-gpus.md, under a real torchrun, on CPUs."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from support import torchrun

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[1] / "docs" / "how-to" / "many-gpus.md"


@pytest.mark.timeout(300)
def test_the_program_counts_each_image_once_and_resumes_on_more_ranks(
    folder, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    for split in ("train", "val"):
        shutil.copytree(folder, f"imagenet/{split}")
    Path("imagenet/val/a/00.jpg").unlink()  # 23 images divide among neither 2 nor 3 ranks.
    (program,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.S)

    def validated_epochs(ranks, epochs):
        Path("train.py").write_text(program.replace("EPOCHS = 2", f"EPOCHS = {epochs}"))
        result = torchrun(ranks, "train.py")
        assert result.returncode == 0, result.stderr
        return re.findall(r"epoch (\d+): \d+ of 23 correct", result.stdout)

    assert validated_epochs(ranks=2, epochs=2) == ["0", "1"]
    assert validated_epochs(ranks=3, epochs=3) == ["1", "2"]
    # An epoch is one step, so the restored epoch was not trained on again.
    assert torch.load("checkpoint.pt")["optimizer"]["state"][0]["step"] == 3
