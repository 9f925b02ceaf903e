"""The installed package: its version, its program, and its extras."""

import ast
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from support import output_of

import ringload as rl

PROGRAM = Path(sys.executable).with_name("ringload")
OPTIONAL = "torch jax pyarrow orjson tokenizers av soundfile soxr fsspec aiohttp ml_dtypes".split()  # noqa: SIM905


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout


def packages_of(extra):
    """What pip installs for it, with the extras that it includes."""
    found = set()
    for line in metadata.requires("ringload"):
        if re.search(rf"extra == .{extra}.$", line):
            name, inner = re.match(r"([\w.-]+)(?:\[(.*?)\])?", line).groups()
            found |= set().union(*map(packages_of, inner.split(","))) if inner else {name}
    return found


@pytest.mark.parametrize(
    "command",
    [[PROGRAM], [PROGRAM, "bench"], [sys.executable, "-m", "ringload"]],
    ids=["script", "bench", "module"],
)
def test_every_way_to_ask_gives_one_version(command):
    assert run(*command, "--version") == f"ringload {rl.__version__}\n"
    assert rl.__version__ == metadata.version("ringload")


def test_the_program_measures_a_loader_from_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("import ringload\nmake = lambda: ringload.Loader(range(99))")
    assert "samples" in run(PROGRAM, "bench", "mine:make", "--steps", "20")


def test_importing_loads_no_extra(tmp_path):
    code = "from ringload import *; from ringload.ops import *; import sys; print(*sys.modules)"
    assert not {*OPTIONAL, "backports.zstd"} & set(output_of(tmp_path, code).split())


def test_all_has_every_extra_for_users():
    extras = set(metadata.metadata("ringload").get_all("Provides-Extra")) - {"dev", "frameworks"}
    assert all(packages_of(extra) <= packages_of("all") for extra in extras)
    assert packages_of("all") >= set(OPTIONAL)


def test_each_extra_that_an_error_names_installs_the_missing_package():
    trees = (ast.parse(path.read_text()) for path in Path(rl.__file__).parent.rglob("*.py"))
    calls = [
        node.args
        for tree in trees
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "require"
    ]
    named = {(a[0].value, a[2].value) for a in calls if a[2:] and isinstance(a[0], ast.Constant)}
    assert len(named) > 8
    for module, extra in named:
        assert {module, module.partition(".")[0]} & packages_of(extra), (module, extra)


@pytest.mark.parametrize(
    ("missing", "call", "extra"),
    [
        ("torch", "rl.Loader([1], output='torch')", "torch"),
        ("torch", "import ringload.torch", "torch"),
        ("jax", "rl.Loader([1], output='jax')", "jax"),
        ("pyarrow", "rl.Arrow('a.arrow')", "parquet"),
        ("orjson", "rl.JsonLines('a.arrow')", "json"),
        ("av", "rl.ops.DecodeVideo(8)", "video"),
        ("av", "rl.ops.DecodeAudio()", "audio"),
        ("soundfile", "rl.ops.DecodeAudio()", "audio"),
        ("fsspec", "rl.ImageFolder('memory://photos')", "remote"),
        ("aiohttp", "rl.ImageFolder('http://127.0.0.1:9/photos')", "remote"),
    ],
)
def test_a_missing_extra_gives_its_install_line(tmp_path, monkeypatch, missing, call, extra):
    monkeypatch.chdir(tmp_path)
    Path("a.arrow").write_bytes(b"ARROW1" + bytes(99))
    code = f"""
        import sys
        sys.modules["{missing}"] = None
        import ringload as rl
        try:
            {call}
        except ImportError as error:
            print(error)
    """
    assert output_of(tmp_path, code).endswith(f'Run: pip install "ringload[{extra}]"\n')
