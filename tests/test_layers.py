"""Imports run one way, Cython's too, and the layers keep out of each other's insides."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import ringload
import ringload.extend

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "ringload"

# A part imports only from the lines below its own. The parts of one line are independent.
LAYERS = """
    __main__
    bench
    __init__ torch huggingface extend
    integrations _cli
    _loader
    _runtime
    _schedule
    _stats
    outputs
    _collate _shards sources ops
    _media
    _core
    _native
"""
DEPTH = {part: n for n, line in enumerate(LAYERS.strip().splitlines()) for part in line.split()}


def modules():
    """The name and text of each. An extension's source lies in ext/."""
    for path in [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pxd")]:
        parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
        yield ".".join(parts).removesuffix(".__init__"), path.read_text()
    for path in ROOT.glob("ext/**/*.pyx"):
        yield f"ringload._native.{path.stem}", path.read_text()


def imports(text, known):
    """Those of the `known` modules that it imports anywhere, in Python or Cython."""
    found = set(re.findall(r"(?m)^\s*c?import ([\w.]+)", text))
    for module, names in re.findall(r"(?m)^\s*from ([\w.]+) c?import (\([^)]*\)|.*)", text):
        assert not module.startswith("."), "Write imports in full."
        inner = {f"{module}.{name}" for name in re.findall(r"\w+", names)} & known
        found |= inner or {module}
    return found & known


def graph_of(sources):
    known, graph = {name for name, _ in sources}, {}
    for name, text in sources:
        graph[name] = graph.get(name, set()) | imports(text, known) - {name}
    return graph


def part_of(module):
    return [*module.split("."), "__init__"][1]


def upward_imports(sources):
    return [
        f"{module} imports {other}"
        for module, others in graph_of(sources).items()
        for other in others
        if part_of(other) != part_of(module) and DEPTH[part_of(other)] <= DEPTH[part_of(module)]
    ]


def test_the_top_level_holds_only_the_layers():
    found = {path.stem for path in PACKAGE.iterdir() if path.suffix == ".py" or path.is_dir()}
    assert found - {"__pycache__"} == DEPTH.keys()


def test_imports_run_down_the_layers():
    assert upward_imports([*modules()]) == []


@pytest.mark.parametrize(
    ("module", "line"),
    [
        ("ringload._native.claims", "from ringload._core._errors import Failure"),
        ("ringload._native.samples", "import ringload"),
        ("ringload._core._op", "def f():\n    from ringload._runtime import _worker"),
        ("ringload.sources._arrays", "from ringload import (\n    ops,\n)"),
    ],
)
def test_an_import_against_the_layers_is_found(module, line):
    assert len(upward_imports([*modules(), (module, line)])) == 1


def benchmarks():
    for path in ROOT.glob("bench/**/*.py"):
        name = ".".join(path.relative_to(ROOT / "bench").with_suffix("").parts)
        yield name.removesuffix(".__init__"), path.read_text()


@pytest.mark.parametrize("sources", [modules, benchmarks])
def test_no_modules_import_each_other(sources):
    graph = graph_of([*sources()])
    assert len([*graphlib.TopologicalSorter(graph).static_order()]) == len(graph) > 20


def test_only_the_schedules_know_their_kinds():
    kinds = re.compile(r"ringload\._schedule\.(_indexed|_by_key|sampled|streamed)\b")
    graph = graph_of([*modules()])
    runtime = [module for module in graph if part_of(module) in ("_runtime", "_loader")]
    runtime.append("ringload._schedule._checkpoints")
    assert [other for module in runtime for other in graph[module] if kinds.match(other)] == []


def private_attributes(*parts):
    """Each use of `owner._name`, as the name and whether the owner is `self`."""
    paths = [path for part in parts for path in PACKAGE.glob(part)]
    for node in (node for path in paths for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.Attribute) and re.match(r"_[a-z]", node.attr):
            yield node.attr, getattr(node.value, "id", None) == "self"


def test_the_adapters_leave_the_loaders_private_state_alone():
    core = private_attributes("_loader.py", "_runtime/*.py", "_schedule/**/*.py")
    insides = {name for name, _ in core}
    used = [*private_attributes("integrations/*.py", "bench/*.py", "_cli/*.py")]
    their_own = {name for name, on_self in used if on_self}
    assert "_progress" in insides and {name for name, _ in used} & insides <= their_own


@pytest.mark.parametrize("module", [ringload, ringload.ops, ringload.extend])
def test_every_public_name_can_be_found(module):
    assert all(getattr(module, name) and name in dir(module) for name in module.__all__)
    assert not hasattr(module, "Absent")
