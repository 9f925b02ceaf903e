"""A reader who follows docs/tutorial.md, block by block, sees what the page promises."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.torch, pytest.mark.timeout(300)]

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"
STEPS = 120


def is_running(session):
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                return True
    return False


def output_of_shell(commands, folder):
    """The commands must succeed, and leave no process behind."""
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with subprocess.Popen(
        ["bash", "-e", "-c", commands],
        cwd=folder,
        env={**os.environ, "PATH": search},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            output = shell.communicate(timeout=110)[0]
            assert shell.returncode == 0, output
            wait_until(lambda: not is_running(shell.pid))
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            raise
    return output


def follow(blocks, folder):
    """Saves each Python block under its name, and yields the output of each shell block."""
    for language, text in blocks:
        if language == "python":
            (folder / re.match(r"# (\w+\.py)\n", text)[1]).write_text(text)
        elif language == "sh" and not text.startswith("pip install"):
            yield output_of_shell(text, folder)


def accuracies(output):
    return [int(percent) for percent in re.findall(r"accuracy (\d+)%", output)]


def verdict(output):
    return " ".join(re.search(r"The loop waits.*?\n\n", output, re.S)[0].split())


def busiest_stage(output):
    """The row of the workers' table with the most seconds on a core."""
    heading, *rows = re.search(r"(?ms)^workers .*?(?=\n  idle|\n\n)", output)[0].splitlines()
    no_core = slice(*re.search("no core", heading).span())

    def computing(row):
        return float(row.split()[1]) * (100 - int(row[no_core].strip(" %") or 0))

    return max(rows, key=computing).split()[0]


def test_the_tutorial_keeps_its_promises(tmp_path):
    blocks = re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.S)
    shown = [text for language, text in blocks if language == "text"]
    _, batch, slow, fast, killed, resumed, compared = outputs = list(follow(blocks, tmp_path))
    print(*outputs, sep="\n")

    assert batch in shown

    for output in slow, fast:
        first, *_, last = accuracies(output)
        assert first < 50 and last > 85

    # As the page says, a busy machine gets the blame instead.
    assert re.search("soften.* That is your code|Other programs", verdict(slow))
    assert busiest_stage(slow) == "soften"
    assert "your code" not in verdict(fast) and "soften" not in fast

    assert "New workers take over; no sample is lost" in killed
    assert "The loop waits" not in killed

    saved = int(re.search(r"resuming after step (\d+)", resumed)[1])
    assert 40 <= saved < STEPS
    undisturbed = (tmp_path / "fast.log").read_text().splitlines()
    disturbed = (tmp_path / "killed.log").read_text().splitlines()
    before_the_kill = len(disturbed) - (STEPS - saved)
    assert len(undisturbed) == STEPS and before_the_kill >= 50
    assert disturbed == undisturbed[:before_the_kill] + undisturbed[saved:]
    assert compared == "identical\n" and compared in shown
