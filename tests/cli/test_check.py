"""`python -m ringload check`."""

import gzip
import shutil
import subprocess
import sys

import pytest
from records import tar
from support import jpeg, photo

pytestmark = pytest.mark.slow


def check(path):
    command = [sys.executable, "-m", "ringload", "check", str(path)]
    return subprocess.run(command, capture_output=True, text=True)


def test_check_lists_the_bad_files(folder, tmp_path):
    assert (check(folder).returncode, check(folder).stdout) == (0, "")
    root = shutil.copytree(folder, tmp_path / "copy")
    (root / "a" / "empty.jpg").touch()
    (root / "b" / "cut.jpg").write_bytes(jpeg(photo(99, 99))[:-40])
    result = check(root)
    lines = result.stdout.splitlines()
    assert result.returncode == 1 and "24 good, 2 bad" in result.stderr
    assert len(lines) == 2 and "empty.jpg" in lines[0] and "cut.jpg" in lines[1]


def test_check_goes_on_after_a_damaged_shard(tmp_path):
    image = jpeg(photo(50, 50))
    (tmp_path / "0.tar").write_bytes(tar([("a.jpg", image), ("b.jpg", image[:400])]))
    (tmp_path / "1.tar.gz").write_bytes(gzip.compress(tar([("c.jpg", image)]))[:-300])
    (tmp_path / "2.tar").write_bytes(tar([("d.jpg", image)]))
    (tmp_path / "preview.jpg").write_bytes(image)
    result = check(tmp_path)
    assert "2 good, 2 bad" in result.stderr
    assert "Record 1" in result.stdout and "1.tar.gz" in result.stdout
