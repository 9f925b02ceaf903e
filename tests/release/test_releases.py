"""What users wrote against a release, and what they stored with it, works as it did."""

import importlib
import json
import os
import pickle
import shutil
from pathlib import Path

import pytest

import ringload as rl
from release import jobs, jobs_0_2
from ringload._native.image import CAN_INDEX

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASES = ["0.1", "0.2"]
RUNS, SIGNATURES = (
    {each: json.loads((FIXTURES / f"release-{each}" / name).read_text()) for each in RELEASES}
    for name in ("runs.json", "signatures.json")
)
MARKS = {"ringload.torch": pytest.mark.torch, "ringload.huggingface": pytest.mark.frameworks}
EVERY_JOB = [(release, name) for release in RELEASES for name in RUNS[release]]


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(autouse=True)
def among_the_frozen_files(release, tmp_path, monkeypatch):
    shutil.copytree(FIXTURES / f"release-{release}", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for path in Path("data").rglob("*"):
        os.utime(path, ns=(0, 0))


def test_the_jobs_cover_every_source_and_op(release):
    names = [name.split(":") for name in SIGNATURES[release] if "." not in name.partition(":")[2]]
    released = {name for module, name in names if module in ("ringload", "ringload.ops")}
    # FileCache has a frozen folder of its own. ShardedIterable has a case in streams.py.
    others = {"Loader", "ops", "Feature", "ShardedIterable", "FileCache"}
    assert {name for name in released - others if "Error" not in name} <= RUNS[release].keys()


@pytest.mark.parametrize(
    ("release", "module"),
    [
        pytest.param(release, module, marks=MARKS.get(module, ()))
        for release in RELEASES
        for module in sorted({name.partition(":")[0] for name in SIGNATURES[release]})
    ],
)
def test_every_call_still_binds(release, module):
    """A later release may add names, and parameters that have a default."""
    now = jobs.signatures(importlib.import_module(module))
    frozen = SIGNATURES[release]
    then = {k.partition(":")[2]: v for k, v in frozen.items() if k.startswith(f"{module}:")}
    assert then and then.keys() <= now.keys()
    for name, parameters in then.items():
        parameters, found = parameters or [], now[name] or []
        positional = [each for each in parameters if each[1] != "KEYWORD_ONLY"]
        assert found[: len(positional)] == positional, name
        assert all(each in found for each in parameters), name
        assert all(each in parameters or each[2] is not None for each in found), name


@pytest.mark.parametrize(
    ("path", "name", "has_images"),
    [
        ("photos", "ImageFolder", True),
        ("photos.csv", "ListFile", True),
        ("records", "TFRecords", False),
        ("tars", "TarShards", False),
    ],
)
def test_open_path_takes_a_path_alone(path, name, has_images):
    sources = importlib.import_module("ringload.sources")
    source, found = sources.open_path(f"{jobs.DATA}/{path}")
    assert type(source) is getattr(sources, name) and found is has_images


@pytest.mark.parametrize(("release", "name"), EVERY_JOB)
@pytest.mark.slow
def test_the_batches_are_the_same(release, name):
    with jobs.loader_of(jobs_0_2.JOBS[name](), num_workers=2) as loader:
        assert jobs.digests(loader) == RUNS[release][name]["batches"]


@pytest.mark.parametrize(("release", "name"), EVERY_JOB)
def test_pickled_arguments_go_on_from_a_saved_state(release, name):
    arguments = pickle.loads(pickle.loads(Path("arguments.pickle").read_bytes())[name])
    with jobs.loader_of(arguments) as loader:
        loader.load_state_dict(RUNS[release][name]["state after one"])
        rest = RUNS[release][name]["batches"][1:]
        assert jobs.digests(loader)[: len(rest)] == rest


def test_the_record_counts_serve(monkeypatch):
    sources = rl.TFRecords(f"{jobs.DATA}/records"), rl.TarShards(f"{jobs.DATA}/tars")
    with pytest.raises(TypeError, match="not known"):
        len(rl.Loader(sources[0]))
    monkeypatch.setenv("RINGLOAD_CACHE", "cache")
    assert [len(rl.Loader(source)) for source in sources] == [11, 11]


@pytest.mark.skipif(not CAN_INDEX, reason="this build or processor has no JPEG index")
def test_the_jpeg_index_serves():
    with jobs.loader_of(jobs.indexed()) as loader:
        jobs.digests(loader)
        index = loader.stats().index
    assert (index["hits"], index["built"]) == (2, 0)
