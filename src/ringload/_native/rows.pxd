from libc.stdint cimport uint64_t


cdef class Rng:
    cdef uint64_t state

    cpdef uint64_t bits(self) noexcept
    cpdef double uniform(self, double low, double high) noexcept
    cpdef bint chance(self, double p) noexcept
    cpdef uint64_t below(self, uint64_t limit) except? 0


cdef class Call:
    cdef object call(self, value, Rng rng)
    cdef object call_on_own(self, value, Rng rng)


cdef class Fetch:
    cdef void expect(self, Py_ssize_t index) noexcept


cdef Call as_call(function)
