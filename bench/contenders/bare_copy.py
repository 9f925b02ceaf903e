"""The limit for transport: every core copies samples into shared memory, and nobody takes them."""

from __future__ import annotations

import itertools
import mmap
import multiprocessing
from collections.abc import Iterator
from typing import Any

import numpy as np

from workloads import Job, ReadyArrays

VERSIONS = {"numpy": np.__version__}
SLOTS = 4


def transport(job: Job) -> Iterator[Any]:
    source, context = ReadyArrays(), multiprocessing.get_context("fork")
    sample, labels = source[0][0], np.zeros(job.batch_size)
    memory = mmap.mmap(-1, SLOTS * job.batch_size * sample.nbytes)
    slots = np.ndarray((SLOTS, job.batch_size, *sample.shape), sample.dtype, memory)
    done = context.Semaphore(0)

    def copy(worker: int) -> None:
        for slot in itertools.cycle(slots):
            for row in range(worker, job.batch_size, job.workers):
                slot[row] = source[row][0]
            done.release()

    for worker in range(job.workers):
        context.Process(target=copy, args=(worker,), daemon=True).start()
    while True:
        for _ in range(job.workers):
            done.acquire()
        yield slots[0], labels
