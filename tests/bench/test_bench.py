"""`python -m ringload.bench`, run as a user would."""

import gzip
import html.parser
import itertools
import json
import os
import signal
import subprocess
import sys
import tarfile
from importlib.util import find_spec

import pytest
from PIL import Image
from records import example, framed

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "ringload.bench", "--workers", "2", "--size", "32"]


def bench(*arguments, **variables):
    return subprocess.run(
        [*COMMAND, "--seconds", "0.1", *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | variables,
    )


def flat_folder(root):
    root.mkdir(parents=True, exist_ok=True)
    for index in range(3):
        Image.new("RGB", (48, 40), (80 * index, 0, 0)).save(root / f"{index}.jpg")
    return root


def assert_refused(result, culprit):
    assert result.returncode != 0
    assert result.stdout == ""
    assert culprit in result.stderr
    assert "Traceback" not in result.stderr


def test_synthetic_run_says_so_and_leaves_no_files(tmp_path):
    result = bench(TMPDIR=str(tmp_path))
    assert result.returncode == 0, result.stderr
    assert "synthetic" in result.stdout
    assert "samples a second" in result.stdout
    assert not list(tmp_path.iterdir())


def test_json_report_of_a_flat_folder_smaller_than_a_batch(tmp_path):
    result = bench(flat_folder(tmp_path), "--json", FORCE_COLOR="1")
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert (report["samples"], report["synthetic"]) == (3, False)
    assert report["settings"] == {
        "batch_size": 128,
        "workers": 2,
        "size": 32,
        "device": None,
        "step_ms": 0,
    }
    ours = report["loaders"]["ringload"]
    assert ours["samples_per_second"] == pytest.approx(3 * ours["batches_per_second"])
    assert ours["workers_memory_bytes"] > 0


def test_file_names_stay_text(tmp_path):
    result = bench(flat_folder(tmp_path / "[red]:smile:\x1b[2J"))
    assert "[red]:smile:\\x1b[2J" in result.stdout


@pytest.mark.skipif(not find_spec("torchvision"), reason="needs torchvision")
def test_compare_measures_both_loaders(tmp_path):
    result = bench(flat_folder(tmp_path), "--compare", "--json")
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert list(report["loaders"]) == ["ringload", "DataLoader"]
    assert report["speedup"] > 0


def test_compare_without_torch_says_what_to_install(tmp_path):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError('No module named torch')")
    search_path = os.pathsep.join([str(tmp_path), *sys.path])
    result = bench(flat_folder(tmp_path / "images"), "--compare", PYTHONPATH=search_path)
    assert_refused(result, "pip install torch torchvision")


def test_missing_and_empty_folders_are_named(tmp_path):
    assert_refused(bench(tmp_path / "absent"), "absent")
    assert_refused(bench(tmp_path), tmp_path.name)


def test_bad_image_is_named(tmp_path):
    (flat_folder(tmp_path) / "broken.jpg").write_text("not an image")
    assert_refused(bench(tmp_path), "broken.jpg")


@pytest.mark.parametrize("flag", ["--batch-size=0", "--seconds=nan", "--workers=-1"])
def test_bad_flag_is_named(flag):
    assert_refused(bench(flag), f"{flag.partition('=')[0]} must be")


def test_interrupt_exits_cleanly(tmp_path):
    process = subprocess.Popen(
        [*COMMAND, "--seconds", "600", "--log-interval", "1"],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        start_new_session=True,
        # A shell starts background jobs with SIGINT ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with process:
        try:
            # Not sooner: Cython's modules can swallow a KeyboardInterrupt while they are imported.
            next(line for line in process.stderr if "steps/s" in line)
            assert any(tmp_path.glob("*/*/255.jpg"))
            os.killpg(process.pid, signal.SIGINT)
            _, errors = process.communicate()
        finally:
            process.kill()
    assert process.returncode == -signal.SIGINT
    assert errors.endswith("interrupted\n")
    assert "Traceback" not in errors
    assert not list(tmp_path.iterdir())


@pytest.mark.torch
def test_a_slow_step_hides_the_loader(tmp_path):
    result = bench(flat_folder(tmp_path), "--json", "--device", "cpu", "--step-ms", 50)
    measured = json.loads(result.stdout)["loaders"]["ringload"]
    assert measured["batches_per_second"] <= 20 and 0 <= measured["wait_share"] < 1


@pytest.mark.torch
def test_a_missing_gpu_is_explained(tmp_path):
    assert_refused(bench(flat_folder(tmp_path), "--device", "cuda:99"), "device='cuda:99'")


def test_lists_and_shards_are_recognised(tmp_path):
    images = flat_folder(tmp_path / "images")
    (images / "list.txt").write_text("0.jpg 1\n1.jpg 0\n2.jpg 1\n")
    with tarfile.open(tmp_path / "shard.tar", "w") as archive:
        archive.add(images / "0.jpg", "0.jpg")
    for name, value in ("pictures", (images / "0.jpg").read_bytes()), ("spark", [0.5]):
        (tmp_path / name).mkdir()
        (tmp_path / name / "part-0.gz").write_bytes(gzip.compress(framed([example(x=value)] * 3)))
    for name in ("images/list.txt", "shard.tar", "pictures", "spark"):
        result = bench(tmp_path / name, "--json")
        assert result.returncode == 0, result.stderr
        assert ("Decode" in json.loads(result.stdout)["ops"]) == (name != "spark")


OWN = """
import time, ringload as rl
def my_blur(x):
    time.sleep(0.005)
    return x
def make():
    return rl.Loader(range(1000), [my_blur], batch_size=4)
def wrong():
    return []
"""


def test_the_users_loader_is_swept_and_logged(tmp_path):
    (tmp_path / "mine.py").write_text(OWN)
    flags = "--workers", "1,4", "--steps", 30, "--log-interval", 10, "--json"
    result = bench("mine:make", *flags, PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    report = json.loads(result.stdout)
    assert list(report["loaders"]) == ["workers=1", "workers=4"]
    assert report["recommended_workers"] == 4
    assert (report["stats"]["batches"], report["stats"]["verdict"]["stage"]) == (30, "my_blur")
    assert result.stderr.count("steps/s") == 6
    assert_refused(bench(f"{tmp_path}/mine.py:wrong"), "must return a ringload loader")
    assert_refused(bench(f"{tmp_path}/mine.py:absent"), "no function 'absent'")


def test_the_users_file_may_define_what_is_pickled(tmp_path):
    (tmp_path / "my-job.py").write_text(
        "import collections, ringload as rl\n"
        "Pair = collections.namedtuple('Pair', 'x y')\n"
        "def pair(x): return Pair(x, x)\n"
        "def make(): return rl.Loader(range(9), [pair], start_method='spawn')\n"
    )
    result = bench(f"{tmp_path}/my-job.py:make", "--steps", 2)
    assert result.returncode == 0, result.stderr


def test_trace_has_a_track_for_everyone(tmp_path):
    result = bench(flat_folder(tmp_path / "images"), "--steps", 50, "--trace", tmp_path / "t.json")
    assert result.returncode == 0, result.stderr
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    spans = [event for event in events if event["ph"] == "X"]
    found = {(tracks[span["tid"]].split()[0], span["name"]) for span in spans}
    assert found >= {("trainer", "next()"), ("worker", "Decode"), ("slot", "ready")}
    for track in tracks:
        own = sorted((span["ts"], span["dur"]) for span in spans if span["tid"] == track)
        assert all(0 <= d <= b - a + 0.002 for (a, d), (b, _) in itertools.pairwise(own))


def test_page_stands_alone_and_keeps_names_as_text(tmp_path):
    evil = "<img src=x onerror=alert(1)>"
    folder = flat_folder(tmp_path / "<b>" / evil)
    (folder / "0.jpg").rename(folder / "<script>.jpg")
    result = bench(folder.parent, "--html", tmp_path / "page.html")
    assert result.returncode == 0, result.stderr
    tags, texts, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "page.html").read_text())
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert len(sources) == 3 and all(source.startswith("data:image/png") for source in sources)
    assert {"polyline", "script"} & {tag for tag, _ in tags} == {"polyline"}
    assert {f"0: {evil}", "<script>.jpg"} <= set(texts)


def test_doctor_reports_the_kernels_in_use():
    command = [sys.executable, "-m", "ringload", "doctor"]
    output = subprocess.check_output(command, text=True, env=os.environ | {"RINGLOAD_SIMD": "0"})
    facts = {line[:14].strip(): line[14:] for line in output.splitlines()}
    assert facts["SIMD"] == "portable" and facts["JPEG index"].startswith("no")
    assert int(facts["usable cores"]) >= 1 and facts["pinning"]
