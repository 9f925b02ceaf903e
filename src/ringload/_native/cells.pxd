from libc.stdint cimport int64_t, uint8_t, uint32_t


cdef enum State:
    PRESENT  # Its bytes are the value.
    MISSING  # A null.
    ODD      # Only Python can express it.

cdef struct Cell:
    const char *at
    uint32_t nbytes
    State state

cdef struct Place:  # Where a row lies. Only the `Cells` that made it knows what the words mean.
    const void *base
    int64_t index

cdef struct Run:  # Single numbers that follow each other.
    const char *values
    const uint8_t *valid  # A bit for each, from bit `first` on. NULL if none is a null.
    int64_t first


cdef inline bint bit(const void *bits, int64_t at) noexcept:
    return (<const uint8_t *>bits)[at >> 3] >> (at & 7) & 1


cdef class Cells:
    cdef int find(self, int field, const Place *places, Py_ssize_t count, Cell *found) except -1
    cdef object odd_value(self, int field, Place place, Cell cell)
    cdef void expect(self, const Place *places, Py_ssize_t count) noexcept


cdef class Chunks(Cells):
    cdef object table, fetch, steps, nodes, starts
    cdef list first_steps, null_states
    cdef Py_ssize_t chunks, stride
    cdef readonly int64_t rows

    cdef int run_from(self, int field, int64_t row, Run *run) except -1
    cdef int locate(self, int64_t row, Place *place) except -1
