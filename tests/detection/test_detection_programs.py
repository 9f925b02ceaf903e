"""The commands and the example, on detection data."""

import base64
import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from annotated import box_at, image_entry, save_coco, write_yolo
from PIL import Image

pytestmark = pytest.mark.slow


def run(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


def test_the_detectors_loss_falls(coco_files, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    example = Path(__file__).parents[2] / "examples" / "detector.py"
    result = run(example, *coco_files, "--size=64", "--epochs=3", "--steps=8", "--batch-size=2")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]
    assert len(losses) == 3 and losses[-1] < 0.8 * losses[0], result


def test_check_names_bad_images_objects_and_lines(coco_files, tmp_path):
    images = write_yolo(tmp_path)
    (tmp_path / "labels/train/2.txt").write_text("0 5 5 1 1")
    result = run("-m", "ringload", "check", tmp_path)
    assert "7 good, 1 bad" in result.stderr and re.search(r"Line 1 of .*2\.txt", result.stdout)
    (images / "3.jpg").unlink()
    result = run("-m", "ringload", "check", shutil.copy(coco_files[1], tmp_path), "--root", images)
    assert "7 good, 1 bad" in result.stderr and "image id 3" in result.stdout


def test_check_knows_poses_and_asks_for_one_split(tmp_path):
    for part in ("images", "labels"):
        (tmp_path / "train" / part).mkdir(parents=True)
    Image.new("RGB", (9, 9)).save(tmp_path / "train/images/a.png")
    (tmp_path / "train/labels/a.txt").write_text("0 .5 .5 .2 .2" + " .4 .4 2.000000" * 17)
    assert "1 good, 0 bad" in run("-m", "ringload", "check", tmp_path / "train").stderr
    assert "Pass one, such as" in run("-m", "ringload", "check", tmp_path).stderr


def test_the_page_of_samples_draws_boxes_and_masks(tmp_path):
    Image.new("RGB", (64, 64)).save(tmp_path / "1.jpg")
    objects = [box_at(1, 8, 8, 48, 48) | {"segmentation": [[24, 8, 40, 8, 40, 56, 24, 56]]}]
    file, page = save_coco(tmp_path / "a.json", [image_entry(1, 64, 64)], objects), tmp_path / "p"
    options = ["--workers=1", "--size=64", "--seconds=0.1", "--html", page]
    result = run("-m", "ringload.bench", file, *options)
    assert result.returncode == 0, result.stderr
    pictures = re.findall(r'base64,([^"]+)', page.read_text())
    images = [Image.open(io.BytesIO(base64.b64decode(each))).convert("RGB") for each in pictures]
    assert max(len(image.getcolors()) for image in images) == 3  # The image, its mask and its box.
