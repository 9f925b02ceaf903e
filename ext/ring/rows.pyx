"""The per-sample loop, and the order and random draws that it derives from positions."""

from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int64_t, uint64_t

from c_ring cimport *
from ringload._native.meter cimport *

import numpy as np

cdef enum:
    MANTISSA_BITS = 53

cdef double MANTISSA_STEP = 2.0 ** -<int>MANTISSA_BITS


def mix(*values):
    """A 64-bit hash of a sequence of 64-bit values."""
    cdef uint64_t key = 0
    for value in values:
        key = order_hash(key, value)
    return key


def source_rows(key, uint64_t size, uint64_t pass_number, uint64_t start, uint64_t stride,
                Py_ssize_t length, bint carry_on):
    """The rows at `length` places of a source's order, shuffled unless `key` is None.

    Places past the end repeat the pass, or with `carry_on` run into the passes after it.
    """
    rows = np.empty(length, np.int64)
    cdef int64_t[::1] out = rows
    cdef bint shuffle = key is not None
    cdef uint64_t seed = key if shuffle else 0, place
    cdef Py_ssize_t index
    for index in range(length):
        place = start + index * stride
        out[index] = place % size
        if shuffle:
            out[index] = order_permute(
                order_hash(seed, pass_number + (place // size if carry_on else 0)), size,
                place % size)
    return rows


cdef class Rng:
    """The random numbers of one op for one sample.

    The same seed gives the same numbers, whatever the workers and their timing. The loader reuses
    the object, so draw at once and do not keep it.
    """

    cdef uint64_t state

    def __init__(self, uint64_t key=0):
        self.state = key

    cpdef uint64_t bits(self) noexcept:
        """64 random bits. `np.random.default_rng(rng.bits())` gives a whole generator."""
        self.state += ORDER_GOLDEN
        return order_scramble(self.state)

    cpdef double uniform(self, double low, double high) noexcept:
        """A float from `low` up to, but not including, `high`."""
        return low + (high - low) * ((self.bits() >> (64 - MANTISSA_BITS)) * MANTISSA_STEP)

    def chance(self, double p):
        """True with probability `p`."""
        return self.uniform(0, 1) < p

    def below(self, uint64_t limit):
        """An integer from 0 to `limit` - 1."""
        if not limit:
            raise ValueError("Cannot draw from an empty range.")
        return self.bits() % limit


cdef class Steps:
    """Sends samples through `fetch`, `steps` and a sink, and keeps the running `meter` informed.

    `fail(row, key, stage, error)` hears of exceptions. `slow(key, nanoseconds, stage)` hears of a
    sample that took longer than it last returned.
    """

    cdef object fetch, fail, slow
    cdef list steps
    cdef Meter meter
    cdef Rng rng
    cdef int fetch_stage
    cdef public object recall  # It may give for a key what step `recall_step` would return.
    cdef public int recall_step
    cdef int64_t slow_ns

    def __init__(self, fetch, int fetch_stage, list steps, fail, slow, Meter meter not None):
        self.fetch, self.fetch_stage, self.steps = fetch, fetch_stage, steps
        self.fail, self.slow, self.meter, self.rng = fail, slow, meter, Rng()

    def run(self, list keys, Py_ssize_t first, uint64_t epoch_key, uint64_t position,
            uint64_t stride, Py_ssize_t range_rows, reseed, cancelled, sink):
        """Fill the rows from `first`, at which a row range starts. `position` is that of row 0."""
        cdef Meter meter = self.meter
        cdef Py_ssize_t row, number, done
        cdef uint64_t sample_key
        cdef int64_t elapsed
        cdef int stage, overflow
        for row in range(first, first + len(keys)):
            if cancelled():
                break
            key = keys[row - first]
            sample_key = order_hash(epoch_key, position + row * stride)
            meter.now[<int>POSITION] = position + row * stride
            meter.now[<int>KEY] = (
                PyLong_AsLongLongAndOverflow(key, &overflow) if type(key) is int else -1)
            stage = self.fetch_stage if self.recall is None else OPS + self.recall_step
            enter(stage)
            elapsed, meter.longest_ns = -meter.own_ns(), 0
            if reseed is not None and row % range_rows == 0:
                reseed(sample_key)
            try:
                if self.recall is None:
                    sample, done = self.fetch(key), 0
                elif (sample := self.recall(key)) is None:
                    stage = self.fetch_stage
                    enter(stage)
                    sample, done = self.fetch(key), 0
                else:
                    done = self.recall_step + 1
                for number in range(done, len(self.steps)):
                    stage = OPS + number
                    enter(stage, self.recall is None or number != self.recall_step)
                    self.rng.state = order_hash(sample_key, number + 1)
                    sample = self.steps[number](sample, self.rng)
                stage = WRITE
                enter(stage)
                sink(row, sample)
            except Exception as error:
                if meter.now[<int>OUTER] >= OPS:  # Perhaps an earlier op, whose work was deferred.
                    stage = meter.now[<int>OUTER]
                self.fail(row, key, stage, error)
            sample = None
            enter(IDLE, 0)
            count(SAMPLES)
            elapsed += meter.own_ns()
            if elapsed > self.slow_ns:
                self.slow_ns = self.slow(key, elapsed, meter.longest_stage)
