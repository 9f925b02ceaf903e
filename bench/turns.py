"""Run one workload in turns for compare.py: read how long, and answer with samples a second."""

from __future__ import annotations

import json
import sys
import time

import ringload
from measure import check, consume, warmed_up
from workloads import WORKLOADS


def answer(value: object) -> None:
    """The process is stopped next. A worker that is still reading would take that for slow storage,
    so the workers first get a moment to fill the ring."""
    time.sleep(0.05)
    print(value, flush=True)


def main() -> None:
    request = json.loads(sys.argv[1])
    workload, workers = WORKLOADS[request["workload"]], request["workers"]
    batches = warmed_up(request)
    answer(ringload.__file__)
    for line in sys.stdin:
        lead_seconds, seconds = map(float, line.split())
        check(batches, workload)
        consume(batches, lead_seconds, workers)
        count, elapsed = consume(batches, seconds, workers)
        answer(count * workload.batch_size / elapsed)


if __name__ == "__main__":
    main()
