"""Run one workload in turns for compare.py: read how long, and answer with samples a second."""

from __future__ import annotations

import json
import sys

import ringload
from measure import check, consume, warmed_up
from workloads import WORKLOADS


def main() -> None:
    request = json.loads(sys.argv[1])
    workload, workers = WORKLOADS[request["workload"]], request["workers"]
    batches = warmed_up(request)
    print(ringload.__file__, flush=True)
    for line in sys.stdin:
        lead_seconds, seconds = map(float, line.split())
        check(batches, workload)
        consume(batches, lead_seconds, workers)
        count, elapsed = consume(batches, seconds, workers)
        print(count * workload.batch_size / elapsed, flush=True)


if __name__ == "__main__":
    main()
