"""The per-sample loop, and the order and random draws that it derives from positions."""

from libc.stdint cimport int64_t, uint64_t

from c_ring cimport *

import numpy as np


def mix(*values):
    """A 64-bit hash of a sequence of 64-bit values."""
    cdef uint64_t key = 0
    for value in values:
        key = order_hash(key, value)
    return key


def source_rows(key, uint64_t size, uint64_t lap, uint64_t start, uint64_t stride, Py_ssize_t count,
                bint carry_on):
    """The rows at `count` places of a source's order, shuffled unless `key` is None.

    Places past the end repeat lap `lap`, or with `carry_on` run into the laps after it.
    """
    rows = np.empty(count, np.int64)
    cdef int64_t[::1] out = rows
    cdef bint shuffle = key is not None
    cdef uint64_t seed = key if shuffle else 0, place
    cdef Py_ssize_t index
    for index in range(count):
        place = start + index * stride
        out[index] = place % size
        if shuffle:
            out[index] = order_permute(
                order_hash(seed, lap + (place // size if carry_on else 0)), size, place % size)
    return rows


cdef class Draw:
    """The random numbers of one op for one sample."""

    cdef uint64_t state

    def __init__(self, uint64_t key=0):
        self.state = key

    cpdef uint64_t bits(self) noexcept:
        self.state += ORDER_GOLDEN
        return order_scramble(self.state)

    cpdef double uniform(self, double low, double high) noexcept:
        return low + (high - low) * ((self.bits() >> 11) * (1.0 / 9007199254740992.0))

    def chance(self, double p):
        return self.uniform(0, 1) < p

    def below(self, uint64_t limit):
        if not limit:
            raise ValueError("Cannot draw from an empty range.")
        return self.bits() % limit


cdef class Steps:
    """Sends samples through `fetch`, `steps` and a sink, and times each of these stages.

    `counters` is this worker's row of the shared table: the row and stage that it is in, then
    nanoseconds and calls for each stage. `fail(row, key, stage, error)` hears of exceptions.
    """

    cdef object fetch, fail
    cdef list steps
    cdef int64_t[::1] counters
    cdef Draw draw

    def __init__(self, fetch, list steps, fail, int64_t[::1] counters not None):
        if counters.shape[0] < 2 + 2 * (len(steps) + 2):
            raise ValueError("The counters have no room for every stage.")
        self.fetch, self.steps, self.fail, self.counters = fetch, steps, fail, counters
        self.draw = Draw()

    cdef inline int64_t leave(self, Py_ssize_t stage, int64_t since) noexcept:
        cdef int64_t now = sys_now_ns()
        self.counters[2 + 2 * stage] += now - since
        self.counters[3 + 2 * stage] += 1
        self.counters[1] = stage + 1
        return now

    def run(self, list keys, Py_ssize_t first, uint64_t epoch_key, uint64_t position,
            uint64_t stride, Py_ssize_t run_rows, reseed, cancelled, sink):
        """Fill the rows from `first`, at which a run starts. `position` is that of row 0."""
        cdef Py_ssize_t row, stage, last = len(self.steps) + 1
        cdef uint64_t sample_key
        cdef int64_t clock = sys_now_ns()
        for row in range(first, first + len(keys)):
            if cancelled():
                break
            key = keys[row - first]
            sample_key = order_hash(epoch_key, position + row * stride)
            if reseed is not None and row % run_rows == 0:
                reseed(sample_key)
            self.counters[0] = position + row * stride
            self.counters[1] = stage = 0
            try:
                sample = self.fetch(key)
                clock = self.leave(0, clock)
                for stage in range(1, last):
                    self.draw.state = order_hash(sample_key, stage)
                    sample = self.steps[stage - 1](sample, self.draw)
                    clock = self.leave(stage, clock)
                stage = last
                sink(row, sample)
                clock = self.leave(last, clock)
            except Exception as error:
                self.fail(row, key, stage, error)
            sample = None
        self.counters[1] = -1
