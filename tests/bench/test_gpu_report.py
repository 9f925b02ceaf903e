"""The GPU report loses no result to a part that goes wrong. CI also rehearses the real parts."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import gone, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def kit(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "bench", tmp_path / "bench")
    return tmp_path


def replace_part(kit, name, *lines):
    body = "\n    ".join(["def run(part):", "import os, time", *lines])
    (kit / "bench" / "gpu_parts" / f"{name}.py").write_text(body)


def report(kit, *arguments):
    command = [sys.executable, kit / "bench" / "gpu_report.py", *arguments]
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(command, cwd=kit, env=variables, capture_output=True, text=True)


def results(kit):
    lines = (kit / "gpu-report" / "results.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def test_a_crash_or_a_hang_costs_only_the_rest_of_its_part(kit):
    replace_part(kit, "transfer", "part.report(saved=1)", "os.abort()")
    replace_part(kit, "memory", "part.report(saved=2)")
    replace_part(kit, "graph", "if pid := os.fork(): part.report(saved=pid)", "time.sleep(100)")
    run = report(kit, "transfer", "memory", "graph", "resnet", "--rehearse", "--minutes", "0.15")

    first, second, child = (each["saved"] for each in results(kit) if "saved" in each)
    statuses = [each["status"].split()[0] for each in results(kit) if "status" in each]
    assert (first, second, statuses) == (1, 2, ["failed", "done", "stopped", "not"])
    assert run.returncode == 1 and run.stdout.endswith("again: transfer graph resnet\n")
    assert (kit / "gpu-report" / "log.txt").read_text().count('graph.py", line 4') == 1
    wait_until(lambda: gone(child))


def test_a_missed_target_is_a_result_and_a_rehearsal_has_no_verdict(kit):
    targets = ["least=2", "least=2.1", "most=2", "most=0"]
    replace_part(kit, "scaling", *(f"part.judge('x', [9, 1, 2], {target})" for target in targets))
    assert report(kit, "scaling").returncode == report(kit, "scaling", "--rehearse").returncode == 0
    verdicts = [each["verdict"] for each in results(kit) if "verdict" in each]
    assert verdicts == ["met", "missed"] * 2 + ["none"] * 4


def test_photos_are_generated_where_none_are_given(kit, monkeypatch):
    monkeypatch.delenv("RINGLOAD_DATA", raising=False)
    distinct = "len({path.read_bytes() for path in part.photos().glob('*/*')})"
    replace_part(kit, "scaling", f"part.report(distinct={distinct} / part.photo_count)")
    report(kit, "scaling", "--rehearse")
    assert results(kit)[0]["photos"] == "generated" and results(kit)[1]["distinct"] == 1


def test_without_a_gpu_the_tests_are_not_taken_for_passed(kit):
    run = report(kit, "tests")
    assert run.returncode == 1 and "add --rehearse" in run.stdout


def test_a_kit_for_another_python_says_how_to_build_the_right_one(kit):
    (kit / "wheels").mkdir()
    (kit / "wheels" / "ringload-0.1.0-cp39-cp39-manylinux_2_34_x86_64.whl").touch()
    run = report(kit)
    assert run.returncode == 1 and "KIT_PYTHON={}.{}".format(*sys.version_info) in run.stderr
