"""The DataLoader contender's own programs, with only the import changed."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from contenders import dataloader, ringload
from ringload.torch import DataLoader
from workloads import Job

VERSIONS = ringload.VERSIONS


def __getattr__(workload: str) -> Any:
    def run(job: Job) -> Iterator[Any]:
        dataloader.DataLoader = functools.partial(DataLoader, native=job.variant != "import")
        if job.variant == "own":
            from ringload.torch import open_image

            dataloader.open_image = open_image
        return getattr(dataloader, workload)(job)

    return run
