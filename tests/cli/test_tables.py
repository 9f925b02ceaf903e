"""The commands on Parquet and Arrow files."""

import json
import subprocess
import sys

import numpy as np
import pytest
from support import jpeg, photo
from tabular import AS_THE_HUB, ipc, media, write

import ringload as rl
from ringload import ops
from ringload._native import image

pytestmark = pytest.mark.slow


def run(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def photos(path, written, last=None):
    cells = [jpeg(photo(300, 280, seed)) for seed in range(4)]
    columns = {
        "img": media(cells + [last] * bool(last)),
        "label": [None, 1, 2, 3, 4][: 4 + bool(last)],
    }
    if written is not None:
        return write(path / "train-0.parquet", columns, **written).parent
    return ipc(path / "data.arrow", columns).parent


FORMS = pytest.mark.parametrize(
    "written", [AS_THE_HUB, {}, None], ids=["direct", "windows", "Arrow"]
)


@FORMS
def test_check_names_the_row_of_a_bad_image(tmp_path, written):
    result = run("ringload", "check", photos(tmp_path, written, last=b"no image"))
    assert result.returncode == 1 and "4 good, 1 bad" in result.stderr
    assert f"{tmp_path}/" in result.stdout and "row 4" in result.stdout


def test_check_finds_images_behind_odd_rows_and_says_what_it_leaves(tmp_path):
    cells = media([None, b"<html>", jpeg(photo(9, 9)), None])
    write(tmp_path / "a.parquet", {"image": cells, "sound": media([b"RIFF"] * 4)})
    result = run("ringload", "check", tmp_path)
    assert "1 good, 3 bad" in result.stderr and "sound are read, but not decoded" in result.stderr


def test_check_goes_on_after_a_damaged_file_of_numbers(tmp_path):
    options = {"write_page_checksum": True, "write_statistics": False, **AS_THE_HUB}
    paths = [write(tmp_path / f"{n}.parquet", {"x": [None, *range(2999)]}, **options) for n in "ab"]
    assert "6,000 good, 0 bad" in run("ringload", "check", tmp_path).stderr
    paths[0].write_bytes(paths[0].read_bytes().replace(np.int64(2500).tobytes(), bytes(8)))
    result = run("ringload", "check", tmp_path)
    assert "3,000 good, 1 bad" in result.stderr
    assert "a.parquet" in result.stdout and "checksum" in result.stdout


@pytest.mark.skipif(not image.HAS_JPEG, reason="needs a build with libjpeg-turbo")
def test_index_serves_the_first_epoch(tmp_path):
    assert run("ringload", "index", photos(tmp_path, AS_THE_HUB), "--workers=1").returncode == 0
    source = rl.Parquet(tmp_path, {"image": "img"})
    with rl.Loader(source, [ops.Decode(), ops.CenterCrop(8)], batch_size=4) as loader:
        assert len([*loader]) == 1 and loader.stats().index["hits"] >= 4


@pytest.mark.parametrize("has_images", [True, False])
def test_bench_takes_a_table(tmp_path, has_images):
    if has_images:
        photos(tmp_path, AS_THE_HUB)
    else:
        write(tmp_path / "a.parquet", {"x": [1, None] * 500, "ids": [[1], [2, 3]] * 500})
    result = run("ringload.bench", tmp_path, "--seconds=0.2", "--workers=1", "--json")
    assert result.returncode == 0, result.stderr
    report = json.dumps(json.loads(result.stdout))
    assert ("Decode" in report, "directly" in report) == (has_images, has_images)
