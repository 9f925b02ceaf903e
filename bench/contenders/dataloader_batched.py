"""DataLoader tuned for arrays in memory: no workers, and one gather in place of collation."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, default_convert

from workloads import Job, small_images

VERSIONS = {"torch": version("torch")}


class _Rows:
    def __init__(self, *fields: Any) -> None:
        self._fields = fields

    def __len__(self) -> int:
        return len(self._fields[0])

    def __getitems__(self, indices: list[int]) -> list[Any]:
        rows = np.array(indices)
        return [field.take(rows, axis=0) for field in self._fields]


def arrays(job: Job) -> Iterator[Any]:
    dataset: Any = _Rows(*small_images())
    loader = DataLoader(
        dataset, batch_size=job.batch_size, shuffle=True, drop_last=True, collate_fn=default_convert
    )
    while True:
        yield from loader
