# Arrow's C data interface, whose structs every consumer declares for itself.
from libc.stdint cimport int64_t

cdef struct ArrowArray:
    int64_t length, null_count, offset, n_buffers, n_children
    const void **buffers
    ArrowArray **children
    ArrowArray *dictionary
    void (*release)(ArrowArray *) noexcept
    void *private_data

cdef struct ArrowArrayStream:
    void *get_schema
    int (*get_next)(ArrowArrayStream *, ArrowArray *) noexcept
    void *get_last_error
    void *release
    void *private_data
