"""Options, exit statuses and messages of the commands."""

import os
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from records import tar
from servers import http_folder
from support import jpeg, output_of, photo

import ringload as rl
from ringload import ops
from ringload._native import image

pytestmark = pytest.mark.slow

EVIL = "\x1b]0;title\x07\x9b31m\u202e"


def command(*arguments, **options):
    module = ["ringload.bench", "--seconds=0.1"] if arguments[0] == "bench" else ["ringload"]
    arguments = [*module, *map(str, arguments[arguments[0] == "bench" :])]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run([sys.executable, "-m", *arguments], text=True, timeout=100, **options)


@pytest.mark.parametrize("name", ["check", "index", "bench"])
def test_a_list_takes_the_options_that_its_errors_name(folder, tmp_path, name):
    if name == "index" and not image.CAN_INDEX:
        pytest.skip("needs the JPEG index")
    rows = "file,breed,owner\n/old/a/00.jpg,épagneul,x\n/old/b/01.jpg,pug,y\n"
    (tmp_path / "list.csv").write_bytes(rows.encode("cp1252"))
    arguments = [name, tmp_path / "list.csv", "--workers=0"]
    for flag, value in (("--encoding", "cp1252"), ("--label", "breed")):
        result = command(*arguments)
        assert result.returncode == 1 and f"On the command line: {flag}" in result.stderr
        arguments += flag, value
    assert command(*arguments).returncode == 1
    result = command(*arguments, "--root", folder, "--strip-prefix=/old")
    assert result.returncode == 0, result.stderr


def test_folders_are_recognised_in_archives_and_at_urls(folder, tmp_path):
    pytest.importorskip("aiohttp")
    shutil.make_archive(tmp_path / "a", "zip", shutil.copytree(folder, tmp_path / "v1.0"))
    classes = [shutil.make_archive(tmp_path / name, "tar", folder / name) for name in "abc"]
    inner = [(Path(path).name, Path(path).read_bytes()) for path in classes]
    (tmp_path / "all.tar").write_bytes(tar(inner))
    os.rename(shutil.make_archive(tmp_path / "shard", "tar", folder), tmp_path / "shard")
    with http_folder(tmp_path) as url:
        for path in (tmp_path / "a.zip", tmp_path / "all.tar", f"{url}/v1.0", f"{url}/shard"):
            assert "24 good" in command("check", path).stderr


def test_a_folder_takes_its_own_options_and_no_others(folder, tmp_path):
    (shutil.copytree(folder, tmp_path / "copy") / "empty").mkdir()
    assert "--allow-empty" in command("check", tmp_path / "copy").stderr
    assert "24 good" in command("check", tmp_path / "copy", "--allow-empty").stderr
    result = command("check", folder, "--label=1")
    assert result.returncode == 1 and "--label is no option of ImageFolder" in result.stderr


def test_a_folder_of_shards_with_side_files_and_a_preview_is_read_as_shards(tmp_path):
    for shard in range(2):
        (tmp_path / f"{shard}.tar").write_bytes(tar([("0.jpg", jpeg(photo(9, 9)))]))
        (tmp_path / f"{shard}.parquet").write_bytes(b"PAR1")
        (tmp_path / f"{shard}_stats.json").write_text("{}")
    (tmp_path / "preview.jpg").write_bytes(jpeg(photo(9, 9)))
    assert command("check", tmp_path).stderr == "TarShards: 2 good, 0 bad\n"


def test_output_that_cannot_be_written_is_an_error():
    environment = {name: value for name, value in os.environ.items() if "UNBUFFERED" not in name}
    with open("/dev/full", "w") as full:
        result = command("doctor", stdout=full, env=environment)
    assert result.returncode != 0 and "error: [Errno 28]" in result.stderr


@pytest.fixture
def evil(tmp_path):
    root = tmp_path / f"root{EVIL}"
    (root / "a").mkdir(parents=True)
    for name in (f"a/bad{EVIL}.jpg", f"a/note{EVIL}.{EVIL}", f"loose{EVIL}.jpg"):
        (root / name).write_text("no image")
    (root / "a/good.jpg").write_bytes(jpeg(photo(9, 9)))
    return root


def assert_harmless(text):
    assert "\\x1b" in text and not set(text) & set("\x1b\x07\x9b\u202e")


@pytest.mark.parametrize("name", ["check", "index", "bench"])
def test_the_commands_escape_file_names(evil, name):
    environment = {**os.environ, "RINGLOAD_CACHE": f"{evil}-cache"}
    result = command(name, evil, "--workers=0", env=environment)
    assert_harmless(result.stdout + result.stderr)


def test_errors_warnings_and_logs_escape_file_names(evil, caplog):
    members = [(f"{EVIL}.cls", b"no number"), (f"x{EVIL}", b""), ("1.cls", b"1")]
    (evil / "0.tar").write_bytes(tar(members))
    (evil / "list.txt").write_text("missing.jpg 0\n")
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        folder, shards = rl.ImageFolder(evil), rl.TarShards(evil / "0.tar")
        texts = []
        for source, steps in ((folder, [ops.Decode()]), (shards, [])):
            with rl.Loader(source, steps, batch_size=2, on_error="skip", num_workers=0) as loader:
                list(loader)
            texts += str(loader.errors[0]), str(loader.stats())
        texts.append(str(loader.errors[0].__cause__))
    for attempt in (
        lambda: rl.ImageFolder(evil, classes=["b"]),
        lambda: rl.ListFile(evil / "list.txt")[0],
        lambda: rl.TarShards(f"{evil}/*.tgz"),
    ):
        with pytest.raises((rl.FormatError, OSError)) as error:
            attempt()
        texts.append(str(error.value))
    texts += (str(each.message) for each in warned if each.category is UserWarning)
    assert len(texts) == 10
    for text in [*texts, caplog.text]:
        assert_harmless(text)


def linked(name):
    """The shared library of this name that the image extension needs."""
    listed = subprocess.run(["ldd", image.__file__], capture_output=True, text=True).stdout
    return Path(re.search(rf"{name}\.so\S* => (\S+)", listed)[1])


@pytest.mark.skipif(not image.HAS_JPEG, reason="needs a build with libjpeg-turbo")
def test_another_packages_old_libjpeg_costs_only_speed_and_has_a_remedy(tmp_path):
    old = linked("libjpeg").read_bytes().replace(b"jpeg_skip_scanlines", b"jpeg_lost_scanlines")
    (tmp_path / "old.so").write_bytes(old)
    code = """
        import ctypes, sys, warnings
        ctypes.CDLL(sys.argv[1], 1)
        import numpy as np
        from ringload.ops import Decode
        from support import jpeg, photo, pillow
        with warnings.catch_warnings(record=True) as warned:
            content = jpeg(photo(30, 20))
            assert np.array_equal(Decode()(content), pillow(content))
        print(*(each.message for each in warned))
    """
    remedy = re.search(r"Put `(.*)` above", output_of(tmp_path, code, tmp_path / "old.so"))[1]
    assert output_of(tmp_path, f"        {remedy}{code}", tmp_path / "old.so") == "\n"


@pytest.mark.skipif(not image.HAS_PNG, reason="needs a build with libdeflate")
def test_a_missing_codec_library_is_explained_with_a_remedy_that_works(tmp_path):
    library = linked("libdeflate")
    copy = shutil.copytree(Path(rl.__file__).parent, tmp_path / "ringload")
    (extension,) = copy.glob("_native/" + Path(image.__file__).name)
    extension.write_bytes(extension.read_bytes().replace(b"libdeflate.so.0", b"libdeflate.so.9"))
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}

    result = command("doctor", env=environment)
    assert result.returncode == 1 and result.stderr.count("\n") == 1
    assert "apt-get install libdeflate-dev" in result.stderr and "LD_LIBRARY_PATH" in result.stderr
    program = [sys.executable, "-c", "from ringload import ops; ops.Decode()"]
    errors = subprocess.run(program, env=environment, capture_output=True, text=True).stderr
    assert result.stderr.removeprefix("error: ") in errors

    (tmp_path / "libdeflate.so.9").symlink_to(library)
    subprocess.run(program, env=environment | {"LD_LIBRARY_PATH": str(tmp_path)}, check=True)
