"""The tests marked `gpu`, a file at a time, and the benchmark command on the device."""

import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from gpu_parts import Part
from gpu_report import ROOT

# Stock pytest, whatever plugins the machine has. A timeout by signal could not end a driver call.
PYTEST = "-m pytest -p pytest_timeout -p no:cacheprovider --timeout-method thread -v -rP --tb short"


def run_file(part: Part, file: Path) -> bool:
    """Whether it passed."""
    name = file.name
    summary = part.scratch / f"{name}.xml"
    # A rehearsal skips the tests marked `gpu`, so it adds the simulated twin of the longest.
    chosen = ["-k", "gpu and not simulated or thousands"] if part.rehearsal else ["-m", "gpu"]
    status = subprocess.run(
        [sys.executable, *PYTEST.split(), *chosen, "--junitxml", summary, file],
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    ).returncode
    if not summary.exists():
        part.report(file=name, failed=f"pytest crashed or hung, with exit status {status}")
        return False
    cases = [*ElementTree.parse(summary).iter("testcase")]
    skipped = [case for case in cases if case.findall("skipped")]
    failed = [case.get("name") for case in cases if case.findall("failure") + case.findall("error")]
    passed = len(cases) - len(skipped) - len(failed)
    part.report(file=name, passed=passed, skipped=len(skipped), failed=failed)
    return status == 0 and (passed > 0 or part.rehearsal)


def run_command(part: Part) -> bool:
    arguments = f"-m ringload.bench --device {part.device} --seconds 2 --step-ms 50"
    status = subprocess.run([sys.executable, *arguments.split()]).returncode
    part.report(command=f"python {arguments}", exit_status=status)
    return status == 0


def run(part: Part) -> None:
    files = sorted(ROOT.glob("tests/**/test_*.py"), reverse=True)
    files.sort(key=lambda file: file.name != "test_transfer.py")  # It matters most.
    on_gpu = [file for file in files if re.search(r"mark\.gpu|\(gpu\b", file.read_text())]
    outcomes = [run_file(part, file) for file in on_gpu]
    sys.exit(not all([*outcomes, run_command(part)]))
