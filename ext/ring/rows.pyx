"""The per-sample loop, and the order and random draws that it derives from positions."""

from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.ref cimport Py_REFCNT
from libc.stdint cimport int64_t, uint64_t

from c_ring cimport *
from ringload._native.meter cimport *

import numpy as np

cdef enum:
    MANTISSA_BITS = 53
    TAG_SHIFT = 48

KEY_TAG_SHIFT = TAG_SHIFT  # Where there are several routes, a key has its route's number here.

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
    if shuffle and length > 0 and start + (length - 1) * stride < size:
        for index in range(length):
            out[index] = start + index * stride
        order_permute_all(order_hash(seed, pass_number), size, <uint64_t *>&out[0], length)
        return rows
    for index in range(length):
        place = start + index * stride
        out[index] = place % size
        if shuffle:
            out[index] = order_permute(
                order_hash(seed, pass_number + (place // size if carry_on else 0)), size,
                place % size)
    return rows


def rows_at(key, uint64_t size, const int64_t[:] passes not None, const int64_t[:] places not None):
    """As `source_rows` with `carry_on`, for any places, each with a pass of its own."""
    rows = np.empty(len(places), np.int64)
    cdef int64_t[::1] out = rows
    cdef bint shuffle = key is not None
    cdef uint64_t seed = key if shuffle else 0, place
    cdef Py_ssize_t index
    for index in range(len(places)):
        place = places[index]
        out[index] = place % size
        if shuffle:
            out[index] = order_permute(
                order_hash(seed, passes[index] + place // size), size, place % size)
    return rows


cdef class Rng:
    """The random numbers of one op for one sample.

    The same seed gives the same numbers, whatever the workers and their timing. The loader reuses
    the object, so draw at once and do not keep it.
    """

    def __init__(self, uint64_t key=0):
        self.state = key

    cpdef uint64_t bits(self) noexcept:
        """64 random bits. `np.random.default_rng(rng.bits())` gives a whole generator."""
        self.state += ORDER_GOLDEN
        return order_scramble(self.state)

    cpdef double uniform(self, double low, double high) noexcept:
        """A float from `low` up to, but not including, `high`."""
        return low + (high - low) * ((self.bits() >> (64 - MANTISSA_BITS)) * MANTISSA_STEP)

    cpdef bint chance(self, double p) noexcept:
        """True with probability `p`."""
        return self.uniform(0, 1) < p

    cpdef uint64_t below(self, uint64_t limit) except? 0:
        """An integer from 0 to `limit` - 1."""
        if not limit:
            raise ValueError("Cannot draw from an empty range.")
        return self.bits() % limit


cdef class Call:
    """A step, or an edit of a field, that the loop runs without the interpreter."""

    def __call__(self, value, Rng rng not None):
        return self.call(value, rng)

    cdef object call(self, value, Rng rng):
        raise NotImplementedError

    cdef object call_on_own(self, value, Rng rng):
        """The same for a value that nothing else refers to, and that it may therefore reuse."""
        return self.call(value, rng)


cdef class PythonCall(Call):
    cdef object function

    def __init__(self, function):
        self.function = function

    cdef object call(self, value, Rng rng):
        return self.function(value, rng)


cdef Call as_call(function):
    return function if isinstance(function, Call) else PythonCall(function)


cdef class Fetch:
    """A native reader of rows. It is told the next one, so that memory can send it meanwhile."""

    cdef void expect(self, Py_ssize_t index) noexcept:
        pass


cdef class Route:
    """The way of some samples: `fetch(key)`, and then `steps`, which are the ops `numbers`.

    A step that is marked in `changes_count` returns an iterable of samples. `recall` may give for a
    key what step `recall_step` would return.
    """

    cdef list steps, numbers, changes_count
    cdef int fetch_stage
    cdef public object fetch, recall
    cdef public int recall_step

    def __init__(self, fetch, int fetch_stage, list steps, list numbers, list changes_count):
        self.fetch, self.fetch_stage, self.recall_step = fetch, fetch_stage, -1
        self.steps = [as_call(step) for step in steps]
        self.numbers, self.changes_count = numbers, changes_count


cdef class Steps:
    """Sends samples along their routes into a sink, and keeps the running `meter` informed.

    `fail(row, key, stage, error)` hears of exceptions. `slow(key, nanoseconds, stage)` hears of a
    sample that took longer than it last returned.
    """

    cdef object fail, slow, sink, key
    cdef list routes
    cdef Meter meter
    cdef Rng rng
    cdef int stage
    cdef Py_ssize_t row
    cdef int64_t slow_ns

    def __init__(self, list routes, slow, Meter meter not None):
        self.routes, self.slow, self.meter, self.rng = routes, slow, meter, Rng()

    def run(self, list keys, Py_ssize_t first, uint64_t epoch_key, uint64_t position,
            uint64_t stride, Py_ssize_t range_rows, reseed, cancelled, sink, fail):
        """Fill the rows from `first`, at which a row range starts. `position` is that of row 0."""
        cdef Py_ssize_t row
        cdef uint64_t sample_key
        cdef int overflow
        fetch = (<Route>self.routes[0]).fetch
        cdef bint expects = len(self.routes) == 1 and isinstance(fetch, Fetch)
        self.sink, self.fail = sink, fail
        for row in range(first, first + len(keys)):
            if cancelled():
                break
            if expects and row + 1 < first + len(keys) and type(key := keys[row + 1 - first]) is int:
                (<Fetch>fetch).expect(PyLong_AsLongLongAndOverflow(key, &overflow))
            sample_key = order_hash(epoch_key, position + row * stride)
            self.meter.now[<int>POSITION] = position + row * stride
            self.send(row, keys[row - first], sample_key, None if row % range_rows else reseed)
            count(SAMPLES)

    def run_chunk(self, list keys, uint64_t chunk_key, reseed, sink, fail):
        """The sink may get any number of samples for each row."""
        cdef Py_ssize_t row
        self.sink, self.fail = sink, fail
        self.meter.now[<int>POSITION] = 0
        for row in range(len(keys)):
            self.send(row, keys[row], order_hash(chunk_key, row), None if row else reseed)
        self.sink = self.fail = None

    cdef int send(self, Py_ssize_t row, key, uint64_t sample_key, reseed) except -1:
        cdef Meter meter = self.meter
        cdef int overflow
        cdef int64_t number = PyLong_AsLongLongAndOverflow(key, &overflow) if type(key) is int else -1
        cdef int64_t tag = number >> TAG_SHIFT if len(self.routes) > 1 else 0
        cdef Route route = <Route>self.routes[tag]
        cdef Py_ssize_t done = 0
        self.row, self.key, meter.now[<int>KEY] = row, key, number
        self.go_to(route.fetch_stage if route.recall is None
                   else OPS + <int>route.numbers[route.recall_step], 1)
        cdef int64_t elapsed = -meter.own_ns()
        meter.longest_ns = 0
        if reseed is not None:
            reseed(sample_key)
        try:
            if route.recall is not None and (sample := route.recall(key)) is not None:
                done = route.recall_step + 1
            else:
                if route.recall is not None:
                    self.go_to(route.fetch_stage, 1)
                sample = route.fetch(number - (tag << TAG_SHIFT) if tag else key)
            holder, sample = [sample], None
            self.follow(route, holder, done, sample_key)
        except Exception as error:
            self.report(error)
        enter(IDLE, 0)
        elapsed += meter.own_ns()
        if elapsed > self.slow_ns:
            self.slow_ns = self.slow(key, elapsed, meter.longest_stage)

    cdef int follow(self, Route route, list holder, Py_ssize_t done, uint64_t sample_key) except -1:
        """Take the sample out of `holder`, so that each step's input dies with that step."""
        cdef Py_ssize_t index
        cdef int number
        cdef Call step
        sample = holder.pop()
        for index in range(done, len(route.steps)):
            number = route.numbers[index]
            self.go_to(OPS + number, index != route.recall_step)
            self.rng.state = order_hash(sample_key, number + 1)
            step = <Call>route.steps[index]
            if Py_REFCNT(sample) == 1:
                sample = step.call_on_own(sample, self.rng)
            else:
                sample = step.call(sample, self.rng)
            if route.changes_count[index] is True:
                return self.follow_each(route, sample, index, sample_key)
        self.go_to(WRITE, 1)
        self.sink(self.row, sample)

    cdef int follow_each(self, Route route, samples, Py_ssize_t index, uint64_t sample_key) except -1:
        cdef int stage = self.stage
        cdef uint64_t made = 0
        for sample in samples:
            made += 1
            self.meter.times[stage, <int>KEPT] += 1
            try:
                self.follow(route, [sample], index + 1, order_hash(~sample_key, made))
            except Exception as error:
                self.report(error)
            self.go_to(stage, 0)

    cdef inline void go_to(self, int stage, int64_t calls) noexcept:
        self.stage = stage
        enter(stage, calls)

    cdef int report(self, error) except -1:
        cdef int outer = self.meter.now[<int>OUTER]  # Perhaps an earlier op, whose work was deferred.
        self.fail(self.row, self.key, outer if outer >= OPS else self.stage, error)
