from libc.stdint cimport uint8_t, uintptr_t


cdef class DeferredArray:
    cdef readonly tuple shape
    cdef readonly object dtype
    cdef object fill
    cdef int stage

    cdef int write(self, uint8_t *out, object owner) except -1
    cpdef _render_into(self, uintptr_t address, owner)
    cpdef render(self)
