"""The Python in the README and in docs/ runs, and their links lead somewhere."""

import contextlib
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from annotated import write_coco, write_yolo
from manual import data, images, operations, trainers
from media import speech, write_sound, write_video
from records import example, framed, tar
from support import jpeg, output_of, photo

import ringload as rl
import ringload.extend
import ringload.torch
from ringload import ops

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
READERS = (data, images, operations, trainers)
SETUPS = {page: setup for module in READERS for page, setup in module.SETUPS.items()}
NEEDS_FRAMEWORKS = {page for module in READERS for page in module.NEEDS_FRAMEWORKS}


def name_of(page):
    return str(page.relative_to(ROOT)).removeprefix("docs/")


@pytest.fixture(scope="module")
def media_files(tmp_path_factory):
    root = tmp_path_factory.mktemp("media")
    for number in range(2):
        write_video(root / f"{number}.mp4", 40, sound=speech(1.6)[0])
        write_sound(root / f"{number}.flac", speech(1 + number), 16_000, "flac")
    return root


@pytest.fixture
def users_folder(folder, media_files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for split in ("train", "val"):
        shutil.copytree(folder, f"imagenet/{split}")
    Path("train.txt").write_text("imagenet/train/a/00.jpg 0\nimagenet/train/b/01.jpg 1\n")
    write_coco(Path("coco/train2017"), Path("coco/annotations/instances_train2017.json"))
    write_yolo(Path("yolo"))
    for name, copies in (("kinetics", "*.mp4"), ("speech", "*.flac")):
        Path(name, "train", "a").mkdir(parents=True)
        for path in media_files.glob(copies):
            shutil.copy(path, f"{name}/train/a")
    Path("records").mkdir()
    record = example(series=np.ones(93, "f4"), tokens=[1, 2], label=1)
    Path("records/part-0").write_bytes(framed([record] * 4))
    for shard in range(2):
        members = [("0.jpg", jpeg(photo(40, 40))), ("0.cls", b"1")]
        Path(f"train-{shard:03}.tar").write_bytes(tar(members))


def examples_of(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.S)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.frameworks] * (name_of(page) in NEEDS_FRAMEWORKS))
        for page in PAGES
        if examples_of(page) and page.name != "tutorial.md"  # test_tutorial.py follows that.
    ],
    ids=name_of,
)
@pytest.mark.slow
def test_examples_run(page, users_folder, monkeypatch):
    """A page's blocks share their variables. `step` stands for the user's training step."""
    names = {"step": lambda *_, **__: None}
    if page.parent == ROOT / "docs":  # The README and the how-tos can be pasted as they are.
        names |= {"rl": rl, "ops": ops, "np": np}
    with contextlib.ExitStack() as stack:
        stack.callback(names.clear)
        if setup := SETUPS.get(name_of(page)):
            names |= setup(monkeypatch, stack) or {}
        for block in examples_of(page):
            exec(compile(block, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_api_page_has_every_public_name():
    listed = re.findall(r"auto\w+:: (\S+)", (ROOT / "docs" / "api.md").read_text())
    modules = (rl, ops, ringload.torch, ringload.extend)
    public = {f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    public |= {"ringload.huggingface.prepare", "ringload.huggingface.TrainerMixin"}
    assert sorted(listed) == sorted(public - {"ringload.ops"})


def test_the_readmes_example_runs_when_pasted_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = examples_of(ROOT / "README.md")
    assert output_of(tmp_path, example).count("(128, 3, 224, 224) (128,)\n") == 4


def test_every_example_script_is_listed():
    listed = re.findall(r"\(\.\./examples/(.*?)\)", (ROOT / "docs" / "examples.md").read_text())
    assert sorted(listed) == sorted(path.name for path in ROOT.glob("examples/*.py"))


def test_the_design_page_names_each_module_of_the_core_once():
    package, text = ROOT / "src" / "ringload", (ROOT / "docs" / "design.md").read_text()
    named = re.findall(r"`([\w/]+\.(?:py|pyx|c|h))`", text)
    core = [
        path.relative_to(package) for path in package.glob("_*/*.py") if path.stem != "__init__"
    ]
    core = [path for path in core if path.parent.name != "_cli"]
    for path in [*core, *(path.relative_to(ROOT) for path in ROOT.glob("ext/*/*.pyx"))]:
        assert named.count(str(path)) == 1, path
    assert all((package / name).exists() or (ROOT / name).exists() for name in named)
