"""In runs with a known cause, the verdict names it. `bench/storage.py` measures the remedies."""

import time

import psutil
import pytest
from scenarios import CORES, SCENARIOS, run_scenario

pytestmark = [pytest.mark.slow, pytest.mark.skipif(CORES < 2, reason="needs two cores")]


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_cause_is_named(name, tmp_path):
    """Other tests take cores too, and then that is a true cause. So it has several tries."""
    scenario, verdicts = SCENARIOS[name], []
    pytest.importorskip("torch" if name.startswith("tiny_batches") else "aiohttp")
    for seconds in (0.3, 0.6, 1, 2):
        verdicts.append(verdict := run_scenario(scenario, tmp_path, False, seconds).verdict)
        says_all = all(phrase in verdict.text for phrase in scenario.phrases)
        if (verdict.limit, verdict.stage) == scenario[:2] and says_all:
            return
        if verdict.limit == "contention" and scenario.needs_idle_machine:
            psutil.cpu_percent()
            time.sleep(0.2)
            if psutil.cpu_percent() * CORES > 30:
                pytest.skip("the machine really is busy")
    pytest.fail("\n".join(verdict.text for verdict in verdicts))
